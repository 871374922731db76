"""Before submitting: would each workload of a manifest run now, wait, or never run?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pandas as pd

from gpuscope.answers.answer import Answer
from gpuscope.changes.contention import contention, is_held, submitted_jobs
from gpuscope.changes.forecast import preemption_remarks, sure_preemption
from gpuscope.changes.foretold import foretold
from gpuscope.changes.immutable import immutable_changes
from gpuscope.changes.judged import Judged, Outcome
from gpuscope.changes.line import line_of
from gpuscope.changes.manifests import submitted_kinds, with_manifest
from gpuscope.changes.permanence import growth_that_may_help, is_permanent, on_an_idle_cluster, starts_in_part
from gpuscope.changes.rolling_update import RollingUpdate, in_words, rolling_updates
from gpuscope.changes.search import search_fixes
from gpuscope.changes.steps import apply_steps, as_modelled
from gpuscope.changes.turns import is_crowded_out, is_sure_to_start, take_turn
from gpuscope.changes.validation_findings import with_field_errors
from gpuscope.core.findings import Finding, GateCheck
from gpuscope.core.fixes import Fix
from gpuscope.core.objects import Json, Obj, ObjectStore, dig
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.tables import JSON, TEXT, decoded, json_text, schema
from gpuscope.core.wording import counted, listed
from gpuscope.diagnosis.gates import Diagnosis, diagnose_job, lost_input
from gpuscope.diagnosis.unread import unexpanded_check, unexpanded_workloads
from gpuscope.diagnosis.wording import sentences, word
from gpuscope.engine.case import Case
from gpuscope.engine.cycle import schedule
from gpuscope.engine.system import Growth
from gpuscope.kubernetes.cycle import WaitingJob, new_state, waiting_jobs
from gpuscope.kubernetes.nodegate.later_pods import never_placed
from gpuscope.kubernetes.preemption import PodEvictor
from gpuscope.kubernetes.workloads.inner_pods import inner_pods
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import roles

if TYPE_CHECKING:
    from gpuscope.changes.drafts import Drafts

_PLURALS: dict[Outcome, str] = {
    "can never run": "can never run",
    "waits": "wait",
    "unknown": "unknown",
    "runs by preempting": "run by preempting",
    "runs now": "run now",
}
_HOLDS = ("suspended", "scheduling-gated")
#: A kubelet does not refuse a pod for these, or not always.
_SCHEDULERS_OWN = frozenset({"node-taint", "pod-topology"})
_WORKLOADS = schema(
    "checked", **dict.fromkeys(("kind", "namespace", "name", "outcome", "code", "reason"), TEXT), victims=JSON
)


class Checked(Answer):
    def __init__(self, drafts: Drafts, cluster: Case | None) -> None:
        #: Why some of the manifests were not checked.
        self.unread = [str(note) for note in drafts.case.facts.notes if note.lost]
        manifest = _readable_part(drafts.case)
        workloads = sorted(_workloads(manifest), key=drafts.place)
        case = _submitted(cluster, manifest, workloads) if cluster else as_modelled(manifest)
        replacing = [job for job in workloads if cluster and _replaces_a_job(cluster, job)]
        for job in replacing:
            case.note(f"{job.ref} exists, and is judged as if it were deleted first.", job.source, job.line)
        judged = list(_Submission(case, workloads, drafts, cluster))
        for older in _overwritten(manifest, workloads):
            alone = _only(manifest, older, workloads)
            judged += _Submission(_submitted(cluster, alone, [older]) if cluster else alone, [older], drafts)
        judged += [with_field_errors(_not_modelled(case, obj), ()) for obj in unexpanded_workloads(manifest)]
        self.judged = judged
        case.notes.update({note: None for each in judged for note in each.case.notes})
        self._judged_by = {id(found): each for each in self.judged for found in each.diagnosis.findings}
        gravest = sorted(self.judged, key=lambda each: list(_PLURALS).index(each.outcome))
        findings = {id(found): found for each in gravest for found in each.diagnosis.findings}.values()
        checks = [check for each in self.judged for check in each.diagnosis.checks]
        nothing = GateCheck("admission", "passed", None, "The manifests hold no workload.")
        ranked = sorted(findings, key=lambda found: ("blocker", "warning", "info").index(found.severity))
        super().__init__(
            case, Diagnosis(ranked, [*(checks if self.judged else [nothing]), *lost_input(drafts.case)])
        )

    def _search_fixes(self, finding: Finding) -> Sequence[Fix]:
        return _fixes(self._judged_by[id(finding)], finding)

    @property
    def workloads(self) -> pd.DataFrame:
        """A row for each workload. `outcome` is `runs now`, `runs by preempting`, `waits`,
        `can never run` or `unknown`."""
        rows = (each.to_dict() for each in self.judged)
        return decoded(
            _WORKLOADS.from_rows(row | {"victims": json_text(row["victims"])} for row in rows), "victims"
        )

    @property
    def summary(self) -> str:
        """How many workloads have each outcome."""
        counts = Counter(each.outcome for each in self.judged)
        parts = [f"{n} {one if n == 1 else many}" for one, many in _PLURALS.items() if (n := counts[one])]
        return f"{counted(len(self.judged), 'workload')}: {listed(parts)}." if parts else super().summary

    def to_dict(self) -> Json:
        """What `gpuscope check --format json` prints."""
        return super().to_dict() | {"workloads": [each.to_dict() for each in self.judged]}


def _readable_part(manifest: Case) -> Case:
    """A broken manifest puts the whole check in doubt, but not the outcome of each other workload."""
    notes = tuple(note._replace(lost=False) for note in manifest.facts.notes)
    return Case(replace(manifest.facts, notes=notes), manifest.systems)


def _workloads(manifest: Case) -> list[Obj]:
    """What another of them owns is no workload of its own."""
    kinds = submitted_kinds(manifest)
    found = [obj for obj in manifest.objects if (obj.group, obj.kind) in kinds]
    refs = {obj.ref for obj in found}
    return [obj for obj in found if refs.isdisjoint(owners(manifest).chain(obj.ref)[1:])]


def _replaces_a_job(cluster: Case, workload: Obj) -> bool:
    """`kubectl apply` cannot change the pods of these."""
    return workload.kind in ("Job", "Pod") and cluster.objects.get(workload.ref, workload.group) is not None


def _overwritten(manifest: Case, workloads: Sequence[Obj]) -> Iterator[Obj]:
    """Namesakes of later workloads, as in a folder with a version for each environment."""
    return (older for workload in workloads for older in manifest.objects.revisions(workload)[:-1])


def _only(manifest: Case, workload: Obj, others: Sequence[Obj]) -> Case:
    objects = ObjectStore(manifest.objects.changed(others, [workload]).by_kind)
    return Case(replace(manifest.facts, objects=objects), manifest.systems)


def _submitted(cluster: Case, manifest: Case, afresh: Sequence[Obj] = ()) -> Case:
    # A live read may have been narrowed to one namespace, and the manifests may name others.
    whole = cluster
    if cluster.facts.namespace:
        whole = Case(replace(cluster.facts, namespace=None), cluster.systems, cluster.before)
    return with_manifest(whole, manifest, set(afresh))


class _Submission:
    """The workloads take their turns in one scheduling cycle, in the order of the files."""

    def __init__(
        self, case: Case, workloads: Sequence[Obj], drafts: Drafts, cluster: Case | None = None
    ) -> None:
        self.workloads, self.drafts, self.cluster = workloads, drafts, cluster
        self.case = apply_steps(case, (), only=[workload.ref for workload in workloads])
        self.state, self.evictor = new_state(self.case), PodEvictor(self.case)
        self.started: dict[WaitingJob, Judged] = {}

    def __iter__(self) -> Iterator[Judged]:
        return map(self._judge, self.workloads)

    def _judge(self, workload: Obj) -> Judged:
        ahead, before = [job.ref for job in self.started], self.state.checkpoint()
        job = waiting_jobs(self.case).get(owners(self.case).top(workload.ref))
        judged = _read(self.case, workload, diagnose_job(self.case, [workload.ref]))
        # The bare pods of one group take one turn, and share its doubts.
        first_of_group = self.started.get(job) if job else None
        if job and not first_of_group:
            judged = self._in_its_turn(judged, job)
        elif first_of_group and first_of_group.outcome == "unknown":
            judged = judged.in_doubt(first_of_group.reason)
        field_errors = self.drafts.field_errors(workload)
        if self.cluster:
            field_errors = [*field_errors, *immutable_changes(self.cluster, workload)]
        if job and self.cluster and judged.outcome in ("waits", "unknown") and not field_errors:
            judged = self._with_forecast(judged, job)
        if judged.outcome == "waits" and not field_errors:
            judged = _in_the_end(judged)
        if not (judged.diagnosis.blockers or judged.victims) and workload.ref in self._updates:
            # Another rollout gives back the spare room that it takes, but a new workload keeps it.
            new = [ref for ref in ahead if ref not in self._updates]
            judged = _during_rollout(judged, self._updates[workload.ref], new)
        judged = with_field_errors(judged, field_errors)
        if job and judged.outcome in ("runs now", "runs by preempting", "unknown"):
            self.started.setdefault(job, judged)
        elif not any(map(is_crowded_out, judged.diagnosis.blockers)):
            self.state.undo(before)
        return judged._replace(ahead=ahead)

    def _in_its_turn(self, alone: Judged, job: WaitingJob) -> Judged:
        judged = self._with_earlier_pods(alone, job)
        if judged.outcome not in ("runs now", "unknown"):
            return judged
        rivals = contention(self.state, job, self._rivals) if judged.outcome == "runs now" else None
        turn = take_turn(self.state, job)
        if turn.blocker:
            checks = [check for check in judged.diagnosis.checks if check.gate != turn.blocker.gate]
            return _read(
                self.case, judged.workload, Diagnosis([turn.blocker, *judged.diagnosis.findings], checks)
            )
        if rivals:
            return judged.in_doubt(f"There is room for it now, but {rivals} may take it first.")
        if judged.outcome == "runs now" and not turn.is_sure_to_start:
            return judged.in_doubt("It fits alone, but may not beside the workloads before it.")
        return judged

    def _with_forecast(self, judged: Judged, job: WaitingJob) -> Judged:
        """Its place among the jobs that wait already, and whom it preempts."""
        if any(map(is_crowded_out, judged.diagnosis.blockers)):
            return self._before_earlier_workloads(judged, job)
        judged = judged._replace(diagnosis=foretold(self.case, judged.diagnosis))
        is_settled = judged.diagnosis.verdict == "clear"
        preemption = sure_preemption(self.case, job) if is_settled else None
        if preemption is None:
            return judged
        if job not in self.started:
            schedule(self.state, replace(job.workload_to_preempt, evictor=self.evictor))
        reason = " ".join(sentences(list(preemption_remarks(self.case, preemption)), self.case.systems))
        return judged._replace(outcome="runs by preempting", reason=reason, victims=preemption.victims)

    def _before_earlier_workloads(self, crowded: Judged, job: WaitingJob) -> Judged:
        """It need not wait for those that it outranks. Whether it preempts them depends on timing."""
        outranked = [other.ref.path for other in self.started if other.priority < job.priority]
        if not outranked or line_of(self.case).of(job).outcome == "waits":
            return crowded
        reason = f"It outranks {listed(outranked)}, and may take their room or preempt them."
        return Judged(crowded.workload, self.case, Diagnosis([], []), "unknown", None, reason).in_doubt(
            reason
        )

    def _with_earlier_pods(self, alone: Judged, job: WaitingJob) -> Judged:
        """Those of earlier workloads may be what its affinity or spread waits for."""
        diagnosis = alone.diagnosis
        if {found.code for found in diagnosis.blockers} != {"pod-topology"} or self.state.is_untouched:
            return alone
        if not is_sure_to_start(self.state, job):
            return alone
        passed = GateCheck("node", "passed", job.ref, "It fits once the workloads before it have started.")
        return _read(self.case, alone.workload, Diagnosis([], [passed, *diagnosis.checks]))

    @cached_property
    def _rivals(self) -> list[WaitingJob]:
        """The jobs that wait in the cluster already, and could start."""
        own = {workload.ref for workload in self.workloads}
        waiting = submitted_jobs(self.case, but=own)
        return [job for job in waiting if job.may_start and not is_held(self.case, job)]

    @cached_property
    def _updates(self) -> dict[Ref, RollingUpdate]:
        """Of the Deployments that run already. Each is judged beside the old pods of all."""
        running = [each.ref for each in self.workloads if self.cluster and _is_rollout(self.cluster, each)]
        if not (self.cluster and running):
            return {}
        in_place = _submitted(self.cluster, _readable_part(self.drafts.case))
        return {update.ref: update for update in rolling_updates(in_place, running, is_applied=True)}


def _in_the_end(judged: Judged) -> Judged:
    """What a workload waits for now may hide something that no waiting lifts."""
    if any(_lasts(judged.case, each) for each in judged.diagnosis.blockers):  # it waits for a new node
        return judged
    found = on_an_idle_cluster(judged.case, judged.workload.ref)
    if found is None or growth_that_may_help(judged.case, found):
        return judged
    is_present = any(
        (each.code, each.numbers) == (found.code, found.numbers) for each in judged.diagnosis.blockers
    )
    reason = found.summary if is_present else f"It would not fit on an idle cluster either. {found.summary}"
    return judged._replace(outcome="can never run", code=found.code, reason=reason)


def _fixes(judged: Judged, finding: Finding) -> Sequence[Fix]:
    fixes = search_fixes(judged.case, finding, judged.ahead)
    return [replace(fix, verified=False) for fix in fixes] if judged.is_flawed else fixes


def _not_modelled(case: Case, obj: Obj) -> Judged:
    """The pods inside it can prove that it never runs, and nothing more."""
    doubt = unexpanded_check(case, obj)
    findings = [word(reason, case.systems) for reason in never_placed(case, obj, inner_pods(obj))]
    diagnosis = Diagnosis(findings, [doubt])
    if diagnosis.blockers:
        first = diagnosis.blockers[0]
        return Judged(obj, case, diagnosis, "can never run", first.code, first.summary)
    return Judged(obj, case, diagnosis, "unknown", None, doubt.reason)


def _is_rollout(cluster: Case, workload: Obj) -> bool:
    return workload.kind == "Deployment" and any(role.pods for role in roles(cluster).get(workload.ref, ()))


def _during_rollout(judged: Judged, update: RollingUpdate, ahead: Sequence[Ref]) -> Judged:
    """All of a Deployment's new pods may fit, and yet not beside the old ones that must still run."""
    stall = update.stall(ahead)
    if stall is None:
        return judged
    diagnosis, told = stall.diagnosis, in_words(stall, update.old)
    if not diagnosis.blockers:
        doubt = diagnosis.unknowns[0].reason if diagnosis.unknowns else told
        return judged.in_doubt(doubt) if judged.outcome == "runs now" else judged
    stalled = _read(stall.case, judged.workload, diagnosis)
    if stall.is_certain and update.old.is_certain:
        return stalled._replace(outcome="waits", reason=f"{told} {stalled.reason}")
    return judged.in_doubt(f"{told} {diagnosis.blockers[0].summary}")


