"""How many more pods or actors of one shape pass every gate, and how large one can be."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from gpuscope.changes.resource_names import check_demanded, check_requested
from gpuscope.changes.steps import apply_steps, unbound
from gpuscope.changes.whatif import change_pods
from gpuscope.core.errors import InputError
from gpuscope.core.findings import Finding
from gpuscope.core.fixes import Step, create
from gpuscope.core.objects import Json
from gpuscope.core.quantities import to_natural
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.core.tables import CAPACITY
from gpuscope.diagnosis.gates import Diagnosis, diagnose_job
from gpuscope.diagnosis.names import main_resource, pod_meant
from gpuscope.engine.case import Case
from gpuscope.engine.devices import MOST_CARDS
from gpuscope.engine.own_cluster import OwnCluster, owner_of_work
from gpuscope.engine.state import UNLIMITED
from gpuscope.engine.system import keys_of
from gpuscope.kubernetes.cycle import new_state, waiting_jobs
from gpuscope.kubernetes.dra.claims import DEVICES_PER_CLAIM
from gpuscope.kubernetes.fit import FilterResult
from gpuscope.kubernetes.fit.result import ROOM_CHECKS
from gpuscope.kubernetes.jobs import pod_sets_of
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.pod_rules import count_copies, shape_of
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.preemption import bound_pods
from gpuscope.kubernetes.workloads.fields import mapping
from gpuscope.kubernetes.workloads.owners import group_keys, owners

#: The Job that is tried.
_NAME = "hypothetical-job"
_CANNOT_TELL = "The input cannot tell what fits."
_BEFORE_THE_NODES = ("admission", "queue", "gang")
_NOT_COPIED = ("nodeName", "schedulingGates", "schedulingGroup", "workloadRef")
#: Above any amount of a resource that a sharing scheduler counts itself, such as MiB of GPU memory.
_PLENTY = 2**24
#: An actor may ask for nothing, and then any number fit.
_MOST_ACTORS = 2**16


def how_many_fit(case: Case, pod: str | Json) -> int:
    if isinstance(pod, str) and (owner := owner_of_work(case, pod)):
        return _how_many_outside(case, owner, pod)
    copies = _Copies(case, pod_meant(case, pod))
    fit = PodSetFit(*copies.submitted(1)).fit
    on_nodes = min(count_copies(fit), _room_in_racks(case, copies.pods, fit))

    @cache
    def judged(count: int) -> Diagnosis:
        return copies.judged(copies.submitted(count)[0])

    count = _largest(lambda count: not judged(count).blockers, on_nodes)
    if not count:
        return _none(judged(1), copies.pods.subject.name)
    _check_refusals_are_seen(case, copies.pods, judged(count))
    return count


def _check_refusals_are_seen(case: Case, pods: PodSet, copies: Diagnosis) -> None:
    """A quota or a queue that the input lacks is left out of the count, unless it refuses the job now."""
    doubts = [check for check in copies.unknowns if check.gate in _BEFORE_THE_NODES]
    if doubts and not case.facts.hypothetical:
        blockers = diagnose_job(case.about(pods.related), pods.related).blockers
        is_refused = any(found.basis != "computed" and found.gate in _BEFORE_THE_NODES for found in blockers)
        if is_refused or (pods.suspended and pods.queue and not pods.editable.proposal):
            raise InputError(f"{_CANNOT_TELL} {doubts[0].reason.replace(_NAME, pods.subject.name)}")


def _subject(case: Case, pods: PodSet) -> Ref:
    return owners(case).top(pods.ref) if case.objects.get(pods.ref) else pods.subject


def _room_in_racks(case: Case, pods: PodSet, fit: FilterResult) -> int:
    """How many pods the domains take that their job asks for, whichever scheduler it asks."""
    subject = _subject(case, pods)
    running = [unbound(pod.obj) for pod in owners(case).pods(subject) if pod.node]
    job = waiting_jobs(apply_steps(case, running) if running else case).get(subject)
    if job is None or subject.kind == "Deployment" or not (job.topology and job.topology.confinement):
        return UNLIMITED
    alike = {own.ref: own.count for own in job.pod_sets if own.requests == pods.requests}
    first, state = next(iter(alike), None), new_state(case)
    room = state.room(job.topology.less_assigned(state, shape_of(fit, 1)))
    parts = [part for part in job.topology.confinement.walk() if first in part.counts()]
    for part in reversed(parts):
        if level := part.level:
            size = sum(count for ref, count in part.counts().items() if ref in alike)
            sums = level.sums(room)
            if size == sum(alike.values()):
                return int(sums.max(initial=0))
            # Each domain takes whole groups. Its total stands on its first node, for the level above.
            domains, nodes = np.unique(level.domain_of, return_index=True)
            room = np.zeros_like(room)
            room[nodes[domains >= 0]] = (sums - sums % size)[domains[domains >= 0]]
    return int(room.sum()) if any(part.level for part in parts) else UNLIMITED


def largest_that_fits(case: Case, pod: str | Json, resource: str | None) -> float:
    if isinstance(pod, str) and (owner := owner_of_work(case, pod)):
        return _largest_outside(case, owner, pod, resource or "gpu")
    pods = pod_meant(case, pod)
    check_requested(case, {resource} - {*pods.requests, *pods.claimed} if resource else ())
    asked, copies = resource or main_resource(pods), _Copies(case, pods)
    pod_fit = PodSetFit(*copies.submitted(1))
    on_nodes = _largest_free(pod_fit.fit, asked)

    @cache
    def judged(units: int) -> Diagnosis:
        return copies.judged(change_pods(pod_fit.case, pod_fit.pods, {asked: to_natural(asked, units)}))

    most = _PLENTY if asked in pod_fit.left_to_others else on_nodes
    units = _largest(lambda units: all(map(_wants_more, judged(units).blockers)), most)
    if units == _PLENTY:
        raise InputError(f"The input does not show the cards that limit {asked}.")
    if not units:
        return _none(judged(1), pods.subject.name)
    _check_refusals_are_seen(case, pods, judged(units))
    return 0.0 if judged(units).blockers else to_natural(asked, units)


def _largest_free(fit: FilterResult, resource: str) -> int:
    """The most that is free on a node which would take the pod but for this resource."""
    usable = ~fit.unknown() & fit.pod_info.nodes.offer_known(resource)
    is_claimed = resource in fit.cluster.drivers
    for check, rejections in fit.rejections.items():
        for rejection in rejections:
            is_for_devices = is_claimed and check == "DynamicResources"
            if check not in ROOM_CHECKS or not (is_for_devices or rejection.reason.resource == resource):
                usable &= ~rejection.nodes
    if is_claimed:
        return DEVICES_PER_CLAIM if fit.device_room and usable.any() else 0
    return int(fit.free(resource)[usable].max(initial=0))


def _none(smallest: Diagnosis, name: str | None) -> int:
    """Zero, if the model finds even the smallest case refused. Unknown is not zero."""
    may_wait = any(found.basis == "computed" and found.severity == "warning" for found in smallest.findings)
    if smallest.verdict == "undetermined" and not may_wait:
        doubts = sorted(smallest.unknowns, key=lambda check: check.gate != "node")
        reasons = [check.reason.replace(_NAME, name or "the job") for check in doubts[:1]]
        raise InputError(" ".join([_CANNOT_TELL, *reasons]))
    return 0


def _judge_created(case: Case, steps: Sequence[Step]) -> Diagnosis:
    return diagnose_job(apply_steps(case, steps), [steps[-1].target.ref])


def _how_many_outside(case: Case, owner: OwnCluster, name: str) -> int:
    def judged(count: int) -> Diagnosis:
        return _judge_created(case, owner.submit_copies(name, {}, count))

    def passes(count: int) -> bool:
        return judged(count).verdict == "clear"

    most = 1
    while most < _MOST_ACTORS and passes(most):
        most *= 2
    return _largest(passes, most) or _none(judged(1), name)


def _largest_outside(case: Case, owner: OwnCluster, name: str, spelling: str) -> float:
    """Try each amount from the top down, since a small request may wait where a larger one runs."""
    check_demanded(owner, [spelling])
    resource = owner.resource_name(spelling)

    def judged(amount: float) -> Diagnosis:
        return _judge_created(case, owner.submit_copies(name, {resource: amount}, 1))

    rows = case.table(CAPACITY)
    rows = rows[(rows["system"] == owner.system) & (rows["resource"] == resource)]
    amounts = {*rows["free"].dropna(), *rows["allocatable"].dropna()} - {0}
    if is_gpu(resource):
        whole = range(1, min(int(max(amounts, default=1)), MOST_CARDS) + 1)
        amounts = {*whole, *(share / 100 for share in range(1, 100))}
    for amount in sorted(amounts, reverse=True):
        if judged(amount).verdict == "clear":
            return float(amount)
    return _none(judged(min(amounts, default=1)), name)


def _wants_more(refusal: Finding) -> bool:
    """A LimitRange's minimum says nothing of how much is too much."""
    numbers = refusal.numbers
    return refusal.code == "limit-range" and numbers.get("requested", 0) < numbers.get("limit", 0)


