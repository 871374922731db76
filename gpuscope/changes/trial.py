"""Try steps on the model, and say whether they are proven to let one job run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpuscope.changes import lifecycle
from gpuscope.changes.contention import Contention, contention, is_held, submitted_jobs
from gpuscope.changes.harm import Harm, harms_of
from gpuscope.changes.rolling_update import RollingUpdate, rolling_updates
from gpuscope.changes.rollouts import Rollouts
from gpuscope.changes.steps import apply_steps, made_again, on_trial, target_of, unbound
from gpuscope.changes.turns import (
    diagnose_behind,
    is_sure_to_start,
    jobs_named,
    shared_state_after,
)
from gpuscope.core.findings import Finding
from gpuscope.core.fixes import Fix, Step, set_fields
from gpuscope.core.objects import Obj
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.diagnosis.gates import Diagnosis, diagnose, diagnose_job
from gpuscope.engine.case import Case, derived
from gpuscope.engine.cycle import place_pods, schedule
from gpuscope.engine.quotas import quota_trees
from gpuscope.engine.state import ClusterState
from gpuscope.kubernetes.cluster import cluster, nodes
from gpuscope.kubernetes.cycle import WaitingJob, new_state
from gpuscope.kubernetes.fit.placement import CORDON
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.pod_rules import shape_of
from gpuscope.kubernetes.waiting import waiting
from gpuscope.kubernetes.workloads.fields import records
from gpuscope.kubernetes.workloads.pod_metadata import PodMetadata
from gpuscope.kubernetes.workloads.roles import Role

#: The scheduler sees something that the model does not.
BLIND_SPOTS = ("model-disagrees", "other-refusal")
_CONSEQUENCES = ("gang-unsatisfied", "evicted", "preempted")


class TrialResult(NamedTuple):
    case: Case
    diagnosis: Diagnosis
    #: The job passes alone, but other waiting jobs may take what the steps give it.
    contention: Contention | None = None
    proven: bool = False
    #: The job passes, but for the one pod more that this Deployment's rollout needs.
    surging: Obj | None = None


class Trials:
    """`job` is all the objects of one job. The jobs of `ahead` take their turns before it, as in a check."""

    def __init__(self, case: Case, job: frozenset[Ref], ahead: Sequence[Ref] = ()) -> None:
        self.case, self.job, self.ahead = case, job, ahead
        self._harms: dict[tuple[str, str], list[Harm]] = {}

    def harms(self, fix: Fix) -> list[Harm]:
        if (key := (fix.kind, repr(fix.steps))) not in self._harms:
            self._harms[key] = harms_of(self.case, self.job, fix)
        return self._harms[key]

    def add_harms(self, fix: Fix, harms: Sequence[Harm]) -> None:
        """Those that its steps alone do not show."""
        self.harms(fix).extend(harms)

    def _judged(self, case: Case, steps: Sequence[Step]) -> TrialResult:
        changed = on_trial(case, steps, self.job)
        return TrialResult(changed, diagnose_behind(changed, self.job, self.ahead))

    @cached_property
    def before(self) -> Diagnosis:
        """What the model says without any change, and without the schedulers' word."""
        return self._judged(self.case, ()).diagnosis

    @cached_property
    def can_prove(self) -> bool:
        """Whether the model sees every cause, and the work that might take a new node first."""
        real, state = diagnose_job(self.case, self.job), cluster(self.case)
        unseen = (found for found in real.blockers if not is_modelled(found, self.before))
        if any(unseen) or any(found.code in BLIND_SPOTS for found in real.findings):
            return False
        has_pods = any(not pods.related.isdisjoint(self.job) for pods in waiting(self.case))
        return not (has_pods and len(state.nodes)) or bool(state.usage_known.any())

    def run(self, steps: Sequence[Step]) -> TrialResult:
        returning = [pod for pod in lifecycle.evicted(self.case, steps) if pod.owner]
        gone = {pod.obj.target for pod in returning}
        kept = [step for step in steps if step.target not in gone]
        rollouts = Rollouts(self.case, self.job, steps)
        at_once = [*kept, *(unbound(pod.obj) for pod in returning)]
        changed = on_trial(self.case, at_once, self.job)
        if updates := rolling_updates(changed, self.job):
            outcome = self._through(updates[0], steps, returning)
        else:
            outcome = self._at_once(at_once, rollouts)
            if outcome.diagnosis.verdict == "clear":
                outcome = self._beside_other_jobs(outcome, steps, returning)
        proven = (
            outcome.proven
            and self.can_prove
            and not rollouts.are_held_back
            and self._outlasts_old_pods(at_once, rollouts.started)
            and not self.has_a_risky_deletion(steps)
        )
        return outcome._replace(proven=proven)

    def _at_once(self, steps: Sequence[Step], rollouts: Rollouts) -> TrialResult:
        outcome = self._judged(self.case, steps)
        if outcome.diagnosis.verdict != "clear":
            return outcome
        surge = rollouts.with_a_surge(outcome.case)
        for stage in (rollouts.while_old_pods_stay(), rollouts.once_old_pods_end(outcome.case), surge):
            if stage and (staged := self._judged(outcome.case, stage)).diagnosis.verdict != "clear":
                return staged._replace(surging=target_of(outcome.case, surge[0]) if stage is surge else None)
        return outcome

    def _through(
        self, update: RollingUpdate, steps: Sequence[Step], returning: Sequence[PodMetadata]
    ) -> TrialResult:
        """The end of a rolling update, and then the stages on the way there."""
        end = update.to_the_end()
        for stage in (end, *update.stages()):
            outcome = self._judged(update.case, stage)
            if outcome.diagnosis.verdict != "clear":
                return outcome._replace(surging=None if stage is end else update.old.deployment)
            outcome = self._beside_other_jobs(outcome, steps, returning)
            if not outcome.proven:
                return outcome
        return outcome._replace(proven=not update.crowded_by_arrivals())

    def _beside_other_jobs(
        self, outcome: TrialResult, steps: Sequence[Step], returning: Sequence[PodMetadata]
    ) -> TrialResult:
        """Proven if the job starts after the evicted pods have moved, whichever waiting jobs go first."""
        case, state = outcome.case, shared_state_after(outcome.case, self.ahead)
        own = jobs_named(case, self.job)
        if not own:
            return outcome._replace(proven=True)
        job = WaitingJob.as_one(own)
        with state.tentatively():
            moved = _move_elsewhere(state, case, returning, own)
            if moved and not is_sure_to_start(state, job):
                return outcome._replace(contention=Contention([each.ref for each in moved]))
            settled = {*self.ahead, *(each.ref for each in (*own, *moved)), *self._still_blocked(steps)}
            others = submitted_jobs(case, but=settled)
            if not self._may_lift_holds(steps):
                others = (other for other in others if not is_held(self.case, other))
            found = contention(state, job, others)
        return outcome._replace(contention=found, proven=found is None)

    def has_a_risky_deletion(self, steps: Sequence[Step]) -> bool:
        remade = made_again(self.case, steps)
        evicted = (pod.obj for pod in lifecycle.evicted(self.case, steps))
        races = any(lifecycle.has_unseen_owner(self.case, obj) for obj in remade if obj.kind == "Pod")
        return races or any(lifecycle.may_linger(self.case, obj) for obj in (*remade, *evicted))

    def _outlasts_old_pods(self, steps: Sequence[Step], changed: Sequence[Role]) -> bool:
        """A Deployment's stuck pods stay during its rollout, and take what the other steps give."""
        rolled = {role.workload.target for role in changed if role.workload.kind == "Deployment"}
        others = [step for step in steps if step.target not in rolled]
        if not (rolled and others):
            return True
        early = apply_steps(self.case, others, only=self.job)
        old = [pods for pods in waiting(early) if pods.editable.target in rolled]
        refused = diagnose_job(early, self.job).blockers
        old = [pods for pods in old if pods.members or not any(f.gate == "admission" for f in refused)]
        pod_fits = [PodSetFit(early, pods) for pods in old]
        fitting = [pod_fit for pod_fit in pod_fits if pod_fit.fit.feasible.any()]
        if not fitting:
            return True
        # Where old pods that are yet to be created would go is not modelled.
        if not all(pod_fit.pods.members for pod_fit in fitting):
            return False
        bound = apply_steps(early, _bindings(early, fitting))
        return Trials(bound, self.job, self.ahead).run([s for s in steps if s.target in rolled]).proven

    def _changes_only_the_job(self, step: Step) -> bool:
        return any(step.target.ref.matches(ref) for ref in self.job)

    def _still_blocked(self, steps: Sequence[Step]) -> set[Ref]:
        """A change to the job alone lets no other job through."""
        return _wholly_blocked(self.case) if all(map(self._changes_only_the_job, steps)) else set()

    def _may_lift_holds(self, steps: Sequence[Step]) -> bool:
        """Whether they change more than the job, nodes, pods and quotas, such as a LimitRange."""
        quotas = {quota.source for _, tree in quota_trees(self.case) for quota in tree.quotas if quota.source}
        others = (step for step in steps if step.target.kind not in ("Node", "Pod"))
        return not all(
            self._changes_only_the_job(step) or target_of(self.case, step) in quotas for step in others
        )


