"""The part of a diagnosis that concerns the pod, workload or queue that a user names."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gpuscope.core.findings import Finding, GateCheck
from gpuscope.core.log_tables import LOGGED_EVENTS, VERDICTS
from gpuscope.core.objects import Obj
from gpuscope.core.reasons import SEVERITIES, Reason
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.tables import PODS
from gpuscope.core.wording import counted, dump_command
from gpuscope.diagnosis.gates import Diagnosis, diagnose, lost_input
from gpuscope.diagnosis.history.past_waits import past_waits_of
from gpuscope.diagnosis.history.story import stories
from gpuscope.diagnosis.jobs import is_named, refs_of
from gpuscope.diagnosis.names import suggestion
from gpuscope.diagnosis.wording import word
from gpuscope.engine.case import Case
from gpuscope.engine.workloads import kind_of
from gpuscope.kubernetes.history.columns import SECOND, among
from gpuscope.kubernetes.history.demands import ref_of_unit
from gpuscope.kubernetes.history.episodes import waits
from gpuscope.kubernetes.history.event_verdicts import REFUSALS, timeline_of_waits
from gpuscope.kubernetes.history.happenings import timeline
from gpuscope.kubernetes.history.records import said
from gpuscope.kubernetes.history.silent_waits import SHORTEST_SILENT_WAIT
from gpuscope.kubernetes.statements.outcomes import what_happened
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import is_finished

NOTHING_NAMED = "The input has nothing named"
_STOPS = ("preempted", "evicted", "failed")


def diagnose_named(case: Case, name: str) -> Diagnosis:
    """What concerns a pod, a workload with all that it owns, or a queue."""
    present = _present(case, name) or _still_waiting(case, name)
    told = list(stories(case, name)) if _has_a_past(case, name, present) else []
    if present is None and not told:
        return _not_found(diagnose(case), name)
    present = present or Diagnosis([], [])
    if told and not present.checks and all(finding.severity == "info" for finding in present.findings):
        reason = f"The input shows what happened to {name}, and not its present state."
        present = replace(present, checks=[GateCheck("admission", "unknown", None, reason)], absence=reason)
    findings = list(present.findings)
    for story in told:
        _add_story(findings, word(story, case.systems))
        findings += [word(wait, case.systems) for wait in past_waits_of(case, story)]
    return replace(present, findings=findings) if told else present


def _add_story(findings: list[Finding], story: Finding) -> None:
    """It goes with the finding that says that the job was stopped, or else first among the context."""
    for at, finding in enumerate(findings):
        is_same_job = finding.subject.name == story.subject.name or finding.subject in story.focus.related
        if finding.code in _STOPS and is_same_job:
            lines = (
                [story.summary, finding.summary]
                if finding.severity == "info"
                else [finding.summary, story.summary]
            )
            details = list(dict.fromkeys([lines[1], *finding.details, *story.details]))
            findings[at] = replace(finding, summary=lines[0], details=details)
            return
    findings.insert(sum(finding.severity != "info" for finding in findings), story)


def _has_a_past(case: Case, name: str, present: Diagnosis | None) -> bool:
    """A job that simply waits or simply runs has no story."""
    if present is None or any(finding.code in _STOPS for finding in present.findings):
        return True
    if len(case.testimony(VERDICTS)) or len(case.testimony(LOGGED_EVENTS)):
        return True
    if present.blockers:
        return False
    bare = name.rpartition("/")[2]
    pods = case.table(PODS)
    own = pods[(pods["pod"] == bare) | (pods["workload"] == bare)]
    if own["phase"].isin(["Succeeded", "Failed"]).all():
        return True
    if ((own["started"] - own["created"]).dt.total_seconds() * SECOND >= SHORTEST_SILENT_WAIT).any():
        return True
    told = said(case)
    told = told[told["object"].str.startswith(bare) | told["object"].isin(own["pod"])]
    if (told["object"].isin([bare, *own["pod"]]) & among(told["reason"], *REFUSALS)).any():
        return True
    # A pod that was stopped is gone, and only its name ties it to the job.
    words = told[["kind", "type", "reason", "message"]].drop_duplicates().to_numpy().tolist()
    return any(what_happened(*each) in _STOPS for each in words)


def _present(case: Case, name: str) -> Diagnosis | None:
    whole = diagnose(case)
    if refs := whole.index.refs_named(name):
        return _of_objects(case, name, refs)
    if running := running_check(case, name):
        return Diagnosis([], [running, *lost_input(case)])
    if in_queue := [finding for finding in whole.findings if finding.focus.queue == name]:
        return Diagnosis(in_queue, [])
    named = [obj for obj in case.objects if is_named(obj.ref, name)]
    if turned_off := [reason for obj in named for reason in _turned_off(case, obj)]:
        return Diagnosis([word(reason, case.systems) for reason in turned_off], [])
    if named:
        return Diagnosis([], [GateCheck("admission", "unknown", None, f"No pod of {name} is seen to wait.")])
    return None


def _still_waiting(case: Case, name: str) -> Diagnosis | None:
    """A log may show a job's wait without a refusal, or under the name of the job's group."""
    found, bare = waits(case), name.rpartition("/")[2]
    if found.empty:
        return None
    own = found[found["ongoing"] & found["unit"].str.contains(bare, regex=False)]
    for kind, unit, system, seconds in own[["kind", "unit", "system", "seconds"]].to_numpy().tolist():
        ref = ref_of_unit(kind, unit)
        job = (timeline_of_waits(case) or timeline(case)).names.top(ref)
        if not (is_named(ref, name) or is_named(job, name)):
            continue
        if refs := diagnose(case).index.refs_named(unit):
            return _of_objects(case, name, refs)
        lasted = f", after {seconds:.0f} s" if seconds > 0 else ""
        reason = f"{system} shows {name} still waiting at the end of the input{lasted}, and gives no reason."
        return Diagnosis([], [GateCheck("admission", "unknown", ref, reason, next=[dump_command()])])
    return None


def _turned_off(case: Case, obj: Obj) -> Iterator[Reason]:
    """Clusters are full of these by intent, so only one that is asked about is a finding."""
    if obj.proposal or kind_of(case, obj) is None or is_finished(obj):
        return
    fields = {"kind": obj.kind, "name": obj.name}
    if obj.get("spec", "suspend") is True:
        evidence = [obj.evidence("spec", "suspend")]
        yield Reason("suspended", "workload-suspended", obj.ref, fields=fields, evidence=evidence)
    elif obj.get("spec", "replicas") == 0:
        evidence = [obj.evidence("spec", "replicas")]
        yield Reason("suspended", "no-replicas", obj.ref, fields=fields, evidence=evidence)


def _of_objects(case: Case, name: str, refs: set[Ref]) -> Diagnosis:
    whole = diagnose(case)
    jobs = frozenset(owners(case).top(ref) for ref in refs)
    causes = _causes_in_other_systems(whole, refs)
    own = whole.of_job(refs | causes)
    checks = own.checks
    # A daemon's pod on a dead node leaves the cluster clear, but it does not run.
    is_stuck = any(f.code in ("cannot-start", "failed") and f.severity != "info" for f in own.findings)
    is_judged = is_stuck or own.blockers or whole.about(refs).checks
    if not is_judged and (running := running_check(case, name)):
        checks = [running, *checks]
    return Diagnosis(_own_first(own.findings, refs | jobs | causes), checks, jobs)


def _own_first(findings: Sequence[Finding], subjects: Collection[Ref]) -> list[Finding]:
    """Of equally grave findings, those on the job come before those on a node or queue that it shares."""

    def order(finding: Finding) -> tuple[int, bool]:
        is_own = any(finding.subject.matches(subject) for subject in subjects)
        return SEVERITIES.index(finding.severity), not is_own

    return sorted(findings, key=order)


def _causes_in_other_systems(whole: Diagnosis, refs: Collection[Ref]) -> set[Ref]:
    """Follow the chain from a waiting Ray actor to the RayCluster whose worker pod was refused."""
    return {
        other.subject
        for finding in whole.about(refs).findings
        if finding.subject in refs
        for other in whole.about(finding.focus.related).blockers
        if other.focus.system != finding.focus.system and other.subject != finding.subject
    }


def running_check(case: Case, name: str) -> GateCheck | None:
    """A passed node gate, if the pod of that name, or every pod of that workload, has been placed."""
    pods = case.table(PODS)
    *qualifiers, bare = name.split("/")
    own = pods[(pods["pod"] == bare) | (pods["workload"] == bare)]
    if qualifiers and (pods["namespace"] == qualifiers[-1]).any():
        own = own[own["namespace"] == qualifiers[-1]]
    elif qualifiers and not any(is_named(obj.ref, name) for obj in case.objects):
        return None
    is_placed = (own["node"].notna() & own["phase"].notna()) | own["phase"].isin(["Running", "Succeeded"])
    if own.empty or not is_placed.all():
        return None
    reason = f"{name} has {counted(len(own), 'pod')}, and none waits for a node."
    return GateCheck("node", "passed", None, reason)


def _not_found(whole: Diagnosis, name: str) -> Diagnosis:
    """A pasted event often names no object, and is then most likely about the one that the user asks for."""
    nameless = [finding for finding in whole.findings if not finding.subject.name]
    reason = f"{NOTHING_NAMED} {name}."
    if nameless:
        reason += " These findings come from messages that do not say what they are about."
    else:
        reason += suggestion(name, (ref.name for finding in whole.findings for ref in refs_of(finding)))
    doubt = GateCheck("admission", "unknown", None, reason)
    return Diagnosis(nameless, [doubt], absence=None if nameless else reason)
