"""Jobs that pass every gate alone take their turns in one cycle, and may leave each other no room."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuscope.core.findings import Finding, GateCheck
from gpuscope.core.fixes import Candidate
from gpuscope.core.memo import memoized, remembered
from gpuscope.core.quantities import to_natural
from gpuscope.core.reasons import Reason, Remark
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.diagnosis.gates import Diagnosis, diagnose_job
from gpuscope.diagnosis.quota_gate import behind_head, over_quota
from gpuscope.diagnosis.wording import word
from gpuscope.engine.case import Case
from gpuscope.engine.cycle import Decision, Workload, run_cycle, schedule
from gpuscope.engine.domains import DomainSearch
from gpuscope.engine.leeway import Leeway
from gpuscope.engine.orders import fits_in_any_order
from gpuscope.engine.quotas import Breach, cell_of
from gpuscope.engine.state import ClusterState, PodShape
from gpuscope.engine.topology import TopologyRequest
from gpuscope.kubernetes.cycle import WaitingJob, new_state, waiting_jobs
from gpuscope.kubernetes.nodegate.new_nodes import add_nodes
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.nodegate.racks import Racks
from gpuscope.kubernetes.pod_rules import count_copies

#: The rule of a reason for which the jobs ahead have left too little room on the nodes.
_CROWDED_OUT = "crowded-out"


class Turn(NamedTuple):
    is_sure_to_start: bool
    #: What holds it back, if the model can tell that it does not start.
    blocker: Finding | None = None


class Crowding(NamedTuple):
    #: How many of `Turns.first` started before it, and what then holds it back.
    jobs_ahead: int
    blocker: Finding


class Turns(NamedTuple):
    together: list[Ref]
    crowded_out: dict[Ref, Crowding]
    #: They pass alone, but the model cannot tell once others have started.
    unsettled: list[Ref]
    #: All that took room, with those that are not proven to start.
    first: list[Ref]


def take_turns(case: Case, clear: Sequence[Ref], unproven: Sequence[Ref]) -> Turns:
    """One cycle over these jobs, the highest priority first and then the oldest."""
    jobs, passes_alone = waiting_jobs(case), set(clear)
    # Work outside Kubernetes has a model of its own, which has placed all of it at once already.
    turns = Turns([subject for subject in clear if subject not in jobs], {}, [], [])
    subjects: dict[WaitingJob, list[Ref]] = {}
    for subject in (*unproven, *clear):
        if subject in jobs:
            subjects.setdefault(jobs[subject], []).append(subject)
    state = new_state(case)
    for job in sorted(subjects, key=lambda job: job.queue_order):
        turn = take_turn(state, job)
        if turn.blocker:
            turns.crowded_out.update(dict.fromkeys(subjects[job], Crowding(len(turns.first), turn.blocker)))
            continue
        outcome = turns.together if turn.is_sure_to_start else turns.unsettled
        outcome.extend(subject for subject in subjects[job] if subject in passes_alone)
        turns.first.extend(subjects[job])
    return turns


def state_after(case: Case, subjects: Iterable[Ref]) -> ClusterState:
    """The cluster once those of these jobs that wait have had their turns, in the order given."""
    state, jobs = new_state(case), waiting_jobs(case)
    for job in dict.fromkeys(jobs[subject] for subject in subjects if subject in jobs):
        _start(state, job)
    return state


def shared_state_after(case: Case, ahead: Sequence[Ref]) -> ClusterState:
    """Change it only tentatively."""
    return remembered(case, (state_after, *ahead), lambda: state_after(case, ahead))


def jobs_named(case: Case, refs: Collection[Ref]) -> list[WaitingJob]:
    return [job for job in dict.fromkeys(waiting_jobs(case).values()) if job.is_named_by(refs)]


def diagnose_behind(case: Case, job: frozenset[Ref], ahead: Sequence[Ref]) -> Diagnosis:
    """The gates on one job, and then its turn after those `ahead`."""
    alone = diagnose_job(case, job)
    if alone.blockers or not ahead:
        return alone
    state = shared_state_after(case, ahead)
    with state.tentatively():
        turns = [take_turn(state, own) for own in jobs_named(case, job)]
    blockers = [turn.blocker for turn in turns if turn.blocker]
    checks = list(alone.checks)
    if not all(turn.is_sure_to_start for turn in turns):
        checks.append(GateCheck("node", "unknown", None, "It may not fit beside the jobs ahead of it."))
    return Diagnosis([*blockers, *alone.findings], checks)


def take_turn(state: ClusterState, job: WaitingJob) -> Turn:
    """For a job that no gate refuses alone. Unless it has a blocker, `state` keeps what it takes."""
    # The gates have judged the first job, and they know more than a cycle does.
    is_sure = state.is_untouched or is_sure_to_start(state, job)
    blocker = _start(state, job)
    return Turn(is_sure and not blocker, blocker)


def is_sure_to_start(state: ClusterState, job: WaitingJob) -> bool:
    with state.tentatively():
        [decision] = run_cycle(state, [job.workload])
    if not decision.starts or is_over_quota(decision):
        return False
    if decision.workload.topology:
        leeway = _leeway(state, job.case)
        is_shared = any(map(leeway.bears_on, decision.fitting))
        if is_shared and not keeps_its_domains(leeway.fixed, decision, leeway.surely_fit):
            return False
    return not job.depends_on_order or fits_in_any_order(state, required_shapes(decision))


def _leeway(state: ClusterState, case: Case) -> Leeway:
    """The pods that `state` has placed, as loose unless they could go nowhere else."""
    now = {shape: dict(on_nodes) for shape, on_nodes in state.placed.items()}
    # Each turn adds to what the turn before it found, unless some of that has been undone.
    earlier, counted = state.memo.get(_leeway, (None, {}))
    if not counted.items() <= now.items():
        earlier, counted = None, {}
    leeway: Leeway = earlier or Leeway(state.nodes)
    state.memo[_leeway] = leeway, now
    jobs = _jobs_by_pods(case)
    for shape, on_nodes in state.placed.items():
        if shape in counted:
            continue
        room, placed = leeway.fixed.room(replace(shape, constraints=[])), on_nodes.total()
        has_one_place = room.sum() == placed or np.count_nonzero(room) == 1
        job = jobs.get(shape.ref) if shape.ref else None
        is_packed = job and takes_tightest_domain(leeway.fixed, job.workload.topology, [shape])
        if (has_one_place or is_packed) and not leeway.bears_on(shape):
            leeway.fixed.assume(shape, state.pods_per_node([shape]))
        else:
            leeway.add(shape, placed, placed)
    return leeway


@memoized
def _jobs_by_pods(case: Case) -> dict[Ref, WaitingJob]:
    return {pods.ref: job for job in waiting_jobs(case).values() for pods in job.pod_sets}


def takes_tightest_domain(
    state: ClusterState, request: TopologyRequest | None, shapes: Iterable[PodShape]
) -> bool:
    """A queue that assigns nodes draws no lots. For whole nodes it takes the rack that the model does."""
    if not (request and request.before_quota and request.confinement):
        return False
    takes_nodes = all(state.room(shape).max() == 1 for shape in shapes)
    return takes_nodes and all(part.level and not part.parts for part in request.confinement.parts)


def is_over_quota(decision: Decision) -> bool:
    """Proven or not."""
    return any(breach.severity != "info" for _, breach in decision.breaches)


def required_shapes(decision: Decision) -> list[PodShape]:
    """The shapes of a job that starts. A gang does not need the members that it starts without."""
    return [replace(shape, spare=shape.count - fitting) for shape, fitting in decision.fitting.items()]


def keeps_its_domains(
    state: ClusterState, decision: Decision, surely_fit: Callable[[list[PodShape]], bool]
) -> bool:
    """Whether a job that starts has its racks wherever the pods go that `surely_fit` allows for.

    It has if more seats stay free than the racks can have while each is too small for it.
    """
    request, shapes = decision.workload.topology, required_shapes(decision)
    parts = (
        [part for part in request.confinement.walk() if part.level] if request and request.confinement else []
    )
    levels = {part.level for part in parts if part.level}
    if not (request and levels and shapes):
        return True
    level, pods = max(levels, key=lambda each: len(each.names)), sum(decision.fitting.values())
    together = max(sum(part.counts().values()) for part in parts) if len(levels) == 1 else pods
    together = min(together, pods)
    # A seat takes any of its pods.
    free = {name: shape.free[name] for shape in shapes for name in shape.request}
    allowed = [*(shape.allowed for shape in shapes), *request.nodes.values()]
    seat = replace(
        shapes[0],
        request={name: max(shape.request.get(name, 0) for shape in shapes) for name in free},
        free=free,
        allowed=np.logical_and.reduce(allowed),
        constraints=[rule for shape in shapes for rule in shape.constraints],
    )
    seat = request.less_assigned(state, seat)
    large = level.sums(state.room(seat)) >= together
    for part in parts:
        large &= DomainSearch.open_domains(part, level)
    inside = np.isin(level.domain_of, np.flatnonzero(large))
    seats = (int(large.sum()) - 1) * (together - 1) + pods
    return bool(large.any()) and surely_fit(
        [replace(seat, count=seats, spare=0, allowed=seat.allowed & inside)]
    )


def _start(state: ClusterState, job: WaitingJob) -> Finding | None:
    """Let it take its room, or say what the jobs before it have left too little of."""
    before, is_first = state.checkpoint(), state.is_untouched
    [decision] = run_cycle(state, [job.workload_at_best])
    if decision.starts:
        return None
    # A refusal that took no node leaves only its mark on the queue.
    if decision.fitting:
        state.undo(before)
    if is_first or not _is_due_to_others(job, decision):
        # The model cannot tell whether it starts, so it is given whatever it might take.
        state.undo(before)
        schedule(state, Workload(job.ref, [], job.quota_requests))
        schedule(state, Workload(job.ref, job.workload_at_best.shapes))
        return None
    return _blocker_of(state, job, decision)


def _is_due_to_others(job: WaitingJob, refusal: Decision) -> bool:
    if refusal.lacks_quota or refusal.stopped_by == "queue order":
        return not job.decision_alone.lacks_quota
    return job.decision_alone.starts and job.case.facts.covers("Node")


def _blocker_of(state: ClusterState, job: WaitingJob, decision: Decision) -> Finding:
    """Why a cycle did not start the job. `state` is as the job found it."""
    if decision.lacks_quota:
        return quota_refusal(job, decision)
    if decision.stopped_by == "queue order":
        request, quota = next((r, r.quota) for r in job.quota_requests if r.quota in state.stalled_by)
        reason = behind_head(job.case, request, quota, state.stalled_by[quota], job.focus_of(request))
    elif (asked := decision.workload.topology) and (refusal := Racks(job, asked, state).refusal()):
        reason = replace(
            refusal, fields={**refusal.fields, "is_crowded": True}, remarks=[Remark("racks.crowded")]
        )
    else:
        reason = _too_little_room(state, job, decision)
    return word(reason, job.case.systems)


def quota_refusal(job: WaitingJob, decision: Decision) -> Finding:
    request, first = max(decision.breaches, key=lambda pair: pair[1].blocks)
    reason = over_quota(job.case, request, first, job.focus_of(request))
    # A remedy cannot find these again, since the job passes alone.
    breaches = [_for_all(breach) for asked, breach in decision.breaches if asked is request]
    return word(replace(reason, fields={**reason.fields, "breaches": breaches}), job.case.systems)


def _for_all(breach: Breach) -> Breach:
    """As if the job also asked for what the jobs ahead take, which the quota does not hold yet."""
    shortfalls = []
    for short in breach.shortfalls:
        held = breach.quota.natural(short.resource, breach.quota.in_use(cell_of(short), {}))
        shortfalls.append(
            short._replace(requested=(short.requested or 0) + (short.used or 0) - held, used=held)
        )
    return breach._replace(shortfalls=shortfalls)


def _too_little_room(state: ClusterState, job: WaitingJob, decision: Decision) -> Reason:
    shape, fitting = next((shape, n) for shape, n in decision.fitting.items() if n < shape.count)
    pods = next(pods for pods in job.pod_sets if pods.ref == shape.ref)
    free = {name: state.free(shape, name)[shape.allowed].clip(0) for name in shape.request}
    seats = {name: int((free[name] // need).sum()) for name, need in shape.request.items()}
    short = [name for name in seats if seats[name] < shape.count]
    short.sort(key=lambda name: (not is_gpu(name), seats[name]))
    numbers = {}
    if short:
        first, left = short[0], free[short[0]]
        units = {
            "requested": shape.request[first] * shape.count,
            "free": left.sum(),
            "largest_free": left.max(initial=0),
        }
        numbers = {name: to_natural(first, int(amount)) for name, amount in units.items()}

    fits_by_size = state.room(replace(shape, constraints=[])).sum() >= shape.count
    if decision.stopped_by == "gang" and fitting:
        code = "gang-unsatisfied"
    elif fits_by_size and shape.constraints and not job.shares_cards and len(decision.fitting) == 1:
        code = "pod-topology"
    elif short and numbers["free"] >= numbers["requested"]:
        code = "node-fragmentation"
    else:
        code = "insufficient-resource"
    fields = {
        "lead": Remark("crowding.some" if fitting else "crowding.none", fitting=fitting, count=shape.count),
        "sum": Remark("crowding.sum", largest_free=numbers["largest_free"]) if short else None,
    }
    return Reason(
        code,
        _CROWDED_OUT,
        pods.subject,
        short,
        numbers,
        fields,
        evidence=[pods.evidence("containers", 0, "resources")],
        affected=shape.count - fitting,
        focus=pods.focus(),
    )


def is_crowded_out(finding: Finding) -> bool:
    """Whether only the jobs ahead hold its subject back."""
    reason = finding.reason
    return reason is not None and (
        reason.rule == _CROWDED_OUT or not {"breaches", "is_crowded"}.isdisjoint(reason.fields)
    )


def more_nodes(case: Case, finding: Finding) -> Iterator[Candidate]:
    """Enough for the pods of a crowded-out job that have no room."""
    reason = finding.reason
    if reason.rule != _CROWDED_OUT:
        return
    for pod_fit in waiting_jobs(case)[reason.subject].pod_fits:
        if pod_fit.pods.ref == reason.focus.pod and not pod_fit.pods.per_node:
            # The room that it has alone is taken, so it is as if it had that many pods more.
            count = count_copies(pod_fit.fit) + reason.affected
            yield from add_nodes(PodSetFit(case, replace(pod_fit.pods, count=count)))
