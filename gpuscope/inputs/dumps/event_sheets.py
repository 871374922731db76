"""Events that a query or a spreadsheet has saved as CSV, with a header that names the columns."""

from __future__ import annotations

import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, tzinfo
from difflib import get_close_matches
from itertools import islice
from typing import Any, NamedTuple

from gpuscope.core.errors import Note
from gpuscope.core.wording import counted, excerpt
from gpuscope.inputs.documents import Piece
from gpuscope.inputs.logs.clock import parse_stamp
from gpuscope.inputs.shapes.allow_list import AllowList

_OBJECT = "(?:involvedobject|regarding|object)"
#: The names that each field goes by, in lower case and without punctuation. The likeliest come first.
_COLUMNS = {
    "reason": ["reason"],
    "message": ["message|note"],
    "name": [f"{_OBJECT}name", f"{_OBJECT}|pod|podname", "name"],
    "kind": [f"{_OBJECT}kind", "kind"],
    "namespace": [f"{_OBJECT}namespace", "(?:metadata)?namespace"],
    "uid": [f"{_OBJECT}uid"],
    "type": ["type"],
    "count": ["(?:series)?count"],
    "reporter": ["reporting(?:component|controller)|reporter|sourcecomponent|component|from"],
    "first": ["first(?:timestamp|seen)", "eventtime"],
    "last": ["last(?:timestamp|seen)|serieslastobservedtime", "time(?:stamp|generated)?|date", "eventtime"],
}
_NEEDED = {"reason", "message", "name"}
#: For a sheet without `type`: the reasons of Kubernetes' and batch schedulers' usual Normal events.
_NORMAL_REASONS = frozenset({
    "Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing", "Preempted", "AddedInterface",
    "SuccessfulCreate", "SuccessfulDelete", "ScalingReplicaSet", "Completed", "Suspended", "Resumed",
    "SawCompletedJob", "SuccessfulAttachVolume", "Provisioning", "ProvisioningSucceeded",
    "ExternalProvisioning", "WaitForFirstConsumer", "TriggeredScaleUp", "Nominated", "Launched",
    "CreatedWorkload", "UpdatedWorkload", "DeletedWorkload", "FinishedWorkload", "QuotaReserved", "Admitted",
    "Stopped", "Bound", "Binding", "BindingSucceed", "FilteringSucceed",
})  # fmt: skip
#: A title or a `sep=` line may stand above the header.
_LINES_ABOVE = 3
#: So many rows are tried, since the first may be empty or hold units.
_FIRST_ROWS = 20
_AGE = r"\d+[smhdy]|<"


class EventSheet(NamedTuple):
    delimiter: str
    header_line: int
    #: For each field, the columns that may hold it.
    columns: Mapping[str, list[int]]
    #: Of every row, if no column says.
    kind: str


def find_event_sheet(head: str) -> EventSheet | None:
    """kubectl's own tables have ages in place of times, and are left to the readers of text."""
    lines = [line[:4000] for line in head.splitlines()[: _LINES_ABOVE + _FIRST_ROWS]]
    for number, line in enumerate(lines[: _LINES_ABOVE + 1], 1):
        if "reason" not in line.lower():
            continue
        for delimiter in filter(line.__contains__, ",;\t"):
            header, *rows = csv.reader(lines[number - 1 :], delimiter=delimiter)
            names = [re.sub(r"^event(?=\W|_)|[\W_]", "", cell.lower()) for cell in header]
            columns = {
                field: [at for each in patterns for at, name in enumerate(names) if re.fullmatch(each, name)]
                for field, patterns in _COLUMNS.items()
            }
            sheet = EventSheet(delimiter, number, columns, "Pod" if {"pod", "podname"} & set(names) else "")
            events = filter(None, (_cells(row, sheet) for row in rows))
            if all(map(columns.get, _NEEDED)) and any(not re.match(_AGE, each["last"]) for each in events):
                return sheet
    return None


def _cells(row: list[str], sheet: EventSheet) -> dict[str, str] | None:
    """By field. None if the row names no object or no reason."""
    filled = {at: cell.strip() for at, cell in enumerate(row) if cell.strip() not in ("", "null", "<none>")}
    cells = {field: next(filter(None, map(filled.get, own)), "") for field, own in sheet.columns.items()}
    kind, _, cells["name"] = cells["name"].rpartition("/")
    cells["kind"] = (kind or cells["kind"] or sheet.kind).partition(".")[0]  # as in job.batch/train
    return cells if cells["kind"] and cells["name"] and cells["reason"] else None