def _largest(passes: Callable[[int], bool], most: int) -> int:
    if not most or passes(most):
        return most
    low, high = 0, most - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if passes(middle) else (low, middle - 1)
    return low


class _Copies:
    """A new Job of pods like these, in their queue. Those of them that wait make way for it."""

    def __init__(self, case: Case, pods: PodSet) -> None:
        self.pods = pods
        self.ref = Ref("Job", pods.ref.namespace or "default", _NAME)
        self.marks = _queue_marks(case, pods)
        waiting = [
            pod for pod in pods.members if case.objects.get(pod.ref) and not pod.get("spec", "nodeName")
        ]
        subject = _subject(case, pods)
        if subject in waiting_jobs(case) and not len(bound_pods(case, subject)):
            # So does its place in a queue.
            waiting += filter(None, map(case.objects.get, (subject, *owners(case).groups(subject))))
        self.case = apply_steps(case, [Step("delete", obj.target) for obj in dict.fromkeys(waiting)])

    def submitted(self, count: int) -> tuple[Case, PodSet]:
        metadata = {}
        for part in ("labels", "annotations"):
            marks = mapping(self.pods.pod, "metadata", part)
            metadata[part] = {key: value for key, value in marks.items() if key not in group_keys(self.case)}
        spec = mapping(self.pods.pod, "spec") | dict.fromkeys(_NOT_COPIED)
        # As a gang, so that a queue weighs all of them and not just the first.
        whole = dict.fromkeys(keys_of(self.case.systems).gang_size, str(count))
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": _NAME,
                "namespace": self.ref.namespace,
                "labels": self.marks,
                "annotations": self.marks | whole,
            },
            "spec": {"parallelism": count, "template": {"metadata": metadata, "spec": spec}},
        }
        case = apply_steps(self.case, [create(job)], only=[self.ref])
        return case, pod_sets_of(case, self.ref)[0]

    def judged(self, case: Case) -> Diagnosis:
        return diagnose_job(apply_steps(case, (), only=[self.ref]), [self.ref])


def _queue_marks(case: Case, pods: PodSet) -> dict[str, str]:
    """The marks that name the queue, from whichever of the pod's owners and groups has it."""
    marks: dict[str, str] = {}
    refs = (*owners(case).chain(pods.ref), *sorted(pods.related, key=str))
    for obj in filter(None, map(case.objects.get, refs)):
        own = mapping(obj.body, "metadata", "annotations") | mapping(obj.body, "metadata", "labels")
        marks |= {key: own[key] for key in keys_of(case.systems).queue if key in own}
        if queue := obj.get("spec", "queue"):
            # A scheduler's own kinds name their queue in the spec, where a Job needs a label.
            for system in case.systems:
                if any(kind.group == obj.group for kind in system.kinds):
                    marks |= dict.fromkeys(system.keys.queue, queue)
    return marks