@derived()
def _wholly_blocked(case: Case) -> set[Ref]:
    """The jobs of which no pod can start."""
    counts = Counter[Ref]()
    for pods in waiting(case):
        counts[pods.subject] += pods.count
    blockers = diagnose(case).blockers
    return {
        found.subject for found in blockers if found.focus.pod and found.affected >= counts[found.subject]
    }


def is_modelled(blocker: Finding, model: Diagnosis) -> bool:
    # No new node is needed once the job fits, and a gang or an evicted job waits for its other blockers.
    if blocker.gate == "scale-up" or (blocker.code in _CONSEQUENCES and model.blockers):
        return True
    resources = set(blocker.resources)
    return any(
        found.gate == blocker.gate
        and resources <= set(found.resources)
        and (found.code == blocker.code or bool(resources))
        for found in model.findings
    )


def _move_elsewhere(
    state: ClusterState, case: Case, returning: Sequence[PodMetadata], own: Collection[WaitingJob]
) -> list[WaitingJob]:
    """Evicted pods come back. The jobs that have room on other nodes go there, and the rest keep waiting."""
    if not returning:
        return []
    evicted = {pod.obj.ref for pod in returning}
    away = ~nodes(case).named(str(pod.node) for pod in returning)
    moved = []
    for job in submitted_jobs(case):
        if job in own or not job.is_named_by(evicted):
            continue
        # The command cordons their nodes meanwhile.
        if any(CORDON.tolerated_by(records(pods.pod, "spec", "tolerations")) for pods in job.pod_sets):
            continue
        shapes = [replace(shape, allowed=shape.allowed & away) for shape in job.workload.shapes]
        before = state.checkpoint()
        if schedule(state, replace(job.workload, shapes=shapes, gang_minimum=0)).starts:
            moved.append(job)
        else:
            state.undo(before)
    return moved


def _bindings(case: Case, pod_fits: Sequence[PodSetFit]) -> Iterator[Step]:
    """The steps that give waiting pods the nodes which a cycle finds for them."""
    state, names = new_state(case), nodes(case).names
    for pod_fit in pod_fits:
        shape = shape_of(pod_fit.fit, pod_fit.pods.count)
        place_pods(state, shape)
        chosen = state.placed.get(shape, Counter()).elements()
        for pod, node in zip(pod_fit.pods.members, chosen, strict=False):
            yield set_fields(pod, {("spec", "nodeName"): names[node], ("status",): {"phase": "Running"}})
