"""Whether a Deployment's rolling update gets through the states in which old and new pods run together.

The controller stops old pods only as far as `maxUnavailable` allows. So each number of old pods that are
left is a stage, which ends once `roles.ready_to_go_on` new pods run. The gates judge the tightest stages.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuscope.changes.old_pods import OldPods, old_pods, with_old_pods
from gpuscope.changes.steps import apply_steps
from gpuscope.changes.turns import diagnose_behind
from gpuscope.core.errors import Note
from gpuscope.core.fixes import Step
from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.wording import counted
from gpuscope.diagnosis.gates import Diagnosis, diagnose_job
from gpuscope.engine.case import Case
from gpuscope.engine.state import Ints
from gpuscope.kubernetes.admission.charges import pod_charge
from gpuscope.kubernetes.cluster import nodes
from gpuscope.kubernetes.cycle import waiting_jobs
from gpuscope.kubernetes.fit import fit
from gpuscope.kubernetes.pod_rules import copies_per_node, count_copies
from gpuscope.kubernetes.requests import host_ports, pod_requests
from gpuscope.kubernetes.waiting import pods_to_come, waiting
from gpuscope.kubernetes.workloads.roles import most_unavailable, ready_to_go_on, roles

_BETWEEN_PODS = ("affinity", "topologySpreadConstraints", "resourceClaims", "priorityClassName")


class StalledStage(NamedTuple):
    """A stage that is not proven to end."""

    steps: Sequence[Step]
    case: Case
    diagnosis: Diagnosis
    #: How many old pods are left.
    kept: int
    #: Whichever old pods are stopped first, and wherever those without a node go.
    is_certain: bool


class RollingUpdate:
    """`case` is from `with_old_pods`. A seat is room on a node for one new pod."""

    def __init__(self, case: Case, old: OldPods) -> None:
        self.case, self.old, self.ref = case, old, old.deployment.ref
        self._role = role = roles(case)[self.ref][0]
        available = role.wanted - most_unavailable(role.workload, role.wanted)
        #: The old pods that are left before any further new one is ready.
        self._most_kept = min(len(old.pods), available - len(old.updated))
        self._by_node: dict[int, list[Obj]] = {}
        for pod in sorted(old.running, key=lambda pod: sorted(pod_requests(pod.body).items(), reverse=True)):
            self._by_node.setdefault(nodes(case).position.get(pod.get("spec", "nodeName"), -1), []).append(
                pod
            )

    def stall(self, ahead: Sequence[Ref] = ()) -> StalledStage | None:
        """The first stage that surely does not end, or else one that may not. `ahead` start before it."""
        if not ahead and self._needs_no_old_room():
            return None
        doubtful = None
        for kept in self._tightest:
            case, worst = self._judged(steps := self._stops(kept, np.argmin), ahead)
            if worst.verdict == "clear":
                continue
            is_certain = bool(worst.blockers) and (not steps or not self._arriving)
            if is_certain and (lucky := self._stops(kept, np.argmax)) != steps:
                is_certain = bool(self._judged(lucky, ahead)[1].blockers)
            if is_certain:
                return StalledStage(steps, case, worst, kept, True)
            doubtful = doubtful or StalledStage(steps, case, worst, kept, False)
        if doubtful is None and (left := self.crowded_by_arrivals()):
            return StalledStage((), self.case, Diagnosis([], []), left, False)
        return doubtful

    def stages(self) -> list[list[Step]]:
        """The steps to each of the tightest stages, with the old pods stopped in the least helpful order."""
        return [self._stops(kept, np.argmin) for kept in self._tightest]

    def to_the_end(self) -> list[Step]:
        return self._deletions(self.old.pods)

    def _judged(self, steps: Sequence[Step], ahead: Sequence[Ref]) -> tuple[Case, Diagnosis]:
        case = apply_steps(self.case, steps, only=[self.ref]) if steps else self.case
        return case, diagnose_behind(case, frozenset([self.ref]), ahead)

    def _needs_no_old_room(self) -> bool:
        """A quick proof that spares a case for each stage: all its new pods fit beside all the old."""
        job = waiting_jobs(self.case).get(self.ref)
        has_rules = any(dig(self._new_pod, "spec", field) for field in _BETWEEN_PODS)
        if job is None or job.quota_requests or has_rules or self.old.unplaced:
            return False
        return count_copies(fit(self.case, self._new_pod), self._role.wanted) >= self._role.wanted

    @cached_property
    def _tightest(self) -> list[int]:
        """A quota's use changes evenly from stage to stage, so its tightest is one at an end."""
        most = self._most_kept
        if most < 1:
            return []
        if self._takes_the_old_seats:
            return [most] if most == len(self.old.pods) else []
        every = range(most, 0, -1)
        on_nodes = (
            min(every, key=lambda kept: max(self._spare(kept, kept, pick), -1))
            for pick in (np.argmin, np.argmax)
        )
        return sorted({most, min(most, len(self.old.running)), *on_nodes, 1}, reverse=True)

    @cached_property
    def _new_pod(self) -> Json:
        return next(pods_to_come(self.case, self._role)).pod

    @cached_property
    def _takes_the_old_seats(self) -> bool:
        """Then each stage gives back what the next one needs, as with a new image."""
        closed = fit(self.case, self._new_pod).failed("NodeAffinity", "TaintToleration", "NodeUnschedulable")
        if self.old.unplaced or -1 in self._by_node or closed[list(self._by_node)].any():
            return False
        needs = _needs(self._new_pod)
        return all(_needs(pod.body) == needs for pod in self.old.running)

    @cached_property
    def _seats(self) -> list[Ints]:
        """On each node, with none of its old pods stopped, with one, and so on."""
        found = [copies_per_node(fit(self.case, self._new_pod))]
        for stopped in range(1, max(map(len, self._by_node.values())) + 1):
            steps = self._deletions(pod for pods in self._by_node.values() for pod in pods[:stopped])
            found.append(copies_per_node(fit(apply_steps(self.case, steps), self._new_pod)))
        return found

    @cached_property
    def _orders(self) -> dict[Callable[..., Ints], tuple[Ints, list[Ints]]]:
        gains = [
            [int(seats[node] - self._seats[0][node]) if node >= 0 else 0 for seats in self._seats][
                : len(pods) + 1
            ]
            for node, pods in self._by_node.items()
        ]
        return {pick: _share_out(gains, pick) for pick in (np.argmin, np.argmax)}

    def _spare(self, kept: int, running: int, pick: Callable[..., Ints]) -> int:
        """The seats beyond what a stage needs, if so many of its old pods are those that run now."""
        gained = self._orders[pick][0][max(len(self.old.running) - running, 0)]
        needed = ready_to_go_on(self._role.workload, self._role.wanted, kept) - len(self.old.updated)
        return int(self._seats[0].sum() + gained) - needed

    def _stops(self, kept: int, pick: Callable[..., Ints]) -> list[Step]:
        stopped = list(self.old.unplaced[: len(self.old.pods) - kept])
        if (left := len(self.old.running) - kept) > 0:
            for pods, shares in zip(
                reversed(self._by_node.values()), self._orders[pick][1][::-1], strict=True
            ):
                stopped += pods[: shares[left]]
                left -= shares[left]
        return self._deletions(stopped)

    def _deletions(self, pods: Iterable[Obj]) -> list[Step]:
        ending = (obj for pod in pods for obj in (pod, *self.old.entries.get(pod.name, ())))
        return [Step("delete", obj.target) for obj in ending]

    @cached_property
    def _arriving(self) -> list[Obj]:
        """The old pods without a node that may yet get one."""
        unplaced = list(self.old.unplaced)
        room = (
            count_copies(fit(self.case, unplaced[-1].body), len(unplaced), upper_bound=True)
            if unplaced
            else 0
        )
        return unplaced[len(unplaced) - room :]

    def crowded_by_arrivals(self) -> int | None:
        """A stage that lacks seats if each of those goes where it spoils the most."""
        if self._most_kept < 1 or not self._arriving:
            return None
        old, new = pod_requests(self._arriving[-1].body), pod_requests(self._new_pod)
        spoiled = max([1, *(math.ceil(old.get(name, 0) / need) for name, need in new.items() if need)])
        for kept in range(self._most_kept, 0, -1):
            counts = range(1, min(kept, len(self._arriving)) + 1)
            if any(self._spare(kept, kept - count, np.argmin) < count * spoiled for count in counts):
                return kept
        return None


