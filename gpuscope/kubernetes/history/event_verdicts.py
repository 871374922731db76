"""The verdicts that events, conditions and timestamps give."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.coded import encoded, plain
from gpuscope.core.log_tables import VERDICTS
from gpuscope.engine.case import Case, derived
from gpuscope.kubernetes.cluster import pods
from gpuscope.kubernetes.history.causes import FITS_IN_PART, VAGUE, Cause
from gpuscope.kubernetes.history.columns import (
    SECOND,
    UNKNOWN,
    among,
    first_given,
    is_dated,
    mapped,
    nearest_among,
    numbered,
    split_paths,
    stacked,
    text,
)
from gpuscope.kubernetes.history.fields import fields_in
from gpuscope.kubernetes.history.happenings import ADMITTED, FEW_PODS, STOPPED, Timeline, timeline
from gpuscope.kubernetes.history.records import RecordOrigin, said
from gpuscope.kubernetes.history.reservations import RESERVED
from gpuscope.kubernetes.history.statuses import QUEUED, STANDING, STILL_QUEUED
from gpuscope.kubernetes.history.verdict_rows import (
    ENTERED,
    EXACT,
    HAPPENED,
    LATE_NEWS,
    NO_CAUSE,
    OF_AUTOSCALER,
    OF_WHOLE_GANG,
    QUEUED_AGAIN,
    REFUSED,
    STILL_STANDING,
    UNSAID,
    UNTIMED,
    VAGUE_CAUSE,
    autoscalers,
    causes_in,
    verdict_rows,
)

#: By the reason of an event.
REFUSALS = {
    **dict.fromkeys(("FailedScheduling", "Unschedulable", "UnschedulableOnNodePool", "PodUnschedulable",
                     "FilteringFailed"), "unschedulable"),
    **dict.fromkeys(("Pending", "Inadmissible", "WaitingForQuota", "ExceedsMaxQuota", "NoMatchingFlavor",
                     "TopologyPlacementFailed", "WaitingForPreemptedWorkloads", "Misconfigured",
                     "WaitingForPodsReady"), "pending"),
    **dict.fromkeys(("FailedCreate", "FailedCreatePod", "FailedToCreateWorkerPod", "FailedToCreateHeadPod"),
                    "reject"),
    "NotTriggerScaleUp": "no scale-up",
    STILL_QUEUED: "queued",
}  # fmt: skip
_OTHER_VERDICTS = {"TriggeredScaleUp": "scale-up", "Nominated": "scale-up", "QuotaReserved": "reserved",
                   "SuccessfulCreate": "created", "SuccessfulCreatePod": "created"}  # fmt: skip
_DEACTIVATED = "Deactivated|InactiveWorkload|MaximumExecutionTimeExceeded"
_BY_VERB = {"admitted": "admitted", "placed": "bound", "preempted": "evicted", "evicted": "evicted"}


@derived()
def timeline_of_waits(case: Case) -> Timeline | None:
    """Without the pods that were never refused, if they are many. None if logs' verdicts are all there is."""
    every = case.objects.of("Pod")
    if said(case).empty and not any(obj.in_kubernetes for obj in case.objects):
        return None
    if len(every) <= FEW_PODS:
        return timeline(case)
    records, runs = said(case), case.testimony(VERDICTS)
    refused = {
        *records["object"][among(records["reason"], *REFUSALS)],
        *split_paths(pd.Series(text(encoded(runs["job"]).dictionary)))[1],
    }
    is_unplaced = (pods(case).node_name < 0).tolist()
    return Timeline(
        case, [pod for pod, waits in zip(every, is_unplaced, strict=True) if waits or pod.name in refused]
    )


def event_verdicts(past: Timeline) -> pd.DataFrame:
    refusals = _from_one_channel(_said_verdicts(past))
    rows = stacked([refusals, _happened_verdicts(past), _checks(past), _deletions(past), _replacements(past)])
    return _refusals_after_stops(_with_stated_waits(past, rows))


