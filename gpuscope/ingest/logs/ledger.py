"""The runs of verdicts and of events that a catalog alone finds in a log, and the tables that they fill."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuscope.core.coded import coded, codes_of, is_last_of, only_where, repeated, taken
from gpuscope.core.log_tables import LAPSES, LOGGED_EVENTS, VERDICTS
from gpuscope.core.resources import is_gpu
from gpuscope.core.templates import Field, fields_of, parse_template
from gpuscope.engine.intake import Intake
from gpuscope.engine.log_frames import masked_frame
from gpuscope.engine.runs import Runs
from gpuscope.ingest.logs.fields import MatchedLines
from gpuscope.ingest.logs.lapses import ONE_ROUND, lapses_in, runs_lapsed
from gpuscope.ingest.logs.matching import log_entries, log_formats
from gpuscope.inputs.logs.clock import NO_TIME, SECOND, Ints, to_datetime, to_micros
from gpuscope.inputs.logs.records import Records
from gpuscope.kubernetes.history.turning_points import LONGEST_SILENCE
from gpuscope.kubernetes.requests import pod_requests
from gpuscope.kubernetes.statements.record import STATEMENTS
from gpuscope.messages.log_catalog import LogEntry

_OF_EVENTS = ("type", "reason", "message", "by", "node", "queue", "amounts")
#: The fields that `messages.log_catalog` gives a meaning.
FIELDS = ("job", "namespace", "name", "kind", "text", *_OF_EVENTS)
#: A line that says a job was placed is kept as a statement, so that it ends older complaints from other
#: input. Only so many of the latest are kept.
_MOST_GOOD_NEWS = 2000
_MOST_EVENTS = 5000

Columns = dict[str, Any]


@cache
def _numbers() -> dict[LogEntry, int]:
    """A number for each entry. Unlike the entry's identity, it is the same in every process."""
    return {entry: number for number, entry in enumerate(log_entries())}


@cache
def _event_entries() -> list[LogEntry]:
    return [entry for entry in log_entries() if entry.use == "event"]