def _needs(pod: Json) -> list[object]:
    rules = (dig(pod, "spec", field) or None for field in _BETWEEN_PODS)
    return [pod_charge(pod), host_ports(pod, sidecars=True), *rules]


def _share_out(gains: Sequence[Sequence[int]], pick: Callable[..., Ints]) -> tuple[Ints, list[Ints]]:
    """A knapsack over nodes, each with the seats that it gains by 0, 1 or more stopped pods.

    For each number of stopped pods: the least or most gain, and each node's share of them with the nodes
    before it.
    """
    totals, shares = np.zeros(1, np.int64), []
    impossible = np.inf if pick is np.argmin else -np.inf
    for own in gains:
        options = np.full((len(own), len(totals) + len(own) - 1), impossible)
        for stopped, gain in enumerate(own):
            options[stopped, stopped : stopped + len(totals)] = totals + gain
        shares.append(pick(options, axis=0))
        totals = options[shares[-1], np.arange(options.shape[1])].astype(np.int64)
    return totals, shares


def rolling_updates(case: Case, refs: Iterable[Ref], *, is_applied: bool = False) -> list[RollingUpdate]:
    """Those of these workloads, all on one case."""
    refs = list(refs)
    found = [old for ref in refs if (old := old_pods(case, ref, is_applied=is_applied))]
    start = with_old_pods(case, found, refs) if found else case
    return [RollingUpdate(start, old) for old in found]