def _with_stated_waits(past: Timeline, rows: pd.DataFrame) -> pd.DataFrame:
    """The event that ends a wait may say how long it was. It counts if nothing else shows its start."""
    records, parts = past.records, [rows]
    entries = (entry for system in past.case.systems for entry in system.entries)
    for entry in (entry for entry in entries if "waited_for" in entry.fields):
        told = records[among(records["reason"], entry.event) & is_dated(records["first"])]
        found = fields_in(entry, told["message"][told["origin"] < RecordOrigin.STATUS])
        length = pd.to_numeric(found["waited"].astype(object), errors="coerce") * SECOND
        length = length[length.between(LATE_NEWS, told["first"][found.index])].astype(np.int64)
        if length.empty:
            continue
        own = _with_programs(past.case, past.names.added_to(told.loc[length.index]))
        start, code = own["first"].to_numpy() - length.to_numpy(), entry.fields["waited_for"]
        both = stacked([rows[["unit"]], own[["unit"]]])
        is_stated, at = np.arange(len(both)) >= len(rows), np.append(rows["first"], start)
        is_shown = np.append(rows["waits"], np.zeros(len(own), bool)) & (not code)
        is_new = nearest_among(numbered(both["unit"]), at, is_stated, is_shown, LATE_NEWS)[is_stated] < 0
        stated = verdict_rows(
            own,
            verdict="queued",
            message=own["message"].array if code else "",
            code=code,
            waits=True,
            count=1,
            first=start,
            last=start,
            order=start + LATE_NEWS // 2,  # its length is rounded, and it follows the wait before it
            vagueness=EXACT if code else UNSAID,
        )
        parts.append(stated[is_new])
    return stacked(parts) if parts[1:] else rows


