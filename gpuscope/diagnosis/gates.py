"""Walk the gates: run every system's rules, and say what they add up to for a job or for all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple, TypeVar

import msgspec

from gpuscope.core.codes import GATES, Gate
from gpuscope.core.collector import collector_paused
from gpuscope.core.findings import Accounts, Conclusion, Finding, GateCheck, Verdict
from gpuscope.core.reasons import Reason
from gpuscope.core.refs import Ref
from gpuscope.core.wording import dump_command
from gpuscope.diagnosis.complaints import unexplained_complaints, with_causes_behind
from gpuscope.diagnosis.history.past_waits import past_waits
from gpuscope.diagnosis.jobs import ByJob
from gpuscope.diagnosis.leads import with_leads
from gpuscope.diagnosis.measured import with_measurements
from gpuscope.diagnosis.progress import held_in_queues, progress
from gpuscope.diagnosis.quota_gate import quota_gate
from gpuscope.diagnosis.ranking import rank
from gpuscope.diagnosis.reconcile import reconcile
from gpuscope.diagnosis.reported import reported_reasons, with_reported_anywhere
from gpuscope.diagnosis.unlisted_workloads import unlisted_workloads
from gpuscope.diagnosis.unread import unread_checks
from gpuscope.diagnosis.wording import word
from gpuscope.engine.case import Case, derived
from gpuscope.kubernetes.waiting import waiting

T = TypeVar("T")
_LOSSES_NAMED = 3


class GateState(NamedTuple):
    gate: Gate
    state: Literal["passed", "blocked", "unknown"]
    reason: str


class Diagnosis(msgspec.Struct, frozen=True, dict=True):
    """Ranked findings, and the checks on the gates that did not block."""

    findings: Sequence[Finding]
    checks: Sequence[GateCheck]
    #: The jobs that were asked about by name.
    jobs: frozenset[Ref] = frozenset()
    #: Set where the input does not show the present state of what was asked about.
    absence: str | None = None

    @cached_property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "blocker"]

    @cached_property
    def unknowns(self) -> list[GateCheck]:
        return [check for check in self.checks if check.state == "unknown"]

    @property
    def verdict(self) -> Verdict:
        if self.blockers:
            return "blocked"
        return "clear" if self.checks and not self.unknowns else "undetermined"

    @cached_property
    def index(self) -> ByJob[Finding | GateCheck]:
        return ByJob([*self.findings, *self.checks])

    def about(self, refs: Iterable[Ref]) -> Diagnosis:
        return _split(self.index.about(refs))

    def of_job(self, refs: Iterable[Ref]) -> Diagnosis:
        """What concerns these objects, with the doubts that concern everything."""
        part = self.about(refs)
        general = [check for check in self.unknowns if check.subject is None and not check.related]
        return Diagnosis(part.findings, [*part.checks, *general])

    def gate_states(self) -> list[GateState]:
        return [self._gate_state(gate) for gate in GATES]

    def _gate_state(self, gate: Gate) -> GateState:
        if blocker := next((finding for finding in self.blockers if finding.gate == gate), None):
            return GateState(gate, "blocked", blocker.summary)
        if check := next((check for check in (*self.unknowns, *self.checks) if check.gate == gate), None):
            return GateState(gate, check.state, check.reason)
        # Rules are silent on a gate that is not in the way. That shows once the job is judged beyond it.
        judged = {item.gate for item in self.blockers if item.basis == "computed" or gate == "admission"}
        position = max(GATES.index(gate), GATES.index("queue"))
        if judged.intersection(GATES[position + 1 :]) or self.verdict == "clear":
            return GateState(gate, "passed", "Nothing in the input puts this gate in the job's way.")
        return GateState(gate, "unknown", "The input says nothing about this gate.")


def _split(conclusions: Sequence[Finding | GateCheck]) -> Diagnosis:
    return Diagnosis(
        [item for item in conclusions if isinstance(item, Finding)],
        [item for item in conclusions if isinstance(item, GateCheck)],
    )


def report_fault(case: Case, what: str, error: Exception) -> str:
    """Turn a defect in one rule into a note, so that the other systems still answer."""
    if os.environ.get("GPUSCOPE_DEBUG"):
        raise error
    text = f"{what} failed on this input ({type(error).__name__}), so the answer may be incomplete."
    case.note(f"{text} This is a defect in gpuscope; set GPUSCOPE_DEBUG=1 for the traceback.")
    return text


@derived(per_job=True)
@collector_paused()
def diagnose(case: Case) -> Diagnosis:
    results: list[Conclusion | Accounts] = []
    for system in case.systems:
        reports = system.reports or partial(reported_reasons, system)
        for rule in (reports, *system.rules):
            results += _guarded(case, f"A {system.name} rule", partial(rule, case))
    accounts = [item for item in results if isinstance(item, Accounts)]
    found = [item for item in results if not isinstance(item, Accounts)]
    found = _guarded(case, "The rule for plain messages", partial(with_reported_anywhere, case, found))
    found += _guarded(case, "The quota gate", partial(quota_gate, case))
    found += _guarded(case, "The rule for what is unread", partial(unread_checks, case, found))
    found += _guarded(case, "The rule for unlisted workloads", partial(unlisted_workloads, case))
    found = _guarded(case, "Reconciling", partial(reconcile, found, accounts))
    found += _guarded(case, "The rule for complaints", partial(unexplained_complaints, case, found))
    found = _guarded(case, "The rule for causes behind", partial(with_causes_behind, case, found))
    found += _guarded(case, "The rule for queues' tables", partial(held_in_queues, case, found))
    found += _guarded(case, "The rule for progress", partial(progress, case, found))
    found = _guarded(case, "The rule for leads", partial(with_leads, case, found))
    found = _in_namespace(case, found)

    checks = [item for item in found if isinstance(item, GateCheck)]
    if not checks and case.facts.covers("Pod") and case.facts.covers("Node") and not waiting(case):
        checks.append(GateCheck("node", "passed", None, "No pod waits for a node."))
    checks += _doubts_of_warnings(case, found)
    reasons = [
        *with_measurements(case, rank(item for item in found if isinstance(item, Reason))),
        *past_waits(case),
    ]
    worded = _guarded(case, "Wording", lambda: [word(reason, case.systems) for reason in reasons])
    return _split([*worded, *checks, *lost_input(case)])


def _doubts_of_warnings(case: Case, found: Sequence[Conclusion]) -> list[GateCheck]:
    """A paste that reports a fault is not clear because the few pods in it run."""
    is_open = any(item.state == "unknown" for item in found if isinstance(item, GateCheck))
    reasons = [item for item in found if isinstance(item, Reason) and item.severity != "info"]
    is_passed = any(isinstance(item, GateCheck) for item in found)
    if is_open or not is_passed or case.facts.hypothetical or case.facts.covers("Pod"):
        return []
    if any(reason.severity == "blocker" for reason in reasons):
        return []
    text = "Whether a job that is not in the input is held up by what the warning reports."
    reported = [reason for reason in reasons if reason.basis != "computed"]
    return [GateCheck(each.gate, "unknown", None, text, next=[dump_command()]) for each in reported[:1]]


def _guarded(case: Case, name: str, rule: Callable[[], Iterable[T]]) -> list[T | GateCheck]:
    try:
        return list(rule())
    except Exception as error:
        return [GateCheck("admission", "unknown", None, report_fault(case, name, error))]


def lost_input(case: Case) -> list[GateCheck]:
    """The part of the input that could not be read may be the one that shows a blocker."""
    lost = [str(note) for note in case.facts.notes if note.lost]
    if len(lost) > _LOSSES_NAMED:
        lost[_LOSSES_NAMED:] = [f"The notes name {len(lost) - _LOSSES_NAMED} more such parts."]
    reason = f"Part of the input could not be read. {' '.join(lost)}"
    return [GateCheck("admission", "unknown", None, reason)] if lost else []


def _in_namespace(case: Case, conclusions: list[Conclusion]) -> list[Conclusion]:
    namespace = case.facts.namespace
    kept = [item for item in conclusions if not item.subject or item.subject.namespace in (None, namespace)]
    if namespace is None or len(kept) == len(conclusions):
        return conclusions
    any_is_in_namespace = any(item.subject and item.subject.namespace for item in kept)
    if case.facts.covers("Pod", namespace) and not any_is_in_namespace:
        kept.append(GateCheck("node", "passed", None, f"No pod waits in namespace {namespace}."))
    return kept


def diagnose_job(case: Case, refs: Iterable[Ref]) -> Diagnosis:
    return diagnose(case).of_job(refs)