def rolled_out(case: Case, edited: Iterable[Ref]) -> Case:
    """The state in which a what-if's rolling updates end or stall, and those that it lets go on."""
    lacking = (pods.subject for pods in waiting(case)) if case.objects.of("Deployment") else ()
    refs = list(dict.fromkeys([*edited, *lacking]))
    found = [old for ref in refs if (old := old_pods(case, ref)) and not old.deployment.proposal]
    # One that the input shows under way stays as it is, unless only a later stage holds it up.
    shown = {old.deployment.ref for old in found if old.is_under_way}
    shown = {ref for ref in shown if not roles(case)[ref][0].outgoing}
    blocked = {ref for ref in shown if diagnose_job(case, [ref]).blockers}
    found = [old for old in found if old.deployment.ref not in blocked]
    if not found:
        return case
    start = with_old_pods(case, found, refs)
    moving, steps, notes = [], list[Step](), list(case.facts.notes)
    for old in found:
        update = RollingUpdate(start, old)
        stall = update.stall()
        is_stuck = stall and stall.diagnosis.blockers
        if old.is_certain and (is_stuck or update.ref not in shown):
            moving.append(old)
            steps += stall.steps if stall and is_stuck else update.to_the_end()
        if stall and not (stall.is_certain and old.is_certain) and not stall.diagnosis.unknowns:
            notes.append(Note(f"{update.ref}: {in_words(stall, old)}"))
    after = apply_steps(with_old_pods(case, moving), steps)
    return Case(replace(after.facts, notes=tuple(dict.fromkeys(notes))), case.systems, after)


def in_words(stall: StalledStage, old: OldPods) -> str:
    left = counted(stall.kept, "old pod")
    if not stall.is_certain:
        why = "on which old pods stop first, and where they run"
        told = f"Its rollout may stall with {left} left. That depends {why}."
    elif stall.kept == len(old.pods):
        told = "Its rollout starts a new pod before it stops an old one."
    else:
        told = f"Its rollout stalls with {left} left, which it may not stop until more new ones run."
    unseen = "Whether it starts a rollout is not known, as values such as arguments are not kept. If so:"
    return told if old.is_certain else f"{unseen} {told}"
