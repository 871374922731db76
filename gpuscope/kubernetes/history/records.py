"""Events, rows of kubectl's text and log lines as one table of records, without an object for each."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import compress
from operator import attrgetter, not_
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuscope.core.log_tables import LOGGED_EVENTS, VERDICTS
from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, derived
from gpuscope.kubernetes.history.columns import (
    NOW_OF_AGES,
    SECOND,
    UNKNOWN,
    first_given,
    mapped,
    micros,
    numbered,
    parsed_times,
    repeated_text,
    rows_where,
    stacked,
    text,
)
from gpuscope.kubernetes.statements.record import STATEMENTS
from gpuscope.kubernetes.statements.sources import COMBINED, LAST_TIMES


class RecordOrigin(IntEnum):
    """Where a record comes from. An earlier one has the better time and words."""

    LOG = 0
    VERDICT = 1
    EVENT = 2
    TEXT = 3
    #: A timestamp or a condition of an object.
    STATUS = 4
    #: A condition that recalls something, and not when.
    RECALLED = 5


#: `by` is a path, of an object of the kind `by_kind`. `by_uid` may give its uid, and then its owner's.
_TEXTS = ("kind", "namespace", "object", "uid", "type", "reason", "message", "reporter", "what", "by",
          "by_kind", "by_uid", "node", "queue", "amounts", "source")  # fmt: skip
#: `first` and `last` are when it was said, `count` times in all.
_NUMBERS = {"first": UNKNOWN, "last": UNKNOWN, "count": 1, "line": 0, "origin": 0}
_FIRST_TIMES = (("firstTimestamp",), ("deprecatedFirstTimestamp",), ("eventTime",))
_EVENTS_AT_ONCE = 1 << 15
#: The bytes of JSON that one thread parses at a time.
_BLOCK = 1 << 20
#: About half of a cluster's events, and none of them tells history anything.
_KUBELETS_CHORE = re.compile(rb'"reason":"(?:Pulling|Pulled|Created|Killing|Unhealthy|AddedInterface)"')


def records_of(length: int, **columns: Any) -> pd.DataFrame:
    blank = repeated_text("", length)
    texts = {name: columns.get(name, blank) for name in _TEXTS}
    numbers = {name: np.full(length, columns.get(name, none), np.int64) for name, none in _NUMBERS.items()}
    return pd.DataFrame(texts | numbers, copy=False)


@derived()
def said(case: Case) -> pd.DataFrame:
    """All that programs said of named objects, but for logs' verdicts."""
    records = stacked([event_records(case), _from_text(case), _from_logs(case)])
    return _with_namespaces(case, records[records["object"] != ""].reset_index(drop=True))


@cache
def _event_schema() -> pa.Schema:
    def texts(names: str) -> dict[str, Any]:
        return dict.fromkeys(names.split(), pa.large_string())

    reference, counter = pa.struct(texts("kind namespace name uid")), pa.int64()
    return pa.schema(
        texts("type reason message note reportingComponent reportingController eventTime")
        | texts("firstTimestamp lastTimestamp deprecatedFirstTimestamp deprecatedLastTimestamp")
        | dict.fromkeys(("involvedObject", "regarding", "related"), reference)
        | dict.fromkeys(("count", "deprecatedCount"), counter)
        | {
            "metadata": pa.struct(texts("namespace creationTimestamp")),
            "source": pa.struct(texts("component")),
            "series": pa.struct(texts("lastObservedTime") | {"count": counter}),
        }
    )


def _as_json(body: Any) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # half of a surrogate pair
        return json.dumps(body, ensure_ascii=False).encode("utf-8", "replace")


def contents_of(objects: Sequence[Obj]) -> list[bytes]:
    contents = list(map(attrgetter("content"), objects))
    if dict not in set(map(type, contents)):
        return contents
    return [_as_json(each) if isinstance(each, dict) else each for each in contents]


def _event_table(events: Sequence[Obj]) -> tuple[pa.Table, list[Obj]]:
    """With the events that its rows come from."""
    from pyarrow import json as arrow_json

    parts = [_event_schema().empty_table()]
    parsing = arrow_json.ParseOptions(explicit_schema=_event_schema(), unexpected_field_behavior="ignore")
    kept: list[Obj] = []
    for start in range(0, len(events), _EVENTS_AT_ONCE):
        some = events[start : start + _EVENTS_AT_ONCE]
        contents = contents_of(some)
        matters = list(map(not_, map(_KUBELETS_CHORE.search, contents)))
        kept += compress(some, matters)
        if lines := b"\n".join(compress(contents, matters)):
            size = max(_BLOCK, max(map(len, contents)) + 1)
            reading = arrow_json.ReadOptions(use_threads=len(lines) > size, block_size=size)
            parts.append(arrow_json.read_json(pa.BufferReader(lines), reading, parsing))
    return pa.concat_tables(parts).flatten(), kept


def event_records(case: Case) -> pd.DataFrame:
    if not case.objects.of("Event"):
        return records_of(0)
    records, events = _records_of_events(case.objects.of("Event"))
    if older := [obj for obj in case.objects.superseded if obj.kind == "Event"]:
        records = _with_earlier_repeats(records, events, *_records_of_events(older))
    return _without_copies(records)


