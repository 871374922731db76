"""Tell logs from other text, by a file's head or by one pasted line."""

from __future__ import annotations

import re
from functools import cache
from itertools import compress

from gpuscope.inputs.prefixes import prefix_pattern

_DATE = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
_KLOG_STAMP = r"[IWEF][01]\d[0-3]\d \d\d:\d\d:\d\d\.\d{3,9}"
_GO_FILE = r"[\w.-]{1,80}\.go:\d{1,6}\]"
ZAP_LEVELS = "DEBUG|INFO|WARN|ERROR|DPANIC|PANIC|FATAL"
#: A terminal's code for a colour, if there is one.
COLOUR = r"(?:\x1b\[\d{1,3}m)?"
_RECORD = "|".join(
    (
        rf"{_KLOG_STAMP} {{1,9}}\d{{1,9}} {_GO_FILE}",
        rf"^ {{0,9}}(?:\d{{1,9}} )?{_GO_FILE} ",  # klog that has lost its time
        rf"{_DATE}[,.]\d{{3}}\s(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) [\w.-]{{1,80}}:\d{{1,6}} -- ",  # Ray
        rf"{_DATE}\S{{0,16}}\s{{1,9}}{COLOUR}(?:{ZAP_LEVELS}){COLOUR}(?:\t| {{2}})",  # zap
        rf"^{_DATE}\S{{1,16}} std(?:out|err) [FP]\b",  # CRI
    )
)
_PAYLOAD_KEYS = ('"log":', '"MESSAGE":', '"line":')
_WRAPPER_KEYS = ('"stream":', '"__REALTIME_TIMESTAMP":', '"kubernetes":')
#: Every record has one of these, however it is quoted.
_TRACES = r'\.go\b|\.py:\d|\b(?:msg|logger)\W|" \w{1,40}=|(?:INFO|WARN|ERROR|DEBUG)(?:\t|\\t|  )'
_PASTED = ("apiVersion:", "$ ", "```", "Name: ", "NAME ", "==== START")
# Lines further down can decide it: a stack trace or a configuration dump may open the file.
_SHARE_OF_RECORDS = 0.6
_PREFIX = 600
_LONG_HEAD = 60_000
_SEVERAL = 20


@cache
def _record() -> re.Pattern[str]:
    return re.compile(_RECORD, re.ASCII)


def is_log_line(line: str) -> bool:
    """Whether a line starts a log record, in any wrapper, or is one that lost its time in a paste."""
    # Karpenter's need not name a source file.
    if all(key in line for key in ('"logger":', '"level":', '"message":')) and _unprefixed(line).startswith(
        "{"
    ):
        return True
    if line.startswith("{"):
        if '"msg":' in line and any(key in line for key in ('"ts":', '"time":', '"level":')):
            return True
        if '"sourceLocation":' in line and '.go"' in line:  # klog, taken apart by GKE's agent
            return True
        if any(key in line for key in _PAYLOAD_KEYS):
            return any(key in line for key in _WRAPPER_KEYS) or _has_record(line)
    return _has_record(line[:_PREFIX]) or '\\"caller\\":' in line or '"caller":"' in line[:_PREFIX]


def _unprefixed(line: str) -> str:
    while prefix := prefix_pattern("log").match(line):
        line = line[prefix.end() :]
    return line


def _has_record(text: str) -> bool:
    likely = ".go:" in text or " -- " in text or text[:1].isdigit() or "\t" in text
    return likely and _record().search(text) is not None


def is_go_frame(line: str) -> bool:
    """A function's line in a stack trace. zap writes those under an error, without indenting them."""
    return re.fullmatch(r"[\w.-]{1,99}[./][\w./*()\[\]%-]{1,400}", line) is not None


def is_short_ray_log(head: str) -> bool:
    """Whether it holds log records of Ray's, and no other program's log or output."""
    lines = head.splitlines()
    records = [line for line in lines if is_log_line(line)]
    return bool(records) and not has_other_output(head) and all(".py:" in line[:_PREFIX] for line in records)


def may_hold_records(text: str) -> bool:
    """A quick test that spares most other input the search for an export."""
    return re.search(_TRACES, text) is not None


def has_other_output(text: str) -> bool:
    """Whether it is a paste that holds a command, a manifest or kubectl's text."""
    return any(line.startswith(_PASTED) for line in text.splitlines())


def is_log(text: str) -> bool:
    """Whether the first 64 KiB or so of a file are those of a log, and not of a paste that quotes one."""
    lines = [line for line in text.lstrip("\ufeff").splitlines() if line.strip()]
    if not lines or any(
        line.startswith(("apiVersion:", "kind:", "$ ", "```", "==== START")) for line in lines[:3]
    ):
        return False
    records = [is_log_line(line) for line in lines]
    if not any(records):
        return False
    # Ray's autoscaler writes long reports under each record. A short file of them is read as text.
    if len(text) > _LONG_HEAD and sum(".py:" in line for line in compress(lines, records)) >= _SEVERAL:
        return True
    # Indented lines continue a record, so they count for neither side.
    others = [
        line
        for line, record in zip(lines, records, strict=True)
        if not record and line[0] not in " \t" and not is_go_frame(line)
    ]
    if any(line.startswith(_PASTED) for line in others):
        return records[0] and sum(records) >= 20 * len(others)
    return sum(records) >= _SHARE_OF_RECORDS * (sum(records) + len(others))