def _filled(template: str, fields: Mapping[str, pa.Array]) -> pa.Array:
    parts = [fields[part.name] if isinstance(part, Field) else part for part in parse_template(template)]
    texts = [pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.binary_join_element_wise(*texts)


def _message(entry: LogEntry, fields: Columns, length: int) -> pa.DictionaryArray:
    template = entry.says or "{message}"
    name = next((field.name for field in fields_of(parse_template(template))), None)
    if name not in fields:
        return repeated(entry.verdict if name else template, length)
    words = _filled(template, {name: fields[name].dictionary})
    return pa.DictionaryArray.from_arrays(fields[name].indices, words, safe=False)


def _with_job(found: MatchedLines) -> tuple[Ints, Columns]:
    """A row for each job that the lines name."""
    rows, fields = found.rows, found.fields
    if "name" in fields:
        names: Columns = {
            name: fields[name].dictionary_decode() for name in ("namespace", "name") if name in fields
        }
        path = _filled("{namespace}/{name}" if len(names) > 1 else "{name}", names)
        fields = fields | {"job": pc.utf8_ltrim(path, "/").dictionary_encode()}
    if found.entry.several and "job" in fields:
        jobs = [re.findall(r"[\w.-]+/[\w.-]+", text) for text in fields["job"].to_pylist()]
        each = np.arange(len(rows)).repeat(list(map(len, jobs)))
        job = coded([job for listed in jobs for job in listed])
        rows, fields = rows.take(each), taken(fields, each) | {"job": job}
    return rows, fields


def _is(column: pa.DictionaryArray, value: str) -> Any:
    code = column.dictionary.index(value).as_py()
    return (codes_of(column) == code + 1) & (code >= 0)


class LogLedger:
    def __init__(self) -> None:
        #: By program, since each has its own last word on a job.
        self._verdicts: dict[str, Runs] = {}
        self._events = Runs(("job", "kind"), ("entry", *_OF_EVENTS))
        self._queues = Runs(("job",), ("queue",))
        #: The lines that clear verdicts. The job is empty for those that clear every job's.
        self._clearings = Runs(("job", "entry"))
        self._records = 0

    def add(self, block: Records, groups: list[MatchedLines], source: str) -> None:
        """`groups` are all that were found in the block."""

        def add(runs: Runs, rows: Ints, said: Columns) -> None:
            places = rows + self._records, block.time.take(rows), block.line.take(rows)
            runs.add(said, repeated(source, len(rows)), *places)

        for found in groups:
            entry, (rows, fields) = found.entry, _with_job(found)
            if entry.clears and len(rows):
                job = fields["job"] if "job" in fields else repeated("", len(rows))
                add(
                    self._clearings,
                    rows,
                    {"job": job, "entry": np.full(len(rows), _numbers()[entry], np.int16)},
                )
            if "job" not in fields or not len(rows):
                continue
            if entry.verdict:
                add(self._verdicts_of(entry.system), rows, _verdict(entry, fields))
            if "queue" in fields:
                add(self._queues, rows, {name: fields[name] for name in ("job", "queue")})
            if entry.what or "reason" in fields:
                given = {"kind": repeated(entry.about, len(rows)), "message": fields.get("text")} | fields
                said = {
                    name: given[name] for name in ("job", "kind", *_OF_EVENTS) if given.get(name) is not None
                }
                add(self._events, rows, said | {"entry": np.full(len(rows), _numbers()[entry], np.int16)})
            if "reason" not in fields:
                continue
            for other in _event_entries():
                own = np.flatnonzero(_is(fields["reason"], other.event) & _is(fields["kind"], other.about))
                if len(own):
                    add(self._verdicts_of(other.system), rows.take(own), _verdict(other, taken(fields, own)))
        self._records += len(block)
        self.settle()

    def settle(self, *, at_end: bool = False) -> None:
        for runs in (*self._verdicts.values(), self._events, self._queues, self._clearings):
            runs.settle(at_end=at_end)

    def _verdicts_of(self, program: str) -> Runs:
        if program not in self._verdicts:
            # A log need not say that a pod is gone, and then only silence parts two that had one name.
            of_pods = (each for each in log_formats()[program].entries if each.waits and each.about == "Pod")
            silence = max((each.repeats * SECOND or LONGEST_SILENCE for each in of_pods), default=0)
            self._verdicts[program] = Runs(("job",), ("entry", "message", "queue"), silence)
        return self._verdicts[program]

    def extend(self, later: Self) -> None:
        for program, runs in later._verdicts.items():
            self._verdicts_of(program).extend(runs)
        self._events.extend(later._events)
        self._queues.extend(later._queues)
        self._clearings.extend(later._clearings)

    def publish(self, intake: Intake, program: str | None, end: int | None) -> None:
        """`program` wrote most of the log. `end` is that of the log, or None for a few loose lines."""
        queues, clearings = self._queues.columns(), self._clearings.columns() or {}
        lapses = lapses_in(clearings, {program, *self._verdicts}, end)
        for name, runs in sorted(self._verdicts.items()):
            if verdicts := runs.columns():
                _publish_verdicts(intake, name, _with_queues(verdicts, queues), lapses)
        if events := self._events.columns():
            _publish_events(intake, events, lapses)
        if len(lapses):  # they also end what a snapshot of an earlier log holds
            intake.add_frame(LAPSES, lapses)
        # The complaints among its other lines, which are read next, are over too.
        if clearings and (time := clearings["last_seen"][_is(clearings["job"], "")].max(initial=0)):
            times = to_datetime(int(time) - ONE_ROUND), intake.lapsed_before
            intake.lapsed_before = max(filter(None, times))


def _verdict(entry: LogEntry, fields: Columns) -> Columns:
    length = len(fields["job"])
    said = {name: fields[name] for name in ("job", "queue") if name in fields}
    flags = {"waits": np.full(length, entry.waits), "vague": np.full(length, entry.vague)}
    number = np.full(length, _numbers()[entry], np.int16)
    return said | flags | {"entry": number, "message": _message(entry, fields, length)}


def _of_entries(runs: Columns, value: Callable[[LogEntry], Any]) -> Any:
    return np.array(list(map(value, log_entries())))[runs["entry"]]


def _text_of_entries(runs: Columns, value: Callable[[LogEntry], str | None]) -> pa.DictionaryArray:
    values = [value(entry) or None for entry in log_entries()]
    is_used = np.zeros(len(values), bool)
    is_used[runs["entry"]] = True
    if len(used := set(compress(values, is_used))) == 1:
        return repeated(used.pop(), len(runs["entry"]))
    return coded(values, runs["entry"])


def _with_queues(verdicts: Columns, queues: Columns | None) -> Columns:
    """A line that names no queue gets the last that any line gives for its job."""
    if queues is None:
        return verdicts
    latest = taken(queues, np.flatnonzero(is_last_of(codes_of(queues["job"]))))
    job = verdicts["job"]
    row_of_job = pc.index_in(job.dictionary, latest["job"].dictionary_decode())
    last = latest["queue"].take(row_of_job).take(job.indices)
    queue = pc.coalesce(verdicts["queue"].dictionary_decode(), last.dictionary_decode())
    return verdicts | {"queue": queue.dictionary_encode()}


def _publish_verdicts(intake: Intake, program: str, runs: Columns, lapses: pd.DataFrame) -> None:
    latest, verdict = is_last_of(codes_of(runs["job"])), _text_of_entries(runs, lambda entry: entry.verdict)
    ongoing = latest & ~runs_lapsed(lapses, program, runs | {"verdict": verdict}, latest, "verdict")
    name = repeated(program, len(latest))
    columns = runs | {
        "system": name,
        "plugin": name,
        "ongoing": ongoing,
        "kind": _text_of_entries(runs, lambda entry: entry.about),
        "verdict": verdict,
        "code": _text_of_entries(runs, lambda entry: entry.code),
        "gpus": _gpus(intake, runs),
        "complaint": only_where(runs["message"], runs["waits"] & ~runs["vague"]),
    }
    intake.add_frame(VERDICTS, masked_frame(VERDICTS, columns, keep_coded=True), masked=True)
    is_stated = _of_entries(runs, lambda entry: bool(entry.event) and entry.use != "event")
    good_news = np.flatnonzero(latest & is_stated & ~runs["waits"])[-_MOST_GOOD_NEWS:]
    stated = np.union1d(np.flatnonzero(ongoing & is_stated & runs["waits"]), good_news)
    for number in np.unique(runs["entry"].take(stated)).tolist():
        entry, own = log_entries()[number], taken(columns, stated[runs["entry"].take(stated) == number])
        words = _filled(entry.states, {name: own[name].dictionary_decode() for name in ("job", "message")})
        labels = {"type": "Warning" if entry.waits else "Normal", "reason": entry.event, "reporter": program}
        own |= {name: repeated(label, len(words)) for name, label in labels.items()}
        if entry.waits and entry.says and entry.keys:  # its words lie apart in the line
            before = entry.says.partition("{")[0]
            quote = pc.replace_substring(words, before, f"{before.rstrip(', ')} ... ", max_replacements=1)
            own["text"] = quote.dictionary_encode()
        _add_statements(intake, own | {"message": words.dictionary_encode()})


def _gpus(intake: Intake, runs: Columns) -> Any:
    """The GPUs that each waiting pod requests, if it is in the input. A partial pod with none is unknown."""
    pods = [obj for batch in intake.batches for obj in batch.objects if obj.kind == "Pod"]
    if not pods:
        return np.broadcast_to(np.nan, len(runs["job"]))
    names, codes = runs["job"].dictionary, runs["job"].indices.to_numpy()
    is_pod = _of_entries(runs, lambda entry: entry.about == "Pod")
    waited = np.unique(codes[runs["waits"] & is_pod])
    wanted = dict(zip(names.take(waited).to_pylist(), waited.tolist(), strict=True))
    gpus = np.full(len(names), np.nan)
    for pod in pods:
        if (code := wanted.get(f"{pod.namespace}/{pod.name}")) is not None:
            asked = sum(value for resource, value in pod_requests(pod.body).items() if is_gpu(resource))
            if asked or not pod.partial:
                gpus[code] = asked
    return np.where(is_pod, gpus.take(codes), np.nan)


def _publish_events(intake: Intake, runs: Columns, lapses: pd.DataFrame) -> None:
    what = _text_of_entries(runs, lambda entry: entry.what)
    programs = np.array([entry.what and entry.system for entry in log_entries()], object).take(runs["entry"])
    lapsed = _are_old(intake, runs["last_seen"])
    for entry in _event_entries():
        own = _is(runs["reason"], entry.event) & _is(runs["kind"], entry.about)
        programs[own] = entry.system
        lapsed[own] &= entry.repeats > 0
        lapsed |= runs_lapsed(lapses, entry.system, runs, own, "reason")
    reporter = coded(programs)
    columns = runs | _names(runs["job"]) | {"what": what, "reporter": reporter}
    intake.add_frame(LOGGED_EVENTS, masked_frame(LOGGED_EVENTS, columns), masked=True)
    if len(echoed := np.flatnonzero(codes_of(runs["reason"]))):
        runs = taken(runs | {"lapsed": lapsed}, echoed)
        is_warning = pc.equal(runs["type"].dictionary_decode(), "Warning").to_numpy(zero_copy_only=False)
        is_stated = is_last_of(codes_of(runs["job"])) & is_warning
        is_stated[-_MOST_EVENTS:] = True
        _add_statements(intake, taken(runs, np.flatnonzero(is_stated)))


def _are_old(intake: Intake, times: Ints) -> Any:
    cutoff = to_micros(intake.lapsed_before) if intake.lapsed_before else NO_TIME
    return (times != NO_TIME) & (times < cutoff)


def _names(job: pa.DictionaryArray) -> Columns:

    if len(job.dictionary) > len(job):
        job = job.dictionary_decode().dictionary_encode()
    parts = [path.rpartition("/") for path in job.dictionary.to_pylist()]
    return {
        "namespace": coded([part[0] or None for part in parts], job.indices),
        "object": coded([part[2] for part in parts], job.indices),
    }


def _add_statements(intake: Intake, runs: Columns) -> None:
    columns = runs | _names(runs["job"]) | {"time": runs["last_seen"]}
    intake.add_frame(STATEMENTS, masked_frame(STATEMENTS, columns), masked=True)
