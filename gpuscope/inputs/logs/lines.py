"""Read lines one by one: JSON, zap, Ray's own format, and klog that is wrapped, split or damaged."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec

from gpuscope.inputs.logs.clock import SECOND, parse_stamp, yearless
from gpuscope.inputs.logs.detect import COLOUR, is_go_frame
from gpuscope.inputs.logs.wrappers import Unwrapped, from_fields, json_object, message_key, strip_prefix
from gpuscope.inputs.prefixes import ISO, SternTags

#: How far into a line klog's header may start.
MOST_PREFIX = 2000
KLOG_STAMP = r"([IWEF])(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01]) ([01]\d|2[0-3]):([0-5]\d):([0-5]\d)\.(\d{3,9})"

_SITE = r"([^\s:\]]{1,80}:\d{1,6})\]"
_LEVELS = {"DEBUG": "D", "WARN": "W", "WARNING": "W", "ERROR": "E"}
_LEVELS |= dict.fromkeys(("CRITICAL", "DPANIC", "PANIC", "FATAL"), "F")
_HEADER_KEYS = frozenset({"ts", "time", "caller", "msg", "v", "level", "stacktrace"})
#: Schedulers print these first, in this order. Tools that rewrite JSON may sort its keys.
_SUBJECT_KEYS = ("pod", "queue", "job")
_CRASHES = ("panic: ", "fatal error: ", "Traceback (most recent")
_MOST_WRAPPERS = 4


class _Patterns(NamedTuple):
    klog: re.Pattern[str]
    timeless: re.Pattern[str]
    levelled: re.Pattern[str]
    console: re.Pattern[str]
    damaged: re.Pattern[str]


@cache
def _patterns() -> _Patterns:
    patterns = (
        rf"{KLOG_STAMP} {{1,9}}(\d{{1,9}}) {_SITE} ?",
        r" {0,9}(?:\d{1,9} )?([\w.-]{1,80}\.go:\d{1,6})\] ",
        rf"({ISO})\s{{1,9}}{COLOUR}(DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL|DPANIC|PANIC|FATAL){COLOUR}"
        r"(?: ([\w.-]{1,80}:\d{1,6}) -- ?|\t| {2,9})",
        # A logger, a source file and tags such as a session's, each of which may be missing.
        r"(?:([\w.-]{1,200})\t(?!\{))?"
        r"(?:[\w./@-]{0,200}?([\w.-]{1,80}\.go:\d{1,6})\s++(?:\[\S{1,80}\] ){0,2})?",
        r"^[IWEF]\d{2,4}(?: |$)|^\{\"|[\x00-\x08\x0e-\x1a\ufffd]",
    )
    return _Patterns(*(re.compile(pattern, re.ASCII) for pattern in patterns))


@dataclass(slots=True)
class Record:
    #: The first letter of its level, or a space.
    level: str
    #: The source file and line that printed it, such as `allocate.go:153`.
    site: str
    message: str
    #: A whole time, klog's yearless one, or None.
    time: datetime | int | None
    pid: int = 0
    line: int = 0
    #: The lines of the file that it takes.
    span: int = 1
    wrapper_stamp: object = None
    more: list[str] = field(default_factory=list)

    def takes(self, text: str) -> bool:
        """Whether a line without a header goes on with this record."""
        if text[:1] in (" ", "\t") or self.message.endswith((":", "Using component config")):
            return True
        if self.level in "EF" and is_go_frame(text):
            return True
        return ".py:" in self.site or self.message.startswith(_CRASHES)


def _value(value: Any) -> str:
    if isinstance(value, dict) and "name" in value and value.keys() <= {"name", "namespace"}:
        value = "/".join(str(value[key]) for key in ("namespace", "name") if value.get(key))
    return msgspec.json.encode(value).decode()


def _worded(message: str, fields: Mapping[str, Any], keys: Iterable[str]) -> str:
    """As klog's text would be, so that one entry of a catalog serves both."""
    pairs = [f"{key}={_value(fields[key])}" for key in keys]
    return " ".join([_value(message), *pairs]) if pairs else message


def _from_json(fields: Mapping[str, Any], text_key: str) -> Record:
    keys = [key for key in fields if key not in _HEADER_KEYS and key != text_key]
    if "v" in fields:
        keys = [key for key in _SUBJECT_KEYS if key in fields] + [k for k in keys if k not in _SUBJECT_KEYS]
    message = _worded(str(fields[text_key]).rstrip("\n"), fields, keys)
    if "level" in fields:
        level = _LEVELS.get(str(fields["level"]).upper(), "I")
    else:  # klog gives every line but an error a verbosity
        level = "E" if "v" not in fields and ("err" in fields or "caller" in fields) else "I"
    site = str(fields.get("caller", "")).rpartition("/")[2]
    return Record(level, site, message, parse_stamp(fields.get("ts") or fields.get("time")))


