"""Pods that each fit alone, but not all together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuscope.core.findings import Finding
from gpuscope.core.quantities import to_natural
from gpuscope.core.resources import is_gpu
from gpuscope.core.wording import counted
from gpuscope.systems.kube.cluster import Ints
from gpuscope.systems.kube.fit.room import copies_per_node, count_copies, room_by_size
from gpuscope.systems.kube.fit.topology import own_terms, spreads
from gpuscope.systems.kube.fit.volumes import volumes_to_take
from gpuscope.systems.kube.nodegate.shortage import amount, request_evidence, total_free
from gpuscope.systems.kube.nodegate.weighing import Weighing
from gpuscope.systems.kube.podsets import PodSet


def is_gang(pods: PodSet) -> bool:
    """Whether a PodGroup decides how many of the pods must start together."""
    return pods.editable.group == "batch.volcano.sh" or any(ref.kind == "PodGroup" for ref in pods.related)


def how_many(weighing: Weighing, *, hopeful: bool) -> int:
    """How many of the pods fit for certain, or at best."""
    fit, pods = weighing.fit, weighing.pods
    if pods.count == 1 or pods.per_node:
        return min(int((fit.possible if hopeful else fit.feasible).sum()), pods.count)
    return count_copies(fit, pods.count, hopeful=hopeful)


def depends_on_order(weighing: Weighing) -> bool:
    """With one rule between the pods, the same number of them fits wherever each goes."""
    probe = weighing.fit.probe
    if weighing.pods.count > 1 and any(volumes_to_take(probe)):
        return True
    if weighing.pods.count == 1 or not (probe.spec("affinity") or probe.spec("topologySpreadConstraints")):
        return False
    terms = (*own_terms(probe, "podAffinity"), *own_terms(probe, "podAntiAffinity"))
    return sum(term.selects(probe) for term in (*terms, *(spread.term for spread in spreads(probe)))) > 1


def only_some_fit(weighing: Weighing, fitting: int) -> Finding:
    fit, pods = weighing.fit, weighing.pods
    role = f"{pods.role} " if pods.role else ""
    lead = f"Only {fitting} of the {pods.count} waiting {role}pods of {pods.subject.name} can be placed"
    usable = fit.eligible | (
        weighing.refused("pod-topology") & ~weighing.refused("node-affinity", "node-taint", "volume")
    )
    by_size = room_by_size(fit.supplies)[usable]
    if not pods.per_node and by_size.sum() >= pods.count:
        summary = f"{lead}. There is room for all, but spread, pod affinity or host ports rule it out."
        evidence = [pods.evidence(f) for f in ("affinity", "topologySpreadConstraints") if fit.probe.spec(f)]
        return weighing.finding(
            "pod-topology", "blocker", summary, affected=pods.count - fitting, evidence=evidence
        )
    near = usable & weighing.capable
    room = {s.resource: int(room_by_size([s])[near].sum()) for s in fit.supplies if s.need and s.per_pod}
    ranked = sorted(
        (s for s in fit.supplies if s.resource in room),
        key=lambda s: (room[s.resource], not is_gpu(s.resource)),
    )
    short = [supply for supply in ranked if room[supply.resource] < pods.count] or ranked[:1]
    first = short[0]
    need, free, limit = first.need * pods.count, total_free(first, near), int(first.allocatable[near].sum())
    summary = (
        f"{lead}. Each needs {amount(first, first.need)}, and {amount(first, free)} "
        f"{'is' if free == 1 else 'are'} free on the {counted(int(near.sum()), 'node')} that could hold one."
    )
    known = not (fit.unknown("NodeResourcesFit") & near).any()
    if (
        known
        and room[first.resource] < pods.count
        and all(total_free(s, near) >= s.need * pods.count for s in short)
    ):
        code, numbers = (
            "node-fragmentation",
            {"requested": need, "free": free, "largest_free": int(first.free[near].max())},
        )
    else:
        code, numbers = "insufficient-resource", {"requested": need, "limit": limit, "used": limit - free}
        summary = summary if known else summary.replace(", and ", ", and at most ", 1)
    when_empty = room_by_size([replace(s, free=s.allocatable) for s in fit.supplies])[near].sum()
    outlook = "The others can start when running pods finish."
    return weighing.finding(
        code,
        "blocker",
        summary,
        affected=pods.count - fitting,
        resources=[supply.resource for supply in short],
        numbers={name: to_natural(first.resource, units) for name, units in numbers.items()},
        details=[
            outlook if when_empty >= pods.count else f"Even when empty, these nodes hold only {when_empty}."
        ],
        evidence=[request_evidence(weighing, first.resource)],
    )


def fit_together(weighings: Sequence[Weighing]) -> bool:
    """Whether the roles of one job find room beside each other, placing the choosiest first."""
    taken: dict[str, Ints] = {}
    for weighing in sorted(weighings, key=lambda w: int(copies_per_node(w.fit).sum()) / w.pods.count):
        supplies = [replace(s, free=s.free - taken.get(s.resource, 0)) for s in weighing.fit.supplies]
        room = np.minimum(copies_per_node(weighing.fit), room_by_size(supplies))
        if room.sum() < weighing.pods.count:
            return False
        placed = np.clip(weighing.pods.count - (room.cumsum() - room), 0, room)
        for supply in supplies:
            taken[supply.resource] = taken.get(supply.resource, 0) + placed * supply.need
    return True
