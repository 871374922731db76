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
_OPENS_JSON = r"\s*+(?:\[\s*+)?\{"
_PART_OF_AN_EVENT = rf"involvedObject|objectAPIversion|^{UNREADABLE.text}"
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


def _of_document(text: str) -> list[_Entry] | None:
    """Of one JSON document, or of CSV. None for lines that stand each for itself."""
    with suppress(msgspec.DecodeError, RecursionError, UnicodeEncodeError):
        return list(_within(msgspec.json.decode(text), 1))
    found: list[_Entry] = []
    if re.match(_OPENS_JSON, text) and not any(map(json_object, text.split("\n", 2)[:2])):
        with suppress(BrokenJsonError):  # it is cut off or broken, so its labels are not known
            found += (_Entry(line, each.text, each.stamp) for line, _, each in json_entries(iter([text])))
        return found
    rows = csv.DictReader(io.StringIO(text, newline=""))
    with suppress(csv.Error):
        if set(rows.fieldnames or ()) & set(TEXT_KEYS):
            return [entry for row in rows for entry in _within(row, rows.line_num)]
    return None


def _of_lines(text: str) -> Iterator[_Entry]:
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


def split_off_events(
    text: str, source: str, allowed: AllowList, zone: tzinfo | None
) -> tuple[list[Piece], str]:
    """The events, and the text of all else. One document that is mostly other things stays whole."""
    from gpuscope.inputs.dumps.items import Items

    document = _of_document(text)
    found = [(entry, _event(entry, zone)) for entry in (_of_lines(text) if document is None else document)]
    events = [(entry.line, event) for entry, event in found if event]
    if not events or (document and 2 * len(events) < len(found)):
        return [], text
    items = Items({}, source, allowed)
    for line, event in events:
        items.add_value(event, line)
    # What is left of an event would be read as a message about the event itself.
    cut = {entry.line for entry, event in found if not event and re.search(_PART_OF_AN_EVENT, entry.text)}
    if cut:
        items.notes.append(Note("An event is cut off or broken here.", source, min(cut), lost=True))
    if document is None:
        taken = cut.union(line for line, _ in events)
        rest = ("" if number in taken else line for number, line in enumerate(text.split("\n"), 1))
    else:
        rest = (
            entry.text for entry, event in found if not (event or re.search(_PART_OF_AN_EVENT, entry.text))
        )
    return list(items.pieces(1, None)), "\n".join(rest)
