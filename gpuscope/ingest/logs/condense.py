"""Read all the logs of one load, and join their files into each program's history."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import PurePath

from gpuscope.core.records import replace
from gpuscope.core.wording import listed
from gpuscope.engine.intake import Intake
from gpuscope.ingest.logs.accounts import note_assumptions, record_breaks, record_file
from gpuscope.ingest.logs.engines import scan_here, scan_on_ray
from gpuscope.ingest.logs.ledger import LogLedger
from gpuscope.ingest.logs.matching import log_formats
from gpuscope.ingest.logs.plan import ScanTask, in_time_order, make_plan
from gpuscope.ingest.logs.scan import Scan, largest_overlap
from gpuscope.ingest.logs.unparsed_lines import MOST_COMPLAINTS, SMALL_LOG_LINES, as_document
from gpuscope.inputs.documents import Document, LogDocument
from gpuscope.inputs.logs.clock import NO_TIME, SECOND, to_datetime
from gpuscope.inputs.logs.options import LogOptions

#: Threads write their lines slightly out of order, so a file may end this long after the next one starts.
_DISORDER = SECOND // 10
#: Fewer records than this are an excerpt, whose last line says nothing about the others.
_EXCERPT = 50
#: A scheduler that logs every cycle has dropped a complaint that it does not repeat within this time.
_FEW_CYCLES = 10 * SECOND
#: The same for a controller: its longest back-off.
_RETRY = 1800 * SECOND
_PARTLY_SEARCHED = f"It makes over {MOST_COMPLAINTS:,} different complaints. Only the latest were read."


def _scan_all(tasks: Sequence[ScanTask], options: LogOptions) -> list[Scan]:
    """A scan for each task. They run in the input's order, since an archive cannot be read backwards."""
    engine = scan_on_ray if options.engine == "ray" else scan_here
    order = sorted(range(len(tasks)), key=lambda at: tasks[at].found_at)
    scans = dict(zip(order, engine([tasks[at] for at in order], options.progress), strict=True))
    return [scans[at] for at in range(len(tasks))]


def _scan_without_overlaps(tasks: list[ScanTask], options: LogOptions) -> tuple[list[ScanTask], list[Scan]]:
    """Count each record once. An overlap shows only in a scan, so a file that has one is scanned again."""
    scans = _scan_all(tasks, options)
    pairs = list(zip(tasks, scans, strict=True))
    if len(tasks) > 1 and any(scan.oldest not in (None, task.first_record) for task, scan in pairs):
        tasks = in_time_order(
            [
                replace(task, first_record=scan.oldest, sort=True) if scan.oldest else task
                for task, scan in pairs
            ]
        )
        scans = _scan_all(tasks, options)
    found = [scan.overlaps for scan in scans]
    again = {}
    for at, task in enumerate(tasks):
        overlap = largest_overlap(task, found[:at])
        if overlap.records:
            again[at] = replace(task, overlap=overlap)
    if again:
        for at, scan in zip(again, _scan_all(list(again.values()), options), strict=True):
            scans[at] = scan
    return tasks, scans


def _series(scans: Sequence[Scan]) -> list[list[Scan]]:
    """Chain each file to one of the same program that ended before it, preferably in its own folder."""
    series: list[list[Scan]] = []
    for scan in sorted(scans, key=lambda scan: scan.first.time if scan.first else NO_TIME):
        start, folder = scan.first.time if scan.first else NO_TIME, PurePath(scan.source).parent
        ended = [
            files
            for files in series
            if files[-1].last <= start + _DISORDER
            and (scan.program is None or _program(files) in (None, scan.program))
        ]
        if ended:
            max(ended, key=lambda f: (PurePath(f[-1].source).parent == folder, f[-1].last)).append(scan)
        else:
            series.append([scan])
    return series


def _program(files: Sequence[Scan]) -> str | None:
    return next((scan.program for scan in files if scan.program), None)


def _is_steady(files: Sequence[Scan]) -> bool:
    program = _program(files)
    return program is not None and log_formats()[program].steady


def _is_small(files: Sequence[Scan]) -> bool:
    return sum(scan.lines for scan in files) <= SMALL_LOG_LINES


def _end(files: Sequence[Scan]) -> int:
    return files[-1].last if sum(scan.records for scan in files) >= _EXCERPT else NO_TIME


def _publish(intake: Intake, files: Sequence[Scan]) -> None:
    end, ledger = _end(files), files[0].ledger
    for scan in files[1:]:
        ledger.extend(scan.ledger)
        scan.ledger = LogLedger()
    ledger.publish(intake, _program(files), None if end == NO_TIME else end)
    for program in log_formats():
        reducers = (scan.take_reducer(program) for scan in files if program in scan.reducers)
        if reducer := next(reducers, None):
            for later in reducers:
                reducer.extend(later)
            reducer.publish(intake, None if end == NO_TIME else end)
    if end != NO_TIME:
        record_breaks(intake, files, steady=_is_steady(files))


def _offer_unparsed(intake: Intake, files: Sequence[Scan], offer: Callable[[Document], bool]) -> set[str]:
    """Returns the sources in which a reader found something."""
    is_steady, end = _is_steady(files), _end(files)
    start = end - _FEW_CYCLES if is_steady and end != NO_TIME else NO_TIME
    found = set()
    for scan in files:
        unparsed = scan.unparsed.since(start, whole=_is_small(files))
        if unparsed and offer(as_document(scan.source, unparsed)):
            found.add(scan.source)
        if scan.unparsed.overflowed and not is_steady:
            intake.note(_PARTLY_SEARCHED, scan.source)
    return found


def _not_understood() -> str:
    levels = [f"{each.name} from -v={each.verbosity}" for each in log_formats().values() if each.verbosity]
    return (
        "No log line in it is a known decision or complaint. It may be another program's log, or too terse:"
        f" decisions are logged by {listed(levels)}."
    )


def condense(
    documents: Sequence[LogDocument], intake: Intake, options: LogOptions, offer: Callable[[Document], bool]
) -> list[str]:
    """Condense all the logs of one load into `intake`. Returns the sources that held a record.

    `offer` hands text to the systems' readers, and says whether any knew it.
    """
    plan = make_plan(documents, options, intake.as_of)
    tasks, scans = _scan_without_overlaps(plan.tasks, options)
    narrowed = [scan.source for scan in scans if scan.outside or not scan.read]
    if not any(scan.records for scan in scans) and narrowed:
        intake.note("No log record lies between `since` and `until`.")
    as_text = [task.document.also_text for task in tasks]
    for scan in compress(scans, as_text):
        record_file(intake, scan)
    scans = [scan for scan, is_text in zip(scans, as_text, strict=True) if not is_text]
    note_assumptions(intake, scans, plan.year_basis)
    for scan in scans:
        record_file(intake, scan)
        intake.saw_time(to_datetime(scan.last))
    understood = {scan.source for scan in scans if scan.understood}
    for files in _series([scan for scan in scans if scan.records or scan.unparsed.count]):
        end = _end(files)
        is_excerpt = _is_small(files) or end == NO_TIME
        intake.lapsed_before = None if is_excerpt else to_datetime(end - _RETRY)
        _publish(intake, files)
        understood |= _offer_unparsed(intake, files, offer)
    intake.lapsed_before = None
    for scan in scans:
        if scan.records and scan.source not in understood:
            intake.note(_not_understood(), scan.source)
    return [*narrowed, *(scan.source for scan in scans if scan.records or scan.repeated)]
