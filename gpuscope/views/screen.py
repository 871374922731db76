"""The first screen of an answer, as parts that a terminal and Markdown each lay out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Literal, NamedTuple

from gpuscope.answers.answer import Answer
from gpuscope.answers.overview import JobLine
from gpuscope.core.findings import Finding
from gpuscope.core.fixes import Fix
from gpuscope.core.wording import counted, excerpt, listed
from gpuscope.views import labels, screen_tables
from gpuscope.views.safety import printable_lines, wrapped

Style = Literal["headline", "table", "text", "bullet", "fix", "command", "diff", "aside", "gap"]

_LINES = 30
_MOST_DETAILS, _MOST_OTHERS, _MOST_DOUBTS, _MOST_NOTES = 4, 2, 2, 2
_MOST_COMMANDS, _LONGEST_COMMAND = 3, 12
#: A job's cause and fix take about this many lines.
_ROOM_FOR_A_JOB = 9
_FEW_JOBS = 3
_ALL = "--all"


class ScreenPart(NamedTuple):
    style: Style
    text: str = ""

    def lines(self, width: int) -> list[str]:
        """In a terminal. A command is never wrapped, so that it can be copied."""
        if self.style in ("table", "gap"):
            return printable_lines(self.text)
        if self.style in ("command", "diff"):
            return [f"  {line}" for line in printable_lines(self.text)]
        return wrapped(self.text, width, bullet="- " if self.style == "bullet" else "")


_GAP = ScreenPart("gap")


def first_screen(answer: Answer, width: int) -> list[ScreenPart]:
    overview = answer.overview()
    jobs = overview.jobs
    blocked = [job for job in jobs if job.is_blocked]
    # Without a blocker, the warnings are what there is to see.
    stuck = blocked or jobs
    if len(stuck) > 1 and not overview.is_named:
        return _many_jobs(answer, stuck, width)
    return _one_job(answer, stuck[0] if stuck else None)


def _one_job(answer: Answer, job: JobLine | None) -> list[ScreenPart]:
    parts = [_headline(answer, labels.job_headline(job) if job and job.is_blocked else answer.summary)]
    shown = [finding for finding in answer if finding.severity != "info"][: 1 + _MOST_OTHERS]
    if len(shown) > 2 and shown[1].severity == "warning":
        shown.pop()
    if shown:
        parts += _cause_and_fix(shown[0], others=shown[1:])
    else:
        # All that is known is context, such as the story of a job that ran.
        shown = answer[:_MOST_DETAILS]
        parts += [ScreenPart("text", finding.summary) for finding in shown]
    overview = answer.overview()
    if not (overview.is_named or (job and job.is_blocked)):
        parts += _cluster(answer)
    else:
        about = {finding.subject.name for finding in shown if finding.subject.kind == "Node"}
        xids = {node: own for node, own in overview.xids.items() if node in about or not overview.is_named}
        parts += [ScreenPart("table", screen_tables.node_lines(xids))] if xids else []
    return [*parts, *_doubts(answer, parts), *_footer(answer, len(shown))]


def _many_jobs(answer: Answer, jobs: Sequence[JobLine], width: int) -> list[ScreenPart]:
    headline = labels.jobs_headline(jobs) if jobs[0].is_blocked else answer.summary
    parts = [_headline(answer, headline), *_cluster(answer)]
    ending = [*_doubts(answer), *_footer(answer, len(jobs), can_name=True)]
    room = _LINES - _height([*parts, _GAP, *ending], width)
    parts += [_GAP, ScreenPart("table", screen_tables.jobs_table(jobs, width, room))]
    examples = _examples(jobs)
    for job in examples:
        room = _LINES - _height([*parts, *ending], width)
        if room < _ROOM_FOR_A_JOB:
            return [*parts, *ending]
        title = ScreenPart("fix", labels.subject_label(job.subject))
        more = [_GAP, title, *_cause_and_fix(job.first, briefly=True)]
        if _height(more, width) > room:
            return [*parts, *ending]
        parts += more
    return [*parts, *_doubts(answer), *_footer(answer, len(jobs), can_name=len(examples) < len(jobs))]


def _examples(jobs: Sequence[JobLine]) -> Sequence[JobLine]:
    """Those whose cause and fix are written out: all of a few, and of more, the first with each cause."""
    if len(jobs) <= _FEW_JOBS:
        return jobs
    firsts: dict[str, JobLine] = {}
    for job in jobs:
        firsts.setdefault(job.first.code, job)
    return list(firsts.values())


def _headline(answer: Answer, text: str) -> ScreenPart:
    return ScreenPart("headline", f"{answer.verdict.upper()}: {text}")


def _cluster(answer: Answer) -> list[ScreenPart]:
    overview = answer.overview()
    tables = (screen_tables.pools_table(overview.pools), screen_tables.node_lines(overview.broken_nodes))
    text = "\n".join(filter(None, tables))
    return [_GAP, ScreenPart("table", text)] if text else []


def _cause_and_fix(
    finding: Finding, *, others: Sequence[Finding] = (), briefly: bool = False
) -> Iterator[ScreenPart]:
    yield ScreenPart("text", finding.summary)
    if not briefly:
        # Details start with the arithmetic, and end with who holds what and whether waiting helps.
        details = [*finding.details[:1], *finding.details[1:][-(_MOST_DETAILS - 1) :]]
        yield from (ScreenPart("bullet", detail) for detail in details)
        places = (
            labels.place_label(each._replace(source=PurePath(each.source).name))
            for each in finding.evidence[:1]
        )
        yield ScreenPart("aside", f"({', '.join([finding.code, labels.basis_label(finding), *places])})")
    for other in others:
        if other.summary in finding.summary:  # one sentence can serve two codes
            continue
        title = "Also" if other.severity == "blocker" else "Warning"
        if _is_another_job(other, finding):
            title += f", for {labels.subject_label(other.subject)}"
        yield ScreenPart("text", f"{title}: {other.summary}")
    if finding.fixes:
        yield from _fix(finding.fixes[0])
    # Where an autoscaler should add the node, its refusal is often the one to mend.
    refusal = next((each for each in others if (each.gate, each.severity) == ("scale-up", "blocker")), None)
    if refusal and finding.gate != "scale-up" and refusal.fixes and refusal.fixes[0] not in finding.fixes[:1]:
        yield from _fix(refusal.fixes[0], "For a new node")
    if finding.next:
        yield ScreenPart("fix", "To be sure, run:")
        yield ScreenPart("command", "\n".join(finding.next[:_MOST_COMMANDS]))


def _is_another_job(other: Finding, first: Finding) -> bool:
    if not (other.subject.namespace and first.subject.namespace):
        return False
    return {other.subject, *other.focus.related}.isdisjoint({first.subject, *first.focus.related})


def _fix(fix: Fix, title: str = "Fix") -> Iterator[ScreenPart]:
    yield ScreenPart("fix", f"{title}: {fix.summary} [{labels.fix_label(fix)}]")
    block = fix.diff or fix.command or ""
    lines = len(block.splitlines())
    # Half a command could do harm, so a long one is left out whole.
    if lines > _LONGEST_COMMAND:
        yield ScreenPart(
            "aside", f"({_ALL} prints its {'diff' if fix.diff else 'command'}, of {lines} lines)"
        )
    elif block:
        yield ScreenPart("diff" if fix.diff else "command", block)


def _doubts(answer: Answer, above: Sequence[ScreenPart] = ()) -> Iterator[ScreenPart]:
    if answer.verdict != "blocked":
        doubts = [text for text in answer.unknown[:_MOST_DOUBTS] if text != answer.summary]
        yield from (ScreenPart("text", f"Not known: {text}") for text in doubts)
        given = {line for part in above if part.style == "command" for line in part.text.splitlines()}
        if commands := [command for command in answer.next if command not in given]:
            yield ScreenPart("fix", "To settle it, run:")
            yield ScreenPart("command", "\n".join(commands[:_MOST_COMMANDS]))
    yield from (ScreenPart("aside", f"Input: {excerpt(note)}.") for note in _notes(answer))


def _notes(answer: Answer) -> list[str]:
    """Once the answer is known, only the faults of the input are worth a line, and not what was assumed."""
    notes = answer.notes if answer.verdict == "undetermined" else answer.overview().faults
    return notes[:_MOST_NOTES]


def _footer(answer: Answer, shown: int, *, can_name: bool = False) -> list[ScreenPart]:
    """Say what is left out, so that a short screen never passes for the whole answer."""
    doubts = 0 if answer.verdict == "blocked" else len(answer.unknown) - _MOST_DOUBTS
    counts = {
        "more finding": len(answer) - shown,
        "more doubt": doubts,
        "note": len(answer.notes) - len(_notes(answer)),
    }
    rest = [counted(count, noun) for noun, count in counts.items() if count > 0]
    if len(answer):
        rest.append("the evidence")
    sentences = ["Name a job for its fix."] if can_name else []
    if rest:
        sentences.append(f"{_ALL} prints {listed(rest)}.")
    return [_GAP, ScreenPart("aside", " ".join(sentences))] if sentences else []


def _height(parts: Sequence[ScreenPart], width: int) -> int:
    return sum(len(part.lines(width)) for part in parts)