def _read(case: Case, workload: Obj, diagnosis: Diagnosis) -> Judged:
    judged = partial(Judged, workload, case, diagnosis)
    if _names_its_node(case, workload) and {f.code for f in diagnosis.blockers} <= _SCHEDULERS_OWN:
        reason = f"{workload.name} names its node, so no scheduler sees it: the kubelet there decides."
        return Judged(workload, case, Diagnosis([], []), "unknown", None, reason).in_doubt(reason)
    lasting = [(f, growth_that_may_help(case, f)) for f in diagnosis.blockers if _lasts(case, f)]
    if final := next((found for found, growth in lasting if growth is None), None):
        reason = final.summary
        if workload.kind == "DaemonSet" and final.gate == "node":
            reason = f"One of its nodes can never hold its pod. {reason}"
        elif starts_in_part(case, final):
            reason = f"Some of its replicas can run, but never all. {reason}"
        return judged("can never run", final.code, reason)
    if lasting and (growth := lasting[0][1]):
        return _waits_for_a_node(judged("waits", lasting[0][0].code, ""), lasting[0][0], growth)
    held = [*diagnosis.blockers, *(found for found in diagnosis.findings if found.code in _HOLDS)]
    if held:
        return judged("waits", held[0].code, held[0].summary)
    if diagnosis.unknowns:
        return judged("unknown", None, diagnosis.unknowns[0].reason)
    if diagnosis.checks:
        at_nodes = next((check for check in diagnosis.checks if check.gate == "node"), diagnosis.checks[0])
        return judged("runs now", None, at_nodes.reason)
    own = roles(case).get(workload.ref, ())
    if own and not any(role.wanted for role in own):
        return judged("runs now", None, "It wants no pods.")
    reason = f"No pod of {workload.name} would wait for a scheduler."
    return judged("unknown", None, reason).in_doubt(reason)


def _lasts(case: Case, blocker: Finding) -> bool:
    return not is_crowded_out(blocker) and is_permanent(case, blocker)


def _names_its_node(case: Case, workload: Obj) -> bool:
    pods = [role.template.pod for role in roles(case).get(workload.ref, ())] or [workload.body]
    return any(dig(pod, "spec", "nodeName") for pod in pods)


def _waits_for_a_node(judged: Judged, blocker: Finding, growth: Growth) -> Judged:
    hope = f"It runs only if {growth.autoscaler} adds nodes that suit it, which the input cannot confirm."
    told = replace(blocker, details=[hope, *blocker.details], next=[*blocker.next, growth.command])
    findings = [told if found is blocker else found for found in judged.diagnosis.findings]
    diagnosis = Diagnosis(findings, judged.diagnosis.checks)
    return judged._replace(diagnosis=diagnosis, reason=f"{blocker.summary} {hope}")
