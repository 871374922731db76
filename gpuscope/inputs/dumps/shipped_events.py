"""Events that were shipped as log lines, by an event exporter or by Alloy, and then exported from there."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from typing import Any, NamedTuple

import msgspec

from gpuscope.core.errors import Note
from gpuscope.core.objects import Json, dig
from gpuscope.core.wording import counted
from gpuscope.inputs import limits
from gpuscope.inputs.documents import Piece
from gpuscope.inputs.dumps.event_sheets import event_of_cells, utc_time
from gpuscope.inputs.logs.json_exports import BrokenJsonError, json_entries
from gpuscope.inputs.logs.wrappers import TEXT_KEYS, TIME_KEYS, UNREADABLE, json_object
from gpuscope.inputs.prefixes import ISO
from gpuscope.inputs.shapes.allow_list import AllowList
from gpuscope.messages.pairs import unescape

#: Where Loki, logcli and Grafana keep a line's labels. Alloy gives an event's namespace only there.
_LABELS = ("stream", "labels", "fields")
_NAMESPACE = r'\bnamespace"?[=:] ?"([a-z0-9-]{1,63})"'
_PAIR = r'(\w{1,40})=(?:"((?:[^"\\]|\\.)*+)"|(\S*+))'
_ALLOYS_KEYS = {"msg": "message", "sourcecomponent": "reporter", "reportingcontroller": "reporter"}


class _Entry(NamedTuple):
    line: int
    text: str
    stamp: object = None
    namespace: str = ""


def _within(value: Any, line: int, namespace: str = "", depth: int = 0) -> Iterator[_Entry]:
    match value:
        case [str(stamp), str(text), *_]:
            yield _Entry(line, text, stamp, namespace)
        case list() if depth < limits.NESTING:
            for item in value:
                yield from _within(item, line, namespace, depth + 1)
        case dict():
            labels = [dig(value, key, "namespace") for key in _LABELS] + [value.get("namespace")]
            labels += re.findall(_NAMESPACE, str(value.get("labels")))
            namespace = next((each for each in labels if each and isinstance(each, str)), namespace)
            if own := next((value[key] for key in TEXT_KEYS if isinstance(value.get(key), str)), None):
                yield _Entry(line, own, next(filter(None, map(value.get, TIME_KEYS)), None), namespace)
            else:
                yield from _within(
                    [each for each in value.values() if isinstance(each, dict | list)], line, namespace, depth
                )


def _entries(text: str) -> Iterator[_Entry]:
    """Of one JSON document, of CSV, or of lines that are JSON or text."""
    with suppress(msgspec.DecodeError, RecursionError, UnicodeEncodeError):
        yield from _within(msgspec.json.decode(text), 1)
        return
    if text.lstrip().startswith(("{", "[")) and not any(map(json_object, text.split("\n", 2)[:2])):
        with suppress(BrokenJsonError):  # it is cut off or broken, so its labels are not known
            yield from (_Entry(line, each.text, each.stamp) for line, _, each in json_entries(iter([text])))
        return
    rows = csv.DictReader(io.StringIO(text, newline=""))
    with suppress(csv.Error):
        if set(rows.fieldnames or ()) & set(TEXT_KEYS):
            yield from (entry for row in rows for entry in _within(row, rows.line_num))
            return
    for number, line in enumerate(text.split("\n"), 1):
        if fields := json_object(line):
            yield from _within(fields, number)
        elif line.strip():
            start = re.search(r'\{"|(?<!\S)name=[^\s"]', line)
            before, own = (line[: start.start()], line[start.start() :]) if start else ("", line)
            yield _Entry(
                number, own, *(next(iter(re.findall(each, before)), "") for each in (ISO, _NAMESPACE))
            )


def _event(entry: _Entry, zone: tzinfo | None) -> Json | None:
    fields = json_object(entry.text)
    if fields and isinstance(fields.get("involvedObject"), dict):
        return fields | {"apiVersion": "v1", "kind": "Event"}
    fields = fields or {key: unescape(quoted) or bare for key, quoted, bare in re.findall(_PAIR, entry.text)}
    time = utc_time(str(entry.stamp), zone)
    if not (time and {"name", "kind", "reason", "msg"} <= fields.keys()):
        return None
    cells = defaultdict(str, {_ALLOYS_KEYS.get(key, key): str(value) for key, value in fields.items()})
    # Each repeat is a line of its own, with the count so far.
    return event_of_cells(cells | {"namespace": entry.namespace, "count": "1", "last": time}, time, time, {})


def read_shipped_events(text: str, source: str, allowed: AllowList, zone: tzinfo | None) -> list[Piece]:
    """Empty if most of its lines are no events."""
    from gpuscope.inputs.dumps.items import Items

    found = [(entry, _event(entry, zone)) for entry in _entries(text)]
    others = [entry for entry, event in found if event is None]
    if 2 * len(others) > len(found) or not found:
        return []
    items = Items({}, source, allowed)
    for entry, event in found:
        if event:
            items.add_value(event, entry.line)
    if others:
        skipped = f"Skipped {counted(len(others), 'line')} without a whole event, from here."
        is_cut = any(entry.text == UNREADABLE.text for entry in others)
        items.notes.append(Note(skipped, source, others[0].line, lost=is_cut))
    return list(items.pieces(1, None))
