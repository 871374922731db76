"""A node's GPUs as each layer counts them: nvidia-smi, labels, capacity and allocatable."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Reason, Remark
from gpuscope.core.refs import Evidence
from gpuscope.core.resources import is_extended
from gpuscope.engine.case import Case, derived
from gpuscope.engine.devices import SEEN_GPUS
from gpuscope.engine.sharing import sharing_marks
from gpuscope.kubernetes.cluster.nodes import NodeRecord, nodes
from gpuscope.systems.nvidia.offers import GPU, Offer, labelled_offer, offers

#: Labels that say that a node has NVIDIA cards, without a count.
_PRESENCE_LABELS = ("nvidia.com/gpu.present", "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")


class _Listing(NamedTuple):
    """What nvidia-smi showed on one node."""

    gpus: int
    mig_devices: int
    evidence: Evidence


def mismatches(case: Case) -> list[Reason]:
    """One for each node and resource on which two layers disagree."""
    listings = _listings_by_node(case)
    return list(_mismatches(case, listings)) if listings else _within_objects(case)


@derived("Node", "ResourceSlice")
def _within_objects(case: Case) -> list[Reason]:
    return list(_mismatches(case, {}))


def _mismatches(case: Case, listings: dict[str, _Listing]) -> Iterator[Reason]:
    every = nodes(case)
    by_dra = {piece.get("spec", "nodeName") for piece in case.objects.of("ResourceSlice")}
    for node, record in every.by_object.items():
        own, listing = offers(case)[node.name], listings.get(node.name)
        for offer in own:
            if offer.capacity and offer.capacity > offer.allocatable:
                yield _unhealthy(offer, offer.capacity)
        for offer in own:
            reason = _miscounted(offer, listing, is_only_offer=len(own) == 1)
            if reason and not sharing_marks(case, node):
                yield reason
        shows_offers = every.offer_known(GPU)[every.position[node.name]]
        if not own and shows_offers and node.name not in by_dra:
            yield from _unadvertised(case, node, record, listing)


def _listings_by_node(case: Case) -> dict[str, _Listing]:
    """A listing without a host is taken to be of the only node that may have GPUs."""
    if case.facts.hypothetical or SEEN_GPUS.name not in case.facts.testimony:
        return {}
    names = nodes(case).names
    candidates = [name for name in names if offers(case)[name]] or names
    found = {}
    listings = case.testimony(SEEN_GPUS)
    for row in listings[listings["pod"].isna()].fillna({"host": ""}).to_dict("records"):
        host = row["host"]
        named = [host] if host in names else [name for name in names if _short(name) == _short(host)]
        if not named and not host and not case.objects.of("RayCluster"):
            named = candidates
        if len(named) == 1:
            evidence = Evidence(row["source"], int(row["line"]), row["text"])
            found[named[0]] = _Listing(int(row["gpus"]), int(row["mig_devices"]), evidence)
    return found


def _short(host: str) -> str:
    """A host name without its domain. An address has none."""
    first = host.partition(".")[0]
    return host if first.isdecimal() else first


def _unhealthy(offer: Offer, capacity: int) -> Reason:
    return Reason(
        "hidden-gpu",
        "not-allocatable",
        offer.node.ref,
        [offer.resource],
        {"capacity": capacity, "allocatable": offer.allocatable},
        remarks=[Remark("nvidia.unhealthy")],
        evidence=[
            offer.node.evidence("status", part, offer.resource) for part in ("capacity", "allocatable")
        ],
    )


def _miscounted(offer: Offer, listing: _Listing | None, *, is_only_offer: bool) -> Reason | None:
    # With MIG, or with some cards shared and some not, a count of cards is no count of this resource.
    counts_cards = is_only_offer and not offer.mig
    if listing and counts_cards and not listing.mig_devices and offer.resource.startswith(GPU):
        cards, quoted = listing.gpus, listing.evidence
        witness = Remark("nvidia.smi-counts", count=cards)
    elif offer.label and offer.labelled and (counts_cards or offer.counts_slices):
        cards, quoted = offer.labelled, None
        witness = Remark("nvidia.label-counts", label=offer.label, count=cards)
    else:
        return None
    advertised, expected = offer.capacity or offer.allocatable, cards * offer.replicas
    may_be_shared = not offer.stated and not offer.labelled and cards and not advertised % cards
    if advertised == expected or may_be_shared:
        return None
    is_phantom = advertised > expected
    return Reason(
        "phantom-gpu" if is_phantom else "hidden-gpu",
        "more-advertised" if is_phantom else "fewer-advertised",
        offer.node.ref,
        [offer.resource],
        {"advertised": advertised, "expected": expected},
        {"witness": witness, "replicas": offer.replicas if offer.replicas > 1 else None},
        remarks=[Remark("nvidia.lost") if is_phantom else Remark("nvidia.unregistered")],
        evidence=[
            offer.node.evidence("status", "allocatable", offer.resource),
            quoted or offer.node.evidence("metadata", "labels", offer.label or ""),
        ],
    )


def _unadvertised(case: Case, node: Obj, record: NodeRecord, listing: _Listing | None) -> Iterator[Reason]:
    labels = record.labels
    present = (key for key in _PRESENCE_LABELS if str(labels.get(key, "false")).lower() != "false")
    promised = labelled_offer(case, node, record)
    label = promised.label if promised.labelled else next(present, None)
    cards = promised.labelled
    if listing and listing.gpus:
        cards, quoted = listing.gpus, listing.evidence
        witness = Remark("nvidia.smi-shows", count=cards)
    elif label:
        quoted = node.evidence("metadata", "labels", label)
        witness = Remark("nvidia.has-label", label=label, value=labels[label])
    else:
        return
    has_other_name = any(units and _is_gpu_like(name) for name, units in record.listed.items())
    is_for_virtual_machines = str(labels.get("nvidia.com/gpu.workload.config")).startswith("vm-")
    if has_other_name or is_for_virtual_machines:
        return
    yield Reason(
        "hidden-gpu",
        "none-advertised",
        node.ref,
        [GPU],
        {"advertised": 0, "expected": cards} if cards else {"advertised": 0},
        {"witness": witness},
        remarks=[Remark("nvidia.unregistered")],
        evidence=[node.evidence("status", "allocatable", GPU), quoted],
    )


def _is_gpu_like(resource: str) -> bool:
    is_named_so = resource.startswith("nvidia.com/") or "gpu" in resource.lower() or "cuda" in resource
    return is_named_so and is_extended(resource)
