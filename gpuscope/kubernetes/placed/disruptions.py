"""Jobs that were evicted or preempted. That blocks them until they run again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuscope.core.findings import GateCheck
from gpuscope.core.reasons import Reason, Remark, Severity
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, derived, original
from gpuscope.inputs.logs.clock import to_micros
from gpuscope.kubernetes.events import events
from gpuscope.kubernetes.history.event_verdicts import timeline_of_waits
from gpuscope.kubernetes.history.pod_times import ended_at
from gpuscope.kubernetes.history.verdict_rows import LATE_NEWS
from gpuscope.kubernetes.jobs import job_focus, pod_sets_of, subject_of
from gpuscope.kubernetes.placed.jobs import (
    and_others,
    describe_command,
    doubt,
    focus_on,
    runs,
    untouched,
    who,
)
from gpuscope.kubernetes.statements.complaints import disruption, disruption_in
from gpuscope.kubernetes.statements.record import Statement

_MOST_QUOTED = 4


def disrupted_jobs(case: Case) -> Iterator[Reason | GateCheck]:
    first = original(case)
    for reason in _disruptions(first):
        if case is first:
            yield reason
            if reason.severity == "warning":
                yield doubt(reason)
        # After a what-if, the model alone judges a job that waits to run again.
        elif untouched(case, reason) and not pod_sets_of(first, reason.subject):
            yield reason


@derived()
def _disruptions(case: Case) -> list[Reason]:
    by_job: dict[Ref, list[Statement]] = {}
    for event in events(case):
        if disruption(event) and not _is_of_remains(case, event):
            job = subject_of(case, event.about) if event.about.name else event.about
            by_job.setdefault(job, []).append(event)
    return [_reason(case, job, list(filter(_is_first_hand, said)) or said) for job, said in by_job.items()]


def _is_of_remains(case: Case, event: Statement) -> bool:
    """Whether it evicts a pod that had long ended, as the loss of its node does."""
    pod = case.objects.get(event.about) if event.about.kind == "Pod" else None
    ended = pod and ended_at(pod)
    return bool(ended and event.time and to_micros(event.time) > ended + LATE_NEWS)


def _is_first_hand(event: Statement) -> bool:
    return disruption_in(event.type, event.reason, event.message) is not None


def _severity(case: Case, job: Ref, said: Sequence[Statement]) -> Severity:
    state = runs(case, job)
    if state or not any(_is_unresolved(case, event) for event in said):
        return "info"
    # The pod has gone, and the input cannot tell whether its job was deleted or runs under another name.
    has_gone = state is None and not case.objects.get(job) and case.facts.covers("Pod", job.namespace)
    return "warning" if has_gone else "blocker"


def _is_unresolved(case: Case, event: Statement) -> bool:
    # A StatefulSet's new pod has the name of its old one, whose events are then no longer current.
    pod = case.objects.get(event.about) if event.about.kind == "Pod" else None
    return event.current or (pod is not None and pod.get("status", "phase") == "Pending")


def _reason(case: Case, job: Ref, said: Sequence[Statement]) -> Reason:
    severity = _severity(case, job, said)
    unresolved = [event for event in said if _is_unresolved(case, event)] or said
    # One preemption is reported in several ways, and some of them call it an eviction.
    about_last = [event for event in unresolved if event.about == unresolved[-1].about]
    last = max(
        reversed(about_last), key=lambda event: (disruption(event) == "preempted", bool(event.message))
    )
    code = disruption(last) or "evicted"
    pods = list(dict.fromkeys(event.about for event in reversed(unresolved) if event.about.kind == "Pod"))
    focus = focus_on(case, [last.about, *(event.about for event in said)])
    waiting = job_focus(case, job, "kube", focus.related)
    focus = replace(focus, related=waiting.related, gpus=waiting.gpus)
    by = _preemptors(case).get((job.namespace or "", job.name)) if code == "preempted" else None
    # Kueue's words name the preemptor only by its uid, and its Workload by a made-up name.
    stopped = job if by and last.about.kind == "Workload" else last.about
    return Reason(
        code,
        "stopped-by" if by else "stopped",
        job,
        fields={"who": who(stopped), "by": by, "others": and_others(len(pods))},
        remarks=[_what_follows(case, job, severity)],
        basis="reported",
        severity=severity,
        said=last.message or last.reason,
        evidence=[event.evidence for event in (last, *unresolved[-_MOST_QUOTED:])],
        next=[] if severity == "info" else describe_command(last.about),
        affected=max(len(pods), 1),
        focus=replace(focus, gate="queue") if _is_by_a_queue(case, last) else focus,
    )


@derived()
def _preemptors(case: Case) -> dict[tuple[str, str], str]:
    """By namespace and name, who last preempted a job. Empty where the input does not tell."""
    past = timeline_of_waits(case)
    if past is None:
        return {}
    found = past.happenings
    found = found[found["what"] == "preempted"].sort_values("at")
    return {(space, job): by for space, job, by in found[["namespace", "job", "by"]].to_numpy().tolist()}


def _is_by_a_queue(case: Case, event: Statement) -> bool:
    """A system that holds whole jobs until it admits them also stops them by taking their quota back."""
    worded_by = {match.entry.system for match in event.matches if match.entry.about == "Workload"}
    reporters = (own for own in case.systems if event.reporter.startswith(own.name) or own.name in worded_by)
    holds_jobs = any(vocabulary.holding_label for system in reporters for vocabulary in system.vocabularies)
    return holds_jobs or event.about.kind == "Workload"


def _what_follows(case: Case, job: Ref, severity: Severity) -> Remark:
    if severity == "info":
        return Remark("placed.started-again")
    if pod_sets_of(case, job):
        return Remark("placed.waits-again")
    pod = case.objects.get(job) if job.kind == "Pod" else None
    return Remark("placed.no-controller" if pod and not pod.partial else "placed.not-seen-again")
