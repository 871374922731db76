"""The nodes to add so that a job passes the node gate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gpuscope.core.fixes import Candidate, Fix, FixKind
from gpuscope.core.quantities import to_natural
from gpuscope.core.resources import is_extended, is_gpu
from gpuscope.core.wording import amount_of, counted, listed
from gpuscope.kubernetes.cluster.labels import Requirement, selects
from gpuscope.kubernetes.cluster.nodes import HOSTNAME, gpu_model
from gpuscope.kubernetes.cluster.taints import is_transient
from gpuscope.kubernetes.cycle import how_many
from gpuscope.kubernetes.fit.placement import untolerated
from gpuscope.kubernetes.fit.pod_info import Supply
from gpuscope.kubernetes.fit.topology import own_terms, repelled_by_others
from gpuscope.kubernetes.fit.volumes import labels_near_volumes
from gpuscope.kubernetes.nodegate import edits
from gpuscope.kubernetes.nodegate.cluster_fixes import (
    MOST_STEPS,
    held_by_daemons,
    new_node,
    new_node_names,
    one_to_a_node,
    slices_for,
    unplaced,
)
from gpuscope.kubernetes.nodegate.guesses import NodeRequirement, ways_to_match
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit

#: New values, and None for a label that the node must not have.
Labels = Mapping[str, str | None]


def _asked(pod_fit: PodSetFit) -> list[Supply]:
    return [supply for supply in pod_fit.fit.supplies if supply.need]


def _claims_devices(pod_fit: PodSetFit) -> bool:
    """No node can be made up for it: only one that has the devices can be copied."""
    return bool(pod_fit.fit.pod_info.claims or pod_fit.fit.pod_info.device_room)


def _share_held(supplies: Sequence[Supply]) -> np.ndarray:
    """For each node, the share of one pod that it could hold."""
    shares: np.ndarray = np.minimum.reduce([np.minimum(s.allocatable / s.need, 1) for s in supplies])
    return shares


def add_nodes(pod_fit: PodSetFit) -> Iterator[Candidate]:
    """Nodes like an eligible one, made larger if none could hold the pod."""
    fit, supplies = pod_fit.fit, _asked(pod_fit)
    like = ~pod_fit.refused("node-affinity", "node-taint") & ~fit.unknown("TaintToleration", "NodeAffinity")
    reaching = like & ~pod_fit.refused("volume")
    # If no such node reaches the pod's volumes, a copy with the labels of their zone would.
    labels = labels_near_volumes(fit.pod_info) if like.any() and not reaching.any() else {}
    if not labels or HOSTNAME in labels:
        like = reaching
    like &= np.logical_and.reduce(
        [s.known & ((s.allocatable > 0) | (not is_extended(s.resource))) for s in supplies]
    )
    if how_many(pod_fit, upper_bound=True) >= pod_fit.pods.count and pod_fit.pods.partial:
        # Nodes with room were refused by a rule that the input does not show, and so would their copies be.
        like &= ~(fit.possible & fit.cluster.usage_known)
    if _claims_devices(pod_fit):
        room = fit.device_room
        # A claim that only one pod names goes wherever that pod does.
        is_alone = room and pod_fit.pods.count == 1 and not (room.usable & room.reach.attached).any()
        like &= room.when_empty if room and (is_alone or not room.spans_nodes) else False
    if like.any():
        scores = np.where(like, _share_held(supplies) + 2 * fit.eligible, -1)
        yield _added(pod_fit, int(scores.argmax()), labels)


def add_unlike_nodes(pod_fit: PodSetFit) -> Iterator[Candidate]:
    """Nodes of a kind that the cluster lacks: the nearest, with the labels and size that the pod needs."""
    fit, nodes, supplies = pod_fit.fit, pod_fit.nodes, _asked(pod_fit)
    nowhere = [s.resource for s in supplies if is_extended(s.resource) and not s.allocatable.any()]
    if _claims_devices(pod_fit) or _has_hidden_hardware(pod_fit, nowhere):
        return
    every = ways_to_match(fit.pod_info)
    ways = [way for way in every if not any(map(_names_a_node, way))] or every
    near_volumes = labels_near_volumes(fit.pod_info) if pod_fit.refused("volume").any() else {}
    if HOSTNAME in near_volumes:
        return
    original, way = _nearest(pod_fit, ways)
    own = nodes.records[original].labels
    if (matching := _labels_for([c.part for c in way if not c.on_name], own | near_volumes)) is None:
        return
    required = {**near_volumes, **matching}
    labels = {key: value for key, value in required.items() if own.get(key) != value}
    keys = [term.key for term, near in repelled_by_others(fit.pod_info) if near[original]]
    keys += [term.key for term in own_terms(fit.pod_info, "podAntiAffinity") if term.selects(fit.pod_info)]
    apart = [key for key in dict.fromkeys(keys) if key in own and key not in (HOSTNAME, *required)]
    fix = _added(pod_fit, original, labels, apart).fix
    summary = fix.summary
    pins = list(filter(_names_a_node, way))
    unpin = edits.edit(pod_fit.pods, edits.without_requirements(pod_fit.pods, [pin.path for pin in pins]))
    if unpin:
        summary += f", and stop requiring {listed(str(pin.part) for pin in pins)}"
    kind: FixKind = "add-hardware" if nowhere else "add-nodes"
    yield Candidate(Fix(summary, [*fix.steps, *filter(None, [unpin])], fix.actor, kind=kind))


def _nearest(pod_fit: PodSetFit, ways: Sequence[list[NodeRequirement]]) -> tuple[int, list[NodeRequirement]]:
    """The node that needs the least change to take the pod, and the requirements that it is to meet."""
    supplies = _asked(pod_fit)
    likeness = _share_held(supplies) + sum((supply.allocatable > 0).astype(np.int64) for supply in supplies)
    likeness += 4 * pod_fit.for_jobs - 2.0 * pod_fit.fit.failed("PodTopologySpread", "InterPodAffinity")
    scores = [likeness - sum(~requirement.met(pod_fit.nodes) * 0.5 for requirement in way) for way in ways]
    way, score = max(zip(ways, scores, strict=True), key=lambda pair: pair[1].max())
    return int(score.argmax()), way


def _has_hidden_hardware(pod_fit: PodSetFit, resources: Sequence[str]) -> bool:
    """Whether a node has the device but offers none. The cure is then its plugin, and not another node."""
    records = pod_fit.nodes.records
    if any(resource in record.listed for resource in resources for record in records):
        return True
    labelled = (record for record in records if gpu_model(pod_fit.case, record.labels))
    return any(map(is_gpu, resources)) and any(not any(map(is_gpu, record.listed)) for record in labelled)


def _names_a_node(requirement: NodeRequirement) -> bool:
    return requirement.part.operator == "In" and (requirement.on_name or requirement.part.key == HOSTNAME)


def _labels_for(parts: Sequence[Requirement], own: Mapping[str, str]) -> Labels | None:
    """The changes to `own` that meet every requirement, or None if they contradict each other."""
    changes: dict[str, str | None] = {}
    for key in dict.fromkeys(part.key for part in parts if part.key != HOSTNAME and not selects([part], own)):
        on_key = [part for part in parts if part.key == key]
        values = [value for part in on_key for value in _values_meeting(part)]
        meeting = [value for value in (*values, None, "true") if all(part.accepts(value) for part in on_key)]
        if not meeting:
            return None
        changes[key] = meeting[0]
    return changes


def _values_meeting(part: Requirement) -> Sequence[str]:
    if part.operator in ("Gt", "Lt"):
        step = 1 if part.operator == "Gt" else -1
        return [str(int(bound) + step) for bound in part.values if bound.isascii() and bound.isdigit()]
    return part.values if part.operator == "In" else ()


def _added(pod_fit: PodSetFit, original: int, labels: Labels, apart: Sequence[str] = ()) -> Candidate:
    """Each node gets a value of its own for the labels in `apart`."""
    cluster, nodes, supplies = pod_fit.fit.cluster, pod_fit.nodes, _asked(pod_fit)
    reserved = {s.resource: held_by_daemons(cluster, original).get(s.resource, 0) for s in supplies}
    sizes = {s.resource: max(int(s.allocatable[original]), s.need + reserved[s.resource]) for s in supplies}
    by_size = min((sizes[s.resource] - reserved[s.resource]) // s.need for s in supplies)
    per_node = 1 if one_to_a_node(pod_fit) else by_size
    wanted = math.ceil(unplaced(pod_fit) / per_node)
    larger = {s.resource: sizes[s.resource] for s in supplies if sizes[s.resource] > s.allocatable[original]}
    taints = untolerated(pod_fit.fit.pod_info)[nodes.taint_lists[0][original]]

    more = listed(amount_of(name, to_natural(name, units)) for name, units in larger.items())
    given = listed(f"{key}={value}" for key, value in labels.items() if value is not None)
    without = [f"label {key}" for key, value in labels.items() if value is None]
    without += [f"taint {taint}" for taint in taints if not is_transient(pod_fit.case, taint)]
    summary = f"Add {counted(wanted, 'node')} like {nodes.names[original] or 'the one shown'}"
    if more:
        summary += f", but with {more} allocatable"
    if given:
        summary += f", labelled {given}"
    if without:
        summary += f", without {listed(without)}"
    if apart:
        summary += f", each in a new {listed(apart)}" if wanted > 1 else f", in a new {listed(apart)}"

    steps = [
        new_node(cluster, original, name, larger, {**labels, **dict.fromkeys(apart, name)}, without=taints)
        for name in new_node_names(cluster, original, wanted if wanted <= MOST_STEPS else 0)
    ]
    if _claims_devices(pod_fit):
        steps += [each for step in steps for each in slices_for(cluster, original, step.target.name)]
    return Candidate(Fix(summary, steps, "cluster admin", kind="add-nodes"))
