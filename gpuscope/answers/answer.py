"""A diagnosis as people and programs receive it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import overload

import pandas as pd

from gpuscope.answers.overview import Overview
from gpuscope.changes.search import search_fixes
from gpuscope.core.collector import collector_paused
from gpuscope.core.findings import Finding, FindingView, Verdict
from gpuscope.core.fixes import Fix
from gpuscope.core.objects import Json
from gpuscope.core.records import replace
from gpuscope.core.tables import AMOUNT, COUNT, TEXT, schema
from gpuscope.core.wording import counted, dump_command
from gpuscope.diagnosis.gates import Diagnosis
from gpuscope.diagnosis.triage import stuck_jobs
from gpuscope.engine.case import Case
from gpuscope.kubernetes.waiting import waiting

#: Trying fixes runs the model many times, so output that holds every finding does it for the first few.
FINDINGS_WITH_FIXES = 20
_NUMBERS = ("requested", "limit", "used", "free", "largest_free")
# fmt: off
_FINDINGS = schema("findings", code=TEXT, gate=TEXT, severity=TEXT, basis=TEXT, kind=TEXT, namespace=TEXT,
                   name=TEXT, affected=COUNT, resource=TEXT, **dict.fromkeys(_NUMBERS, AMOUNT), summary=TEXT)
# fmt: on


class Answer(Sequence[Finding]):
    _view = FindingView()

    def __init__(self, case: Case, diagnosis: Diagnosis) -> None:
        self._case = case
        self._diagnosis = diagnosis
        self._findings = [
            replace(finding, _search=partial(self._search_fixes, finding), _view=self._view)
            for finding in diagnosis.findings
        ]

    def _search_fixes(self, finding: Finding) -> Sequence[Fix]:
        return search_fixes(self._case, finding)

    @overload
    def __getitem__(self, index: int) -> Finding: ...
    @overload
    def __getitem__(self, index: slice) -> list[Finding]: ...
    def __getitem__(self, index: int | slice) -> Finding | list[Finding]:
        return self._findings[index]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    def __eq__(self, other: object) -> bool:
        return self._findings == list(other) if isinstance(other, Answer | list) else NotImplemented

    @property
    def verdict(self) -> Verdict:
        """`blocked`, `clear` or `undetermined`. No blocker does not mean healthy."""
        return self._diagnosis.verdict

    @property
    def summary(self) -> str:
        """The verdict in one sentence."""
        diagnosis = self._diagnosis
        if diagnosis.verdict == "blocked":
            jobs = len(stuck_jobs(diagnosis.blockers))
            if diagnosis.jobs:
                jobs = min(jobs, len(diagnosis.jobs))
            causes = len({finding.code for finding in diagnosis.blockers})
            return f"{counted(jobs, 'job is', 'jobs are')} held back, by {counted(causes, 'cause')}."
        if diagnosis.verdict == "undetermined":
            return diagnosis.absence or "The input shows no blocker, but it is not enough to rule one out."
        passing = {pods.subject for pods in waiting(self._case)} & {
            check.subject for check in diagnosis.checks
        }
        if len(passing) > 1:
            return f"The {len(passing)} waiting jobs could all run at once."
        reasons = {check.reason for check in diagnosis.checks}
        return reasons.pop() if len(reasons) == 1 else "Nothing in the input is held back."

    @property
    def unknown(self) -> list[str]:
        """What the input could not settle."""
        return list(dict.fromkeys(check.reason for check in self._diagnosis.unknowns))

    @property
    def next(self) -> list[str]:
        """Commands whose output would settle what is `unknown`."""
        commands = [command for check in self._diagnosis.unknowns for command in check.next]
        if not commands and self.verdict == "undetermined" and not any(finding.next for finding in self):
            commands = [dump_command()]
        return list(dict.fromkeys(commands))

    @property
    def notes(self) -> list[str]:
        """What was skipped, repaired, assumed or forbidden, with file and line."""
        return self._case.all_notes()

    def overview(self) -> Overview:
        """For the views. Internal."""
        is_named = bool(self._diagnosis.jobs or self._diagnosis.absence)
        return Overview(self._case, self._findings, is_named=is_named)

    def to_frame(self) -> pd.DataFrame:
        """A row for each finding, with its first resource and its first piece of evidence."""
        return _FINDINGS.from_rows(map(_row, self))

    @collector_paused()
    def to_dict(self) -> Json:
        """What `gpuscope explain --format json` prints."""
        searched, rest = self[:FINDINGS_WITH_FIXES], self._diagnosis.findings[FINDINGS_WITH_FIXES:]
        findings = [finding.to_dict() for finding in (*searched, *rest)]
        notes = self.notes
        if any(finding.severity != "info" for finding in rest):
            notes.append(
                f"Fixes were tried for the first {len(searched)} findings. Name a job to get its own."
            )
        return {
            "verdict": self.verdict,
            "summary": self.summary,
            "findings": findings,
            "unknown": self.unknown,
            "next": self.next,
            "notes": notes,
        }


def _row(finding: Finding) -> Json:
    row: Json = {name: getattr(finding, name) for name in ("code", "gate", "severity", "basis", "affected")}
    row |= finding.subject._asdict() | {name: finding.numbers.get(name) for name in _NUMBERS}
    row |= {"resource": next(iter(finding.resources), None), "summary": finding.summary}
    if finding.evidence:
        row |= {"source": finding.evidence[0].source, "line": finding.evidence[0].line}
    return row