def utc_time(cell: str, zone: tzinfo | None) -> str | None:
    if (time := parse_stamp(cell)) is None:
        return None
    return time.replace(tzinfo=time.tzinfo or zone or UTC).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def event_of_cells(
    cells: Mapping[str, str], first: str | None, last: str | None, kinds: Mapping[str, str]
) -> dict[str, Any]:
    kind, name, namespace = cells["kind"], cells["name"], cells["namespace"] or None
    # Rows have no identity of their own, and one that two files hold must count once.
    identity = hashlib.sha256(repr(cells).encode()).hexdigest()[:16]
    about = {
        "kind": kinds.get(kind.lower(), kind),
        "namespace": namespace,
        "name": name,
        "uid": cells["uid"] or None,
    }
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{name}.{identity}", "namespace": namespace, "uid": identity},
        "involvedObject": about,
        "type": cells["type"] or ("Normal" if cells["reason"] in _NORMAL_REASONS else None),
        **{field: cells[field] or None for field in ("reason", "message")},
        "count": int(cells["count"]) if re.fullmatch(r"[0-9]{1,9}", cells["count"]) else 1,
        "reportingComponent": cells["reporter"] or None,
        "firstTimestamp": first or last,
        "lastTimestamp": last,
    }


def _kinds_by_spelling(allowed: AllowList) -> dict[str, str]:
    return {kind.lower() + ending: kind for ending in ("s", "") for kind in allowed.kinds}


def _doubtful_kinds(lines: Mapping[str, int], kinds: Mapping[str, str], source: str) -> Iterator[Note]:
    """Any kind may have events, so only one that is a slip of the hand from a known one is a mistake."""
    for kind, line in islice(lines.items(), _FIRST_ROWS):
        alike = (known for known in kinds if abs(len(known) - len(kind)) <= 1)
        cutoff = 1 - 1.01 / max(len(kind), 2)
        for meant in get_close_matches(kind.lower(), list(alike), n=1, cutoff=cutoff):
            words = f"The kind {excerpt(kind, 40)} is not known, so its rows from here may be left out."
            yield Note(f"{words} Is it {kinds[meant]}?", source, line, lost=True)


def read_event_sheet(
    text: str, sheet: EventSheet, source: str, allowed: AllowList, zone: tzinfo | None
) -> Iterator[Piece]:
    from gpuscope.inputs.dumps.items import Items

    items, kinds = Items({}, source, allowed), _kinds_by_spelling(allowed)
    rows = csv.reader(
        islice(io.StringIO(text, newline=""), sheet.header_line, None), delimiter=sheet.delimiter
    )
    skipped: list[int] = []
    unread_times: dict[int, str] = {}
    unknown_kinds: dict[str, int] = {}
    while True:
        line = sheet.header_line + rows.line_num + 1
        try:
            row = next(rows)
        except StopIteration:
            break
        except csv.Error:
            row = ["unreadable"]
        if not (cells := _cells(row, sheet)):
            skipped += [line] if any(row) else []
        elif (last := utc_time(cells["last"], zone)) or not cells["last"]:
            items.add_value(event_of_cells(cells, utc_time(cells["first"], zone), last, kinds), line)
            if cells["kind"].lower() not in kinds:
                unknown_kinds.setdefault(cells["kind"], line)
        else:  # without its time it could pass for the latest
            unread_times[line] = cells["last"]
    if skipped:
        words = f"Skipped {counted(len(skipped), 'row')} without an object or a reason, from here."
        yield Note(words, source, skipped[0])
    if unread_times:
        line, time = next(iter(unread_times.items()))
        words = f"Skipped {counted(len(unread_times), 'row')} with a time such as {excerpt(time, 40)}."
        yield Note(f"{words} Write times like 2026-03-02T10:15:00Z.", source, line, lost=True)
    yield from _doubtful_kinds(unknown_kinds, kinds, source)
    if items.objects:
        yield from items.pieces(sheet.header_line, None)