def _refusals_after_stops(rows: pd.DataFrame) -> pd.DataFrame:
    """A job that runs is not refused, so a refusal in the second of its stop came after that."""
    is_stop = among(rows["verdict"], "preempted", "evicted")
    if not is_stop.any():
        return rows
    second = numbered(rows["unit"], rows["order"] // SECOND)
    is_start = among(rows["verdict"], "admitted", "reserved", "bound")
    follows = rows["waits"].to_numpy() & np.isin(second, np.setdiff1d(second[is_stop], second[is_start]))
    # A condition's time is cut to the second, and an event's need not be.
    stopped_at = rows["order"].where(is_stop, UNKNOWN).groupby(second).transform("max")
    return rows.assign(
        order=np.where(follows, np.maximum(rows["order"], stopped_at), rows["order"]),
        tie=np.where(follows, np.maximum(rows["tie"], QUEUED_AGAIN), rows["tie"]),
    )


def _replacements(past: Timeline) -> pd.DataFrame:
    """An object is gone once another has its name: one with another uid, or one that was created later."""
    records = past.records
    is_told = (records["origin"] == RecordOrigin.EVENT) & (records["uid"] != "")
    is_new = (records["origin"] == RecordOrigin.STATUS) & (records["what"] == "submitted")
    rows = records[
        (is_told | is_new) & among(records["kind"], "Pod", "Workload") & (records["first"] > UNKNOWN)
    ]
    refused = rows[among(rows["reason"], *REFUSALS)]
    # The Workload of a job that is submitted again has another name.
    rows = rows[rows["object"].isin(refused["object"].unique()) | among(rows["kind"], "Workload")]
    if rows["uid"].nunique() <= 1 and not is_new.any():
        return verdict_rows(rows[:0])
    rows = past.names.added_to(rows)
    spans = rows.groupby([numbered(rows["kind"], rows["unit"]), numbered(rows["object"], rows["uid"])])
    lives = rows.iloc[np.unique(spans.ngroup(), return_index=True)[1]].assign(
        first=spans["first"].min().to_numpy(), last=spans["last"].max().to_numpy()
    )
    lives = lives.sort_values("first", kind="stable")
    name = numbered(lives["kind"], lives["unit"])
    heard = lives["last"].where(lives["uid"] != "", UNKNOWN).groupby(name).cummax()
    before = heard.groupby(name).shift(fill_value=UNKNOWN)
    lives = lives[(before > UNKNOWN) & (before + SECOND < lives["first"])]
    return verdict_rows(
        lives, verdict="gone", message="", first=UNKNOWN, last=UNKNOWN, order=lives["first"] - 1
    )


def _program(case: Case, kind: str, reporter: str, worded_by: str) -> str:
    """The name that the program has in `episodes` when it is its log that is read."""
    for system in case.systems:
        # Kubernetes has a Workload of its own, which no queue holds.
        is_own_kind = kind == "Workload" and system.keys.queue and any(k.kind == kind for k in system.kinds)
        if is_own_kind or reporter in system.schedulers or reporter.startswith(f"{system.name}-"):
            worded_by = system.name
            break
        if system.growth and any(reporter == each.pod_name for each in system.programs):
            return reporter
    return "kube-scheduler" if worded_by in ("kube", "") and kind == "Pod" else worded_by or reporter


def _with_programs(case: Case, rows: pd.DataFrame, worded_by: Any = "") -> pd.DataFrame:
    rows = rows.assign(worded_by=worded_by)
    system = mapped(rows, ("kind", "reporter", "worded_by"), cache(partial(_program, case)))
    return rows.assign(system=system, plugin=first_given(rows["reporter"], system))


def _said_verdicts(past: Timeline) -> pd.DataFrame:
    """A series of events may span several waits, so its first and its last count apart."""
    case, records = past.case, past.records
    verdicts = REFUSALS | _OTHER_VERDICTS
    rows = records[among(records["reason"], *verdicts) & (records["what"] == "").to_numpy(bool)]
    is_of_job = rows["kind"].isin(["Workload", "Pod", "PodGroup"]) | rows["reason"].str.contains("Create")
    rows = past.names.added_to(rows[is_of_job & ~rows["message"].str.startswith("skip schedule deleting")])
    waits = among(rows["reason"], *REFUSALS)
    read = plain(causes_in(case, rows["message"].where(waits, ""), *Cause._fields))
    is_by_api_server = rows["reason"].str.contains("Create") & read["system"].isin(["kube", ""])
    rows = _with_programs(case, rows, read["system"].mask(is_by_api_server, "kubernetes"))
    is_standing = among(rows["type"], STANDING)
    vagueness = np.select(
        [
            among(rows["reason"], STILL_QUEUED),
            among(read["code"], ""),
            among(read["rule"], FITS_IN_PART),
            among(rows["system"], *autoscalers(case)) | among(read["system"], *autoscalers(case)),
            among(read["code"], *VAGUE),
            # A condition has the time of the first refusal, and the words of the last.
            rows["origin"] == RecordOrigin.STATUS,
        ],
        [UNSAID, NO_CAUSE, OF_WHOLE_GANG, OF_AUTOSCALER, VAGUE_CAUSE, UNTIMED],
        EXACT,
    )
    single = verdict_rows(
        rows,
        verdict=mapped(rows, ["reason"], verdicts.__getitem__),
        code=read["code"].array,
        resource=read["resource"].array,
        queue=read["queue"].array,
        waits=waits,
        ongoing=is_standing,
        tie=np.where(is_standing & (vagueness != UNSAID), STILL_STANDING, np.where(waits, REFUSED, HAPPENED)),
        vagueness=vagueness,
    )
    is_series = (single["last"] > single["first"]).to_numpy() & ~is_standing
    lasts = single[is_series].assign(first=lambda own: own["last"], order=lambda own: own["last"], count=1)
    single["last"] = np.where(is_series, single["first"], single["last"])
    single["count"] = np.where(is_series, np.maximum(single["count"] - 1, 1), single["count"])
    return stacked([single, lasts])


def _happened_verdicts(past: Timeline) -> pd.DataFrame:
    found = past.happenings
    found = found.assign(first=found["at"], last=found["at"], count=1)
    # A queue holds a job from when it is submitted, and again from when it is preempted.
    entering = past.names.added_to(
        past.records[
            among(past.records["reason"], QUEUED)
            | (
                among(past.records["kind"], "Workload")
                & (past.records["origin"] == RecordOrigin.LOG).to_numpy()
            )
        ].query("what == 'submitted'")
    )
    is_queued = among(found["what"], "submitted") & found["unit"].isin(entering["unit"]).to_numpy(bool)
    is_by_queue = among(found["kind"], "Workload") | among(found["reason"], "Stopped")
    is_off = among(found["what"], "evicted") & found["reason"].str.contains(_DEACTIVATED).to_numpy(bool)
    is_requeued = among(found["what"], "evicted") & ~is_off
    if is_requeued.any():  # an eviction that does not say why may be for good
        units, is_admission = numbered(found["unit"]), among(found["what"], "admitted")
        later = nearest_among(units, found["at"].to_numpy(), is_requeued, is_admission, direction="forward")
        is_requeued &= (later >= 0) | found["reason"].str.startswith("EvictedDueTo").to_numpy(bool)
    is_timed = (found["origin"] != RecordOrigin.RECALLED).to_numpy()
    is_queued |= (among(found["what"], "preempted") | is_requeued) & is_by_queue & is_timed
    # A job may be preempted in the moment in which it ends.
    is_stop, is_end = among(found["what"], "preempted"), among(found["what"], "finished", "failed")
    end = nearest_among(
        numbered(found["unit"]), found["at"].to_numpy(), is_stop, is_end, LATE_NEWS, "backward"
    )
    is_queued &= end < 0
    found["kind"] = found["kind"].mask(is_queued | among(found["what"], "admitted"), "Workload")
    found = _with_programs(past.case, found)
    verdict = pd.Series(mapped(found, ["what"], lambda what: str(_BY_VERB.get(what, what))), found.index)
    verdict = verdict.mask(is_off, "deactivated").mask(among(found["type"], RESERVED), "reserved")
    found["verdict"] = verdict.mask(is_stop & is_by_queue, "preempted")
    others = found[(found["what"] != "submitted") & (found["origin"] != RecordOrigin.VERDICT)]
    message = others["message"].mask(others["what"] == "placed", "to node " + others["node"])
    message = message.mask((others["what"] == "placed") & (others["node"] == ""), others["message"])
    return stacked(
        [
            verdict_rows(
                others,
                message=message.mask(others["by"] != "", "for " + others["by"]).array,
                tie=HAPPENED,
            ).iloc[np.argsort(others["stage"].to_numpy(), kind="stable")],
            verdict_rows(
                found[is_queued],
                verdict="queued",
                message="",
                waits=True,
                vagueness=UNSAID,
                tie=np.where(found["what"][is_queued] == "submitted", ENTERED, QUEUED_AGAIN),
            ),
        ]
    )


def _checks(past: Timeline) -> pd.DataFrame:
    """A job that has its quota and is not admitted waits for admission checks."""
    found = past.happenings
    if not (is_reserved := among(found["type"], RESERVED)).any():
        return verdict_rows(past.records[:0])
    found = _with_programs(past.case, found.assign(first=found["at"], last=found["at"], count=1))
    at, is_turn = found["at"].to_numpy(), (found["stage"] >= ADMITTED).to_numpy() & ~is_reserved
    after = nearest_among(numbered(found["unit"]), at, is_reserved, is_turn, direction="forward")
    waits = is_reserved & ((after < 0) | (at[after] - at >= LATE_NEWS))
    ends = found.iloc[after[waits & (after >= 0)]]
    return stacked(
        [
            verdict_rows(
                found[waits], verdict="queued", message="", code="queue-waiting", waits=True, tie=QUEUED_AGAIN
            ),
            verdict_rows(ends[ends["stage"] == STOPPED], verdict="unreserved"),
        ]
    )


def _deletions(past: Timeline) -> pd.DataFrame:
    """Only its owner's event tells that a pod was deleted."""
    told = past.records[among(past.records["reason"], "SuccessfulDelete", "SuccessfulDeletePod")]
    parts = [verdict_rows(told[:0])]
    entries = (entry for system in past.case.systems for entry in system.entries if len(told))
    for entry in (entry for entry in entries if entry.fields.get("child_kind") == "Pod"):
        found = fields_in(entry, told["message"])
        own = told.loc[found.index]
        unit = (own["namespace"] + "/" + found["child"]).str.removeprefix("/")
        # Its time is cut to the second, and the scheduler may still be at work on the pod.
        parts.append(
            verdict_rows(
                own,
                unit=unit.array,
                kind="Pod",
                verdict="deleted",
                order=own["last"] + SECOND,
                first=own["last"],
            )
        )
    return stacked(parts)


def _from_one_channel(rows: pd.DataFrame) -> pd.DataFrame:
    """A controller may log its events, and kubectl's table may stand beside the objects."""
    is_said = (rows["origin"] < RecordOrigin.STATUS).to_numpy()
    keys = numbered(rows["unit"], rows["system"], rows["verdict"])
    is_better = np.zeros(len(rows), bool)
    is_covered = np.zeros(len(rows), bool)
    for origin in np.unique(rows["origin"][is_said]):
        own = (rows["origin"] == origin).to_numpy()
        if is_better.any():
            times = rows["first"].where(is_better).groupby(keys)
            since, until = times.transform("min"), times.transform("max")
            is_inside = rows["first"].between(since - SECOND, until + SECOND).to_numpy()
            is_covered |= own & (is_inside | (since.notna().to_numpy() & ~is_dated(rows["first"])))
        is_better |= own
    return rows[~is_covered]
