"""How many physical GPUs stand behind what each node advertises."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import pandas as pd

from gpuscope.core.objects import Json
from gpuscope.core.tables import PHYSICAL_GPUS
from gpuscope.engine.case import Case
from gpuscope.engine.sharing import sharings
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.cluster.nodes import gpu_model, nodes
from gpuscope.kubernetes.workloads.fields import number
from gpuscope.systems.nvidia.offers import GPU, Offer, cloud_count_labels, labelled_offer, offers

#: A MIG profile starts with the number of compute slices that it takes, as in `3g.20gb`.
_PROFILE = re.compile(r"\b(\d)g\.(\d+)gb")
_CARD_MEMORY = re.compile(r"-(\d+)GB")
#: In GB, for models whose names leave it out.
_MEMORY_OF = {"H100-NVL": 94, "H100": 80, "GH200": 96, "H200": 141, "B200": 180, "RTX-PRO-6000": 96}
_FOUR_SLICES = re.compile(r"A30|RTX-PRO-6000")


def physical_gpus(case: Case) -> pd.DataFrame:
    return PHYSICAL_GPUS.from_rows(_rows(case))


def _rows(case: Case) -> Iterator[Json]:
    uses_dra = any(
        case.objects.of(kind) for kind in ("DeviceClass", "ResourceClaim", "ResourceClaimTemplate")
    )
    may_offer_unseen = uses_dra and not case.facts.covers("ResourceSlice")
    # These advertise slots, and register their cards apart.
    registered = {
        name for each in sharings(case) if each.node_marks for name, own in each.cards(case).items() if own
    }
    for node, record in nodes(case).by_object.items():
        own = [] if node.name in registered else offers(case)[node.name]
        whole = [offer for offer in own if not offer.mig]
        for offer in whole:
            yield _row(case, _with_unregistered(offer, by_label=len(own) == 1), 1 / offer.replicas)
        if slices := [_with_unregistered(offer, by_label=offer.counts_slices) for offer in own if offer.mig]:
            yield from _mig_rows(case, record.labels, slices, whole)
        offers_none = not own and record.whole_list and not may_offer_unseen
        if offers_none and (promised := labelled_offer(case, node, record)).labelled:
            capacity = promised.labelled * promised.replicas
            yield _row(case, promised._replace(capacity=capacity), 1 / promised.replicas)


def _total(offer: Offer) -> int:
    return max(offer.capacity or 0, offer.allocatable)


def _with_unregistered(offer: Offer, *, by_label: bool) -> Offer:
    """A device that the plugin never registered is in no capacity, and only its label counts it."""
    labelled = (offer.labelled or 0) * offer.replicas if by_label else 0
    return offer._replace(capacity=max(_total(offer), labelled))


def _row(case: Case, offer: Offer, gpus_each: float) -> Json:
    missing, held = _total(offer) - offer.allocatable, 0.0
    if missing:
        # A pod keeps its devices when the plugin stops offering them.
        state = cluster(case)
        at = state.nodes.position[offer.node.name]
        held = min(max(state.requested(offer.resource)[at] - offer.allocatable, 0), missing)
        if not (offer.allocatable or state.usage_known[at] or held == missing):
            held = math.nan
    return {
        "node": offer.node.name,
        "resource": offer.resource,
        "advertised": offer.allocatable * gpus_each,
        "missing": missing * gpus_each,
        "missing_held": held * gpus_each,
    }


def _mig_rows(case: Case, labels: Json, slices: Sequence[Offer], whole: Sequence[Offer]) -> Iterator[Json]:
    """The cards are shared out among their slices, by the compute that each has."""
    sizes = [_compute_slices(offer, labels) / offer.replicas for offer in slices]
    compute = sum(size * _total(offer) for size, offer in zip(sizes, slices, strict=True))
    model = (gpu_model(case, labels) or "").upper().partition("-MIG-")[0]
    per_card = 4 if _FOUR_SLICES.search(model) else 7
    # Slices need not fill a card: two of `3g` leave one part of seven unused.
    by_profile = (
        _total(each) / each.replicas / _most_on_a_card(each, labels, model, per_card) for each in slices
    )
    cards = math.ceil(round(max(compute / per_card, *by_profile), 6))
    counts = cloud_count_labels(case)
    # Under the `mixed` strategy NVIDIA's label counts cards. Under `single` it counts slices.
    if all(offer.resource != GPU for offer in slices):
        counts = [*counts, f"{GPU}.count"]
    whole_cards = sum(_total(offer) // offer.replicas for offer in whole)
    cards = max(cards, *(number(labels, key) - whole_cards for key in counts))
    for size, offer in zip(sizes, slices, strict=True):
        yield _row(case, offer, size * cards / compute)


def _profile(offer: Offer, labels: Json) -> re.Match[str] | None:
    product = labels.get(f"{GPU}.product")
    partition = labels.get("cloud.google.com/gke-gpu-partition-size")
    return _PROFILE.search(f"{offer.resource} {product} {partition}")


def _compute_slices(offer: Offer, labels: Json) -> int:
    return max(int(found[1]), 1) if (found := _profile(offer, labels)) else 1


def _most_on_a_card(offer: Offer, labels: Json, model: str, per_card: int) -> int:
    most = per_card // _compute_slices(offer, labels)
    named = _CARD_MEMORY.search(model)
    memory = int(named[1]) if named else next((gb for name, gb in _MEMORY_OF.items() if name in model), None)
    if memory and (profile := _profile(offer, labels)):
        most = min(most, round(memory / max(int(profile[2]), 1)))
    return max(most, 1)