def _with_earlier_repeats(
    records: pd.DataFrame, events: list[Obj], older: pd.DataFrame, revisions: list[Obj]
) -> pd.DataFrame:
    """An event keeps only its first time and its last. An export of each change has those between."""
    places = {(event.namespace, event.name): at for at, event in enumerate(events)}
    current = np.array([places.get((event.namespace, event.name), -1) for event in revisions], np.int64)
    if not (current >= 0).any():
        return records
    first, last = (records[name].to_numpy()[current] for name in ("first", "last"))
    is_between = (current >= 0) & (older["last"] > first) & (older["last"] < last)
    is_between &= ~pd.Index(numbered(current, older["last"])).duplicated()
    counts = records["count"] - np.bincount(current[is_between], minlength=len(records))
    repeats = older[is_between].assign(first=older["last"][is_between], count=1)
    return stacked([records.assign(count=counts.clip(lower=1)), repeats])


def _without_copies(records: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet leaves out an event's name, by which its copy in another file would be known."""
    if records.empty or (records["source"] == records["source"].iloc[0]).all():
        return records
    said_so = (records[name] for name in ("kind", "namespace", "object", "reason", "message"))
    same = numbered(*said_so, records["last"] // SECOND)
    fullest_first = np.lexsort((-records["count"], records["first"]))
    sources = pd.Series(numbered(records["source"])).take(fullest_first)
    is_kept = sources == sources.groupby(same[fullest_first]).transform("first")
    return rows_where(records, is_kept.sort_index())


def _records_of_events(objects: Sequence[Obj]) -> tuple[pd.DataFrame, list[Obj]]:
    """With the events that its rows come from."""
    table, events = _event_table(objects)

    def first_of(*names: str) -> Any:
        given = [table[name] for name in names if table[name].null_count < len(table)] or [table[names[0]]]
        return given[0] if len(given) == 1 or not given[0].null_count else pc.coalesce(*given)

    def about(field: str, *others: str) -> Any:
        return text(first_of(f"involvedObject.{field}", f"regarding.{field}", *others))

    last = parsed_times(first_of(*map(".".join, LAST_TIMES)))
    first = parsed_times(first_of(*map(".".join, _FIRST_TIMES)))
    records = records_of(
        len(events),
        first=np.where(first == UNKNOWN, last, np.minimum(first, last)),
        last=last,
        count=np.maximum(first_of("series.count", "count", "deprecatedCount").fill_null(1).to_numpy(), 1),
        kind=about("kind"),
        namespace=about("namespace", "metadata.namespace"),
        object=about("name"),
        uid=about("uid"),
        type=text(table["type"]),
        reason=text(table["reason"]),
        message=text(first_of("message", "note")),
        reporter=text(first_of("reportingComponent", "reportingController")),
        by_kind=text(table["related.kind"]),
        by_uid=text(table["related.uid"]),
        origin=RecordOrigin.EVENT,
        source=text([event.source for event in events]),
        line=[event.line or 0 for event in events],
    )
    records["reporter"] = first_given(records["reporter"], text(table["source.component"]))
    if table["related.name"].null_count < len(table):
        related = pc.binary_join_element_wise(
            table["related.namespace"], table["related.name"], pa.scalar("/", pa.large_string())
        )
        records["by"] = text(related)
    if records["message"].str.startswith(COMBINED).any():
        records["message"] = records["message"].str.removeprefix(COMBINED)
    return records, events


def _copied(frame: pd.DataFrame, **columns: Any) -> pd.DataFrame:
    texts = {name: frame[name].fillna("").array for name in _TEXTS if name in frame}
    numbers = {name: frame[name].fillna(_NUMBERS[name]).to_numpy(np.int64) for name in ("count", "line")}
    return records_of(len(frame), **texts, **numbers, **columns)


def _from_text(case: Case) -> pd.DataFrame:
    rows = case.testimony(STATEMENTS)
    # A log's statements are its last word on each object, which its own tables have too.
    # Other complaints in its lines are read as text, and have no reporter.
    events = case.testimony(LOGGED_EVENTS)
    logged = [*case.testimony(VERDICTS)["source"].unique(), *events["source"].unique()]
    is_own = (rows["reporter"].fillna("") != "") | rows["line"].isin(events["line"])
    rows = rows[~(rows["source"].isin(logged) & rows["age"].isna() & is_own)]
    if rows.empty:
        return records_of(0)

    def at(ages: pd.Series[Any]) -> Any:
        aged = np.where(ages.isna(), UNKNOWN, NOW_OF_AGES - ages.fillna(0).to_numpy(np.int64) * SECOND)
        return np.where(rows["time"].isna(), aged, micros(rows["time"]))

    first = at(rows["first_age"].fillna(rows["age"]))
    return _copied(rows, first=first, last=at(rows["age"]), origin=RecordOrigin.TEXT)


def _from_logs(case: Case) -> pd.DataFrame:
    rows = case.testimony(LOGGED_EVENTS)
    if rows.empty:
        return records_of(0)
    first, last = micros(rows["first_seen"]), micros(rows["last_seen"])
    return _copied(rows, first=first, last=np.maximum(first, last), origin=RecordOrigin.LOG)


def _with_namespaces(case: Case, records: pd.DataFrame) -> pd.DataFrame:
    """kubectl's text often leaves out a namespace that other input gives."""
    vague = (records["namespace"] == "").to_numpy(bool)
    if not vague.any():
        return records
    others = records[~vague & records["object"].isin(records["object"][vague].unique())]
    others = others.drop_duplicates(["object", "namespace"]).drop_duplicates("object", keep=False)
    seen = dict(zip(others["object"], others["namespace"], strict=True))

    def namespace_of(kind: str, name: str) -> str:
        obj = case.objects.get(Ref(kind, None, name))
        return str((obj and obj.namespace) or seen.get(name, ""))

    records.loc[vague, "namespace"] = mapped(records[vague], ("kind", "object"), namespace_of)
    return records
