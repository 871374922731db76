"""Records from the timestamps and conditions of pods and jobs, in every revision that the input has."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from gpuscope.core.objects import Obj, dig
from gpuscope.engine.case import Case
from gpuscope.engine.workloads import workload_kinds
from gpuscope.inputs.dating import latest_time
from gpuscope.inputs.logs.clock import to_micros
from gpuscope.kubernetes.cluster.decoding import as_json
from gpuscope.kubernetes.history.columns import UNKNOWN, parsed_times, text
from gpuscope.kubernetes.history.records import RecordOrigin, records_of
from gpuscope.kubernetes.statements.complaints import disruption_in
from gpuscope.kubernetes.workloads.fields import condition, records

GROUP_KINDS = ("PodGroup", "Workload")
#: The `type` of a refusal that the object's current revision shows. Its `last` is when that was listed.
STANDING = "Standing"
#: The reason of the record with which a job enters a queue, and the one for a job that is still there.
QUEUED, STILL_QUEUED = "CreatedWorkload", "Queued"
_ENDS = dict.fromkeys(("Complete", "Completed", "Succeeded", "Finished"), "finished") | {"Failed": "failed"}
_RECALLED = "Previously: "


class _Row(NamedTuple):
    time: str | None
    what: str = ""
    reason: str | None = ""
    message: str | None = ""
    node: str | None = ""
    queue: str | None = ""
    origin: int = RecordOrigin.STATUS


class _Fields(msgspec.Struct, gc=False, rename="camel"):
    pass


class _Span(_Fields):
    started_at: str | None = None
    finished_at: str | None = None
    reason: str | None = None
    exit_code: int | None = None


class _State(_Fields):
    running: _Span | None = None
    terminated: _Span | None = None


class _Container(_Fields):
    restart_count: int | None = None
    state: _State | None = None
    last_state: _State | None = None


class _Condition(_Fields):
    type: str | None = None
    status: str | None = None
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None


class _Part(_Fields):
    """The fields that are read of a pod's metadata, spec and status."""

    creation_timestamp: str | None = None
    node_name: str | None = None
    phase: str | None = None
    reason: str | None = None
    message: str | None = None
    conditions: list[_Condition] | None = None
    container_statuses: list[_Container] | None = None


class _Pod(_Fields):
    metadata: _Part | None = None
    spec: _Part | None = None
    status: _Part | None = None


_decode_pod = msgspec.json.Decoder(_Pod).decode
_NOTHING = _Part()


def _of_pod(obj: Obj) -> Iterator[_Row]:
    try:
        pod = _decode_pod(as_json(obj))
    except (msgspec.ValidationError, UnicodeError):
        return
    status, node = pod.status or _NOTHING, (pod.spec or _NOTHING).node_name
    if created := (pod.metadata or _NOTHING).creation_timestamp:
        yield _Row(created, "submitted")
    for each in status.conditions or ():
        time = each.last_transition_time
        if each.type == "PodScheduled" and time and each.status == "True":
            yield _Row(time, "placed", node=node)
        elif each.type == "PodScheduled" and time and each.reason == "Unschedulable" and not node:
            yield _Row(time, "", each.reason, each.message)
        elif each.type == "DisruptionTarget" and each.status == "True":
            what = disruption_in(each.type, each.reason or "", each.message or "")
            yield _Row(time, what or "evicted", each.reason, each.message, node)
    states = [state for each in status.container_statuses or () for state in (each.state, each.last_state)]
    spans = [span for state in states if state and (span := state.running or state.terminated)]
    # A container keeps only its last two runs.
    has_first_run = all((each.restart_count or 0) < 2 for each in status.container_statuses or ())
    if has_first_run and (started := min(filter(None, (span.started_at for span in spans)), default=None)):
        yield _Row(started, "started", node=node)
    if status.phase in _ENDS:
        yield _end_of_pod(status, spans, node)


def _end_of_pod(status: _Part, spans: Sequence[_Span], node: str | None) -> _Row:
    times = [span.finished_at for span in spans if span.finished_at]
    time = max(times or [each.last_transition_time or "" for each in status.conditions or ()], default=None)
    if status.phase != "Failed":
        return _Row(time or None, "finished", node=node)
    exits = (f"{span.reason or 'Error'}, exit code {span.exit_code}" for span in spans if span.exit_code)
    what = disruption_in("", status.reason or "", status.message or "") or "failed"
    return _Row(time or None, what, status.reason, status.message or next(exits, status.reason), node)


def _is_deactivated(obj: Obj) -> bool:
    return obj.kind == "Workload" and obj.passing().get("spec", "active") is False


