"""Take off what container runtimes, journald and log shippers put around a line."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from gpuscope.inputs.logs.detect import is_log_line
from gpuscope.inputs.prefixes import prefix_pattern

#: Where shippers and exports keep the line and its time, the likeliest first.
TEXT_KEYS = ("log", "line", "Line", "MESSAGE", "message", "Message", "@message", "textPayload", "_raw",
             "content", "Content", "LogMessage", "LogEntry", "body",
             "jsonPayload.message", "jsonPayload.log")  # fmt: skip
TIME_KEYS = ("time", "tsNs", "timestamp", "@timestamp", "__REALTIME_TIMESTAMP", "date", "Time", "Timestamp",
             "Date", "_time", "TimeGenerated", "ts")  # fmt: skip

#: Where Splunk, Elasticsearch and Datadog keep an entry's fields.
_ENVELOPES = ("result", "_source", "attributes")
_DOCKER_KEYS = frozenset({"log", "stream", "time", "attrs"})
#: How a structured klog message starts.
_STRUCTURED = r'"[^"]{1,300}+" \w{1,40}+='
_FLUENT_TEXT = r'"(?:log|message)"=>"(.*?)(?:"\}\]$|", "[\w@]{1,40}"=>)'


class Unwrapped(NamedTuple):
    text: str
    #: The wrapper's time, not yet parsed.
    stamp: object = None
    #: Whether the runtime split a long line, and the rest follows.
    partial: bool = False


#: The number of a line, how many lines it takes, and its content.
Numbered = tuple[int, int, Unwrapped]
#: Stands for an entry that could not be read, and is counted as broken.
UNREADABLE = Unwrapped("\0")


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeEncodeError):  # the last for half a surrogate pair
        return None
    return value if isinstance(value, dict) else None


def message_key(fields: Mapping[str, Any]) -> str | None:
    """Where a program's own JSON record has its message. A shipper's `message` is a whole line."""
    if "msg" in fields:
        return "msg"
    is_own = "level" in fields and "logger" in fields and isinstance(fields.get("message"), str)
    return "message" if is_own and not is_log_line(fields["message"]) else None


def strip_prefix(text: str) -> Unwrapped | None:
    """The line without one textual prefix, or None if it has none."""
    match = prefix_pattern("log").match(text)
    if match is None:
        return None
    rest = text[match.end() :]
    if match["fluent"]:  # Fluent Bit's file and stdout outputs
        field = re.search(_FLUENT_TEXT, rest)
        return Unwrapped(field[1] if field else rest.removesuffix("]"), match["fluent"])
    stamp = match["cri"] or match["loki"] or match["journal"] or match["plain"]
    return Unwrapped(rest, stamp and stamp.replace("  ", " "), match["tag"] == "P")


def _flattened(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Cloud Logging's JSON, under the names that its CSV has."""
    nested = [key for key in ("jsonPayload", "sourceLocation") if isinstance(fields.get(key), dict)]
    return {**fields, **{f"{key}.{name}": value for key in nested for name, value in fields[key].items()}}


def _as_klog_json(text: str, fields: Mapping[str, Any]) -> str:
    """The agents of GKE and Datadog take klog's header off the message, and keep its parts as fields."""
    file, line = fields.get("sourceLocation.file"), fields.get("sourceLocation.line", 0)
    level = fields.get("severity") or fields.get("status") or "INFO"
    return json.dumps({"caller": f"{file}:{line}" if file else "", "level": str(level), "msg": text})


def from_fields(fields: Mapping[str, Any]) -> Unwrapped | None:
    """The line in a shipper's record, or None if it holds none."""
    if isinstance(payload := fields.get("jsonPayload"), dict) and message_key(payload):
        return Unwrapped(json.dumps(payload, ensure_ascii=False, default=str), fields.get("timestamp"))
    if "jsonPayload" in fields or "sourceLocation" in fields:
        fields = _flattened(fields)
    for key in TEXT_KEYS:
        text = fields.get(key)
        if key == "MESSAGE" and isinstance(text, list):  # journald's form for bytes that are not text
            data = bytes(byte for byte in text if type(byte) is int and 0 <= byte < 256)
            text = data.decode(errors="replace")
        if isinstance(text, str):
            break
    else:
        inner = next((fields[key] for key in _ENVELOPES if isinstance(fields.get(key), dict)), None)
        return from_fields(inner) if inner and inner.keys() & set(TEXT_KEYS) else None
    stamp = next((fields[key] for key in TIME_KEYS if fields.get(key)), None)
    is_message = "sourceLocation.file" in fields or (text[:1] == '"' and re.match(_STRUCTURED, text))
    if is_message and not is_log_line(text):
        return Unwrapped(_as_klog_json(text, fields), stamp)
    if text.endswith("\n"):
        return Unwrapped(text.rstrip("\r\n"), stamp)
    split_by_docker = "stream" in fields and fields.keys() <= _DOCKER_KEYS
    return Unwrapped(text, stamp, split_by_docker or "P" in (fields.get("_p"), fields.get("logtag")))