def _from_klog(match: re.Match[str]) -> Record:
    level, month, day, hour, minute, second, fraction, pid, site = match.groups()
    micros = (int(minute) * 60 + int(second)) * SECOND + int(fraction[:6].ljust(6, "0"))
    time = yearless(int(month), int(day), int(hour), micros)
    return Record(level, site.rpartition("/")[2], match.string[match.end() :], time, int(pid))


def _from_console(text: str) -> tuple[str, str]:
    """The site and the message of what zap writes after the level: cells with tabs between."""
    header = _patterns().console.match(text)
    assert header
    message, brace, rest = text[header.end() :].rpartition('\t{"')
    if not brace or (fields := json_object('{"' + rest)) is None:
        message, fields = text[header.end() :], {}
    fields = {"logger": header[1], **fields} if header[1] else fields
    return header[2] or "", _worded(message, fields, fields)


def _from_text(text: str) -> Record | None:
    patterns = _patterns()
    if match := patterns.klog.match(text):
        return _from_klog(match)
    if match := patterns.levelled.match(text):
        site, message = (match[3], text[match.end() :]) if match[3] else _from_console(text[match.end() :])
        return Record(_LEVELS.get(match[2], "I"), site, message, parse_stamp(match[1]))
    if match := patterns.timeless.match(text):
        return Record("I", match[1], text[match.end() :], None)
    return None


def parse(line: Unwrapped) -> tuple[Unwrapped, Record | None]:
    """A line without its wrappers, and the record that it starts, if it starts one."""
    for _ in range(_MOST_WRAPPERS):
        fields = json_object(line.text) if line.text.startswith("{") else None
        if fields is not None and (text_key := message_key(fields)):
            return line, _from_json(fields, text_key)
        if fields is None and (record := _from_text(line.text)):
            return line, record
        inner = strip_prefix(line.text) if fields is None else from_fields(fields)
        if inner is None:
            break
        line = Unwrapped(inner.text, inner.stamp or line.stamp, inner.partial or line.partial)
    match = None if line.text.startswith("{") else _patterns().klog.search(line.text, 0, MOST_PREFIX)
    return line, match and _from_klog(match)


def starts_record(line: Unwrapped) -> bool:
    return parse(line)[1] is not None


def is_whole_record(text: str) -> bool:
    """Whether it is a record with nothing but known wrappers before it."""
    line, record = parse(Unwrapped(text))
    return record is not None and (line.text.startswith("{") or _from_text(line.text) is not None)


class _Whole(NamedTuple):
    number: int
    span: int
    line: Unwrapped
    record: Record | None


def _rejoined(lines: Iterable[tuple[int, Unwrapped]]) -> Iterable[_Whole]:
    """Join the pieces of lines that a runtime has split."""
    pieces: list[_Whole] = []
    tags = SternTags()

    def whole() -> _Whole:
        first = pieces[0]
        if len(pieces) == 1:
            return first
        text = "".join(piece.line.text for piece in pieces)
        return _Whole(first.number, len(pieces), *parse(Unwrapped(text, first.line.stamp)))

    for number, raw in lines:
        piece = _Whole(number, 1, *parse(Unwrapped(tags.strip(raw.text), raw.stamp, raw.partial)))
        if pieces and not (pieces[-1].line.partial and piece.record is None):
            yield whole()
            pieces = []
        pieces.append(piece)
    if pieces:
        yield whole()


def assemble(lines: Iterable[tuple[int, Unwrapped]]) -> tuple[list[Record], list[int]]:
    """Records from numbered lines, and the numbers of the lines that are broken."""
    records: list[Record] = []
    broken: list[int] = []
    for number, span, line, record in _rejoined(lines):
        last = records[-1] if records else None
        if record is None and last and last.line + last.span == number and last.takes(line.text):
            last.more.append(line.text)
            last.span += span
        elif record is None and _patterns().damaged.search(line.text) and json_object(line.text) is None:
            broken.extend(range(number, number + span))
        elif record or line.text.strip():
            record = record or Record("F" if line.text.startswith(_CRASHES) else " ", "", line.text, None)
            record.line, record.span, record.wrapper_stamp = number, span, line.stamp
            records.append(record)
    for record in records:
        if record.more:
            record.message = "\n".join([record.message, *record.more]).rstrip("\n")
    return records, broken
