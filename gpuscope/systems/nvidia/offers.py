"""What a node's GPU counts stand for: whole cards, MIG slices or shares of a card."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, NamedTuple

import msgspec

from gpuscope.core.objects import Json, Obj
from gpuscope.core.resources import is_gpu
from gpuscope.engine.case import Case, derived
from gpuscope.engine.sharing import every_card, sharings
from gpuscope.engine.system import keys_of
from gpuscope.kubernetes.cluster.nodes import NodeRecord, nodes
from gpuscope.kubernetes.requests import Amounts, amounts
from gpuscope.kubernetes.workloads.fields import mapping, number

GPU = "nvidia.com/gpu"
#: Among more nodes that lack GPUs, one that is broken says little of the rest.
FEW_NODES = 3
_GKE = "cloud.google.com/gke-"
_EKS_COUNT = "eks.amazonaws.com/instance-gpu-count"


class Offer(NamedTuple):
    """One GPU resource of one node."""

    node: Obj
    resource: str
    allocatable: int
    #: None if the input does not show it.
    capacity: int | None
    #: The cards or MIG slices that a label counts, and that label.
    labelled: int | None
    label: str | None
    #: How often each is advertised.
    replicas: int
    #: Whether a label gives `replicas`. If not, it comes from a count that is a multiple of the cards.
    stated: bool
    strategy: str
    mig: bool

    @property
    def counts_slices(self) -> bool:
        """Whether `labelled` is a number of MIG slices."""
        return self.mig and self.label == f"{self.resource.removesuffix('.shared')}.count"


class _Status(msgspec.Struct):
    capacity: Any = None


class _Node(msgspec.Struct):
    status: _Status | None = None


def _capacity(node: Obj) -> Amounts:
    if isinstance(node.content, dict):
        return amounts(mapping(node.content, "status", "capacity"))
    status = msgspec.json.decode(node.content, type=_Node).status
    return amounts(mapping(status.capacity)) if status else {}


@derived()
def cloud_count_labels(case: Case) -> list[str]:
    return [*keys_of(case.systems).gpu_count, _EKS_COUNT]


def _offer(
    case: Case, node: Obj, labels: Json, resource: str, allocatable: int, capacity: int | None
) -> Offer:
    base = resource.removesuffix(".shared")
    cloud = cloud_count_labels(case) if base == GPU else ()
    label = next((key for key in (f"{base}.count", *cloud) if key in labels), None)
    labelled = number(labels, label) if label else None
    replicas = number(labels, f"{base}.replicas") or number(labels, f"{_GKE}max-shared-clients-per-gpu")
    strategy = str(labels.get(f"{base}.sharing-strategy") or labels.get(f"{_GKE}gpu-sharing-strategy") or "")
    mig = (
        "/mig-" in base
        or "-MIG-" in str(labels.get(f"{base}.product"))
        or f"{_GKE}gpu-partition-size" in labels
    )
    advertised, stated = capacity or allocatable, replicas > 0 or strategy == "none"
    if not stated and labelled and not advertised % labelled:
        replicas = advertised // labelled
    return Offer(
        node, resource, allocatable, capacity, labelled, label, max(1, replicas), stated, strategy, mig
    )


def _offers(
    case: Case, node: Obj, record: NodeRecord, resources: list[str], others: Set[str | None]
) -> list[Offer]:
    capacity = _capacity(node)
    names = [name for name in resources if record.listed.get(name) or capacity.get(name)]
    names += [name for name in capacity if name not in names and capacity[name] and is_gpu(name)]
    names = [name for name in names if name not in others]
    return [_offer(case, node, record.labels, n, record.listed.get(n, 0), capacity.get(n)) for n in names]


@derived("Node")
def offers(case: Case) -> dict[str, list[Offer]]:
    """By node. A name that is no longer in use stays on a node with 0, and is left out."""
    every = nodes(case)
    resources = list(filter(is_gpu, every.allocatable))
    others = {sharing.own_count for sharing in sharings(case)}
    earlier = offers(case.before) if case.before else {}
    unchanged = nodes(case.before).by_object if case.before else {}
    return {
        node.name: earlier[node.name] if node in unchanged else _offers(case, node, record, resources, others)
        for node, record in every.by_object.items()
    }


def offers_some(case: Case) -> bool:
    return any(offer.allocatable for own in offers(case).values() for offer in own)


def labelled_offer(case: Case, node: Obj, record: NodeRecord) -> Offer:
    """For a node that advertises nothing: what its labels promise."""
    return _offer(case, node, record.labels, GPU, 0, None)


@derived()
def plugin_offers(case: Case) -> list[Offer]:
    """Those of the nodes whose cards no sharing scheduler accounts for."""
    shared = {card.node for sharing in sharings(case) for card in every_card(sharing.shared_cards(case))}
    return [offer for node, own in offers(case).items() if node not in shared for offer in own]