def _of_job(obj: Obj) -> Iterator[_Row]:
    body = obj.passing().body
    created, queue = (
        dig(body, "metadata", "creationTimestamp"),
        dig(body, "status", "admission", "clusterQueue"),
    )
    is_workload, has_ended = obj.kind == "Workload", bool(condition(body, *_ENDS))
    conditions = records(body, "status", "conditions")
    # Once it has been evicted, the status no longer tells when its first wait ended.
    is_first_wait = is_workload and not obj.partial and all(c.get("type") != "Evicted" for c in conditions)
    if created:
        yield _Row(created, "submitted", QUEUED if is_first_wait else "")
    is_pending = not (has_ended or queue or condition(body, "QuotaReserved", "Admitted"))
    if created and is_first_wait and is_pending and not _is_deactivated(obj):
        yield _Row(created, "", STILL_QUEUED)
    for each in conditions:
        name, holds, time = (
            each.get("type"),
            str(each.get("status")) == "True",
            each.get("lastTransitionTime"),
        )
        reason, message = str(each.get("reason") or ""), str(each.get("message") or "")
        if name in _ENDS and holds:
            yield _Row(time, "failed" if reason == "Failed" else _ENDS[name], reason, message)
        elif name == "Admitted" and holds:
            yield _Row(time, "admitted", name, message, queue=queue)
        elif name == "Evicted" and holds:
            yield _Row(time, disruption_in(name, reason, message) or "evicted", reason, message)
        elif name == "Evicted" and message.startswith(_RECALLED):
            message = message.removeprefix(_RECALLED)
            what = "preempted" if message.startswith("Preempted ") else "evicted"
            yield _Row(time, what, name, message, origin=RecordOrigin.RECALLED)
        elif name == "QuotaReserved" and time and is_pending and message:
            yield _Row(time, "", "Pending", message)
        elif (
            name == "Unschedulable"
            and time
            and holds
            and dig(body, "status", "phase") in ("Pending", "Inqueue")
        ):
            yield _Row(time, "", name, message)
    phase = dig(body, "status", "state", "phase") or dig(body, "status", "jobDeploymentStatus")
    if phase in _ENDS and not has_ended:
        message = dig(body, "status", "state", "message") or dig(body, "status", "message")
        yield _Row(dig(body, "status", "state", "lastTransitionTime"), _ENDS[phase], phase, message)


def status_records(case: Case, pods: Iterable[Obj]) -> pd.DataFrame:
    kinds = dict.fromkeys((*(kind for _, kind in workload_kinds(case)), *GROUP_KINDS))
    older = {obj for obj in case.objects.superseded if obj.kind == "Pod" or obj.kind in kinds}
    every = (*pods, *(obj for kind in kinds for obj in case.objects.of(kind)))
    objects = [obj for obj in (*every, *filter(older.__contains__, case.objects.superseded)) if obj.name]
    objects = [obj for obj in objects if not obj.proposal]
    found = [list(_of_pod(obj) if obj.kind == "Pod" else _of_job(obj)) for obj in objects]
    rows = [row for own in found for row in own]
    if not rows:
        return records_of(0)
    of_row = np.repeat(np.arange(len(objects)), list(map(len, found)))
    times, *texts, origins = zip(*rows, strict=True)
    at = parsed_times(pa.array(times, pa.string()))
    frame = records_of(
        len(rows),
        first=at,
        last=at,
        kind=text([obj.kind for obj in objects]).take(of_row),
        namespace=text([obj.namespace for obj in objects]).take(of_row),
        object=text([obj.name for obj in objects]).take(of_row),
        source=text([obj.source for obj in objects]).take(of_row),
        line=np.array([obj.line or 0 for obj in objects])[of_row],
        origin=origins,
        **dict(zip(_Row._fields[1:-1], map(text, texts), strict=True)),
    )
    is_over = np.array([obj in older or _is_deactivated(obj) for obj in objects])
    is_standing = (frame["what"] == "").to_numpy(bool) & ~is_over[of_row]
    frame.loc[is_standing, "type"] = STANDING
    frame.loc[is_standing, "last"] = frame.groupby("source")["first"].transform("max")[is_standing]
    # What a later dump lacks still waited when the earlier one was taken.
    is_gone = np.array([obj in older and case.objects.get(obj.ref) is None for obj in objects])
    if (was_standing := (frame["what"] == "").to_numpy(bool) & is_gone[of_row]).any():
        taken_at = frame["source"][was_standing].map(cache(partial(_taken_at, case)))
        frame.loc[was_standing, "last"] = np.maximum(taken_at, frame["first"][was_standing])
    return frame


def _taken_at(case: Case, source: str) -> int:
    """The last time in a file. It is unknown for one that holds several dumps."""
    own = [obj for obj in (*case.objects, *case.objects.superseded) if obj.source == source]
    is_one_dump = len({(obj.group, obj.ref) for obj in own}) == len(own)
    time = latest_time(obj.passing() for obj in own) if is_one_dump else None
    return to_micros(time) if time else UNKNOWN
