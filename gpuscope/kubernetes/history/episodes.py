"""Episodes: which job waited from when to when, stopped by what, and what ended it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuscope.core.coded import as_plain, encoded, plain
from gpuscope.core.log_tables import EPISODES
from gpuscope.core.ordering import stable_order
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.state import Ints, Mask
from gpuscope.kubernetes.history.columns import (
    NOW_OF_AGES,
    SECOND,
    UNKNOWN,
    among,
    as_times,
    changes,
    chosen,
    coded_text,
    first_given,
    is_dated,
    mapped,
    nearest,
    nearest_among,
    or_missing,
    previous,
    repeated_text,
    seconds_between,
    split_paths,
    stacked,
    text,
    text_at,
    text_codes,
)
from gpuscope.kubernetes.history.demands import Demands
from gpuscope.kubernetes.history.event_verdicts import timeline_of_waits
from gpuscope.kubernetes.history.happenings import Timeline
from gpuscope.kubernetes.history.queue_changes import JUST_AROUND, with_quota_changes
from gpuscope.kubernetes.history.records import RecordOrigin
from gpuscope.kubernetes.history.silent_waits import silent_waits
from gpuscope.kubernetes.history.turning_points import ENDINGS, NOT_MENTIONED, TurningPoints, turning_points
from gpuscope.kubernetes.history.verdict_rows import LATE_NEWS, UNSAID, all_coded, autoscalers
from gpuscope.kubernetes.history.verdicts import coded_verdicts

#: A scheduler renews its event while a pod waits, and the API server keeps one for an hour.
_EVENT_LIFE = 3600 * SECOND
_SUCCEEDED = "stopped by something else"
#: What an episode takes from its first refusal.
_OF_REFUSAL = ("unit", "kind", "queue", "verdict", "system", "code", "resource", "source", "line")


def episodes_table(case: Case) -> pd.DataFrame:
    return as_table(original(case), waits(original(case)))


def as_table(case: Case, found: pd.DataFrame) -> pd.DataFrame:
    """The public form of `waits`."""
    # Older snapshots hold their logs' episodes, and too little of the verdicts to find them again.
    stored = case.testimony(EPISODES)
    if found.empty:
        return stored
    if len(stored):
        found = found[~found["unit"].isin(stored["job"])]
    texts = (
        "system",
        "queue",
        "code",
        "resource",
        "basis",
        "stopped_by",
        "changed_before",
        "ended_by",
        "source",
    )
    table = EPISODES.from_columns(
        {name: or_missing(found[name]) for name in texts}
        | {name: found[name].to_numpy() for name in ("seconds", "ongoing", "gpus")}
        | {"job": found["unit"].array, "start": as_times(found["start"]), "end": as_times(found["end"])}
        | {"gpu_hours": (found["gpus"] * found["seconds"] / 3600).to_numpy()}
        | {"line": found["line"].mask(found["line"] == 0).to_numpy()}
    )
    if stored.empty:
        return table
    return EPISODES.concat([stored, table]).sort_values(["start", "job"], kind="stable", ignore_index=True)


@derived()
def waits(case: Case) -> pd.DataFrame:
    """The episodes by their start, with columns of `verdicts`, and with times as integers."""
    every, past = coded_verdicts(case), timeline_of_waits(case)
    found = _told_waits(case, past, every)
    if past and len(silent := silent_waits(past, found)):
        found = stacked([found, silent])
        found = found.take(_by_start(found["start"].to_numpy(), found["unit"], np.arange(len(found))))
        found = found.reset_index(drop=True)
    if found.empty:
        return pd.DataFrame()
    if past:
        _add_demands(Demands(past), found)
    found["basis"] = text(["reported", ""]).take(among(found["code"], "").astype(np.int64))
    return with_quota_changes(case, found, every)


def _told_waits(case: Case, past: Timeline | None, every: pd.DataFrame) -> pd.DataFrame:
    told, points = turning_points(_under_their_groups(past, every) if past else every, autoscalers(case))
    if not points.waits.any():
        return pd.DataFrame()
    refusals = points.take(points.waits)
    found = _stretches(_whole_waits(case, past, points, refusals, told), refusals, told)
    if len(found):
        found["gpus"] = np.where(found["gpus"].isna(), _gpus_given(found, points, told), found["gpus"])
        _mark_reservations(found)
    return found


def _mark_reservations(found: pd.DataFrame) -> None:
    """A wait that one for admission checks follows did not end with the admission."""
    is_check = among(found["verdict"], "queued") & among(found["code"], "queue-waiting")
    if is_check.any():
        at = np.where(is_check, found["start"], found["end"])
        is_before = among(found["ended_by"], "admitted") & ~is_check
        check = nearest_among(found["number"].to_numpy(), at, is_before, is_check, LATE_NEWS)
        found["ended_by"] = found["ended_by"].mask(check >= 0, "quota reserved")


def _under_their_groups(past: Timeline, rows: pd.DataFrame) -> pd.DataFrame:
    """A gang scheduler speaks of a job's group and of each of its pods. They wait as one."""
    of_group = among(rows["kind"], "PodGroup") & rows["waits"].to_numpy()
    if not of_group.any() or among(rows["kind"], "PodGroup").all():
        return rows
    rows = plain(rows)
    namespaces, names = split_paths(rows["unit"])
    named = past.names.added_to(
        pd.DataFrame({"kind": rows["kind"], "namespace": namespaces, "object": names})
    )
    of_pod = among(rows["kind"], "Pod")
    joins = rows["waits"].to_numpy() | among(rows["verdict"], "bound")
    joins |= ~of_pod & among(rows["verdict"], "finished", "failed")
    joins &= ~among(rows["kind"], "PodGroup", "Workload")
    group = nearest_among(named["job_number"].to_numpy(), rows["first"].to_numpy(), joins, of_group)
    moved = {
        name: rows[name].mask(group >= 0, text_at(rows[name], group)) for name in ("unit", "kind", "system")
    }
    return all_coded(rows.assign(**moved, gpus=rows["gpus"].mask(group >= 0)))


def _whole_waits(
    case: Case, past: Timeline | None, points: TurningPoints, refusals: TurningPoints, rows: pd.DataFrame
) -> pd.DataFrame:
    """A row for each unbroken wait. `vagueness` is its refusals' least, and -1 if it is no real wait."""
    starts = np.flatnonzero(changes(refusals.wait))
    firsts, lasts, ongoing = (refusals.of(rows[name]) for name in ("first", "last", "ongoing"))
    is_logged = refusals.of(rows["origin"]) == RecordOrigin.VERDICT

    def latest(times: Ints, which: Mask) -> Ints:
        return (
            np.maximum.reduceat(np.where(which, times, -1), starts)
            if which.any()
            else np.full(len(starts), -1)
        )

    opening, start = refusals.row.take(starts), firsts.take(starts)
    is_queued = among(rows["kind"], "Workload").take(opening)
    logged_until, told_until = latest(lasts, is_logged), latest(lasts, ~is_logged)
    last = np.maximum(logged_until, told_until)
    # A log knows which of its runs last to its end, unless a later log goes on from there.
    is_open = latest(lasts, ongoing & is_logged) >= np.maximum(latest(firsts, is_logged), 0)
    now = round(case.facts.as_of.timestamp() * SECOND) if case.facts.as_of else UNKNOWN
    now_of = np.where(last > NOW_OF_AGES // 2, NOW_OF_AGES, now)
    is_fresh = (now_of - told_until <= _EVENT_LIFE) | (told_until == UNKNOWN)
    is_open |= is_fresh & (told_until >= 0) & ((logged_until < 0) | (told_until > logged_until + SECOND))
    # A queue says nothing more of a job until something changes.
    is_open |= is_queued
    closing = np.full(points.wait[-1] + 1, -1)
    ends = np.flatnonzero(~points.waits)
    closing[points.wait.take(ends)] = points.row.take(ends)
    closing = closing.take(refusals.wait.take(starts))
    is_unended = (closing < 0) & np.roll(changes(refusals.number.take(starts)), -1)
    goes_on = is_open & is_unended
    if past and goes_on.any():
        still = plain(rows[["kind", "unit", "first", "source"]].iloc[opening[goes_on]])
        goes_on[goes_on] = ~_is_gone(past, still)
    goes_on |= (latest(lasts, ongoing & ~is_logged) >= 0) & is_unended
    ending = text_at(rows["verdict"], closing)
    is_exact = among(ending, *ENDINGS)
    end = np.where(goes_on, now_of, np.where(is_exact, rows["first"].to_numpy().take(closing), UNKNOWN))
    end = np.maximum(end, last)

    vagueness = np.minimum.reduceat(refusals.of(rows["vagueness"]), starts)
    is_once = np.add.reduceat(refusals.of(rows["count"]), starts) == 1
    is_brief, is_unsaid = (end - start < JUST_AROUND) & ~goes_on, vagueness == UNSAID
    is_momentary = is_brief & (is_unsaid | (is_once & ~is_queued))
    # That a job entered a queue proves a wait only up to an admission, or to the end of the data.
    is_unproven = is_unsaid & ~is_exact & ~goes_on
    whole = {"start": start, "last": last, "end": end, "ongoing": goes_on}
    whole["vagueness"] = np.where(is_momentary | is_unproven, -1, vagueness)
    words = [ENDINGS.get(verdict, NOT_MENTIONED) for verdict in encoded(ending).dictionary.to_pylist()]
    ended_by = chosen(goes_on, "", coded_text(text(words)).take(text_codes(ending)))
    return pd.DataFrame(whole | {"ended_by": ended_by}, copy=False)


def _is_gone(past: Timeline, whole: pd.DataFrame) -> Mask:
    """Whether a complete listing that is no older than the wait lacks the object, or shows it past that."""
    case, demands = past.case, Demands(past)
    statuses = past.records[past.records["origin"] == RecordOrigin.STATUS]
    sources = set(statuses["source"].unique())
    listed_at = max(statuses["first"].to_numpy().max(initial=UNKNOWN), UNKNOWN)
    gone = []
    for kind, unit, start, source in whole[["kind", "unit", "first", "source"]].to_numpy().tolist():
        namespace, _, name = unit.rpartition("/")
        obj = case.objects.get(Ref(kind, namespace or None, name))
        if kind == "Workload":
            is_over = case.facts.covers(kind, namespace or None) and not demands.has_workload(unit)
        elif obj is None or obj.proposal:
            is_over = case.facts.covers(kind, namespace or None)
        else:
            phase = obj.get("status", "phase")
            is_over = bool(obj.get("spec", "nodeName")) or phase not in (
                None,
                "Pending",
                "Inqueue",
                "Unknown",
            )
        is_newer = start > listed_at > UNKNOWN and start < NOW_OF_AGES // 2 and source not in sources
        gone.append(is_over and not is_newer)
    return np.array(gone, bool)


def _stretches(whole: pd.DataFrame, refusals: TurningPoints, rows: pd.DataFrame) -> pd.DataFrame:
    """Refusals in a row with one cause."""
    refusals = refusals._replace(wait=np.cumsum(changes(refusals.wait)) - 1)
    refusals = refusals.take(
        refusals.of(rows["vagueness"]) == whole["vagueness"].to_numpy().take(refusals.wait)
    )
    if not len(refusals.row):
        return pd.DataFrame()
    # At a lower verbosity the same words come without the numbers that tell a cause from its sibling.
    is_sibling = among(rows["verdict"], "overused").take(refusals.row)
    if is_sibling.any():
        is_sibling &= ~changes(refusals.of(rows["verdict"]), refusals.of(rows["message"]))
    fullest = _with_resources(refusals, rows)
    is_new = changes(refusals.wait, fullest.of(rows["resource"]))
    is_new |= changes(refusals.of(rows["code"])) & ~is_sibling
    opening = fullest.take(is_new)
    own = {name: whole[name].to_numpy().take(opening.wait) for name in ("start", "last", "end", "ongoing")}
    is_first, first = changes(opening.wait), refusals.take(is_new).of(rows["first"])
    is_last = np.roll(is_first, -1)
    last = np.maximum.reduceat(refusals.of(rows["last"]), np.flatnonzero(is_new))
    start = np.where(is_first, own["start"], first)
    end = np.where(is_last, own["end"], np.maximum(np.roll(first, -1), last))
    times = {"start": start, "end": end, "last": np.where(is_last, own["last"], last)}
    times |= {"seconds": seconds_between(start, end), "ongoing": own["ongoing"] & is_last}
    times["gpus"] = _mean_gpus(refusals.of(rows["gpus"]), refusals.of(rows["first"]), is_new, end)

    # Text is costly to copy, so it is taken only once the order is known.
    order = _by_start(start, rows["unit"], opening.row)
    found = plain(rows[[*_OF_REFUSAL, "message"]].iloc[opening.row.take(order)].reset_index(drop=True))
    ended_by = chosen(~is_last, _SUCCEEDED, whole["ended_by"].array.take(opening.wait))
    return found.rename(columns={"message": "stopped_by"}).assign(
        **{name: values.take(order) for name, values in times.items()},
        number=opening.number.take(order),
        ended_by=as_plain(encoded(ended_by.take(order))),
        changed_before=repeated_text("", len(found)),
    )


def _mean_gpus(gpus: Any, since: Ints, is_new: Mask, ends: Ints) -> Any:
    """Of each stretch of refusals, over its time. Ray's backlog of like tasks grows and drains."""
    starts = np.flatnonzero(is_new)
    if not (np.abs(np.diff(gpus)[~is_new[1:]]) > 0).any():
        return gpus.take(starts)
    until = np.roll(since, -1)
    until[np.roll(is_new, -1)] = ends
    weights = np.where(np.isnan(gpus), 0, np.maximum(until - since, 1))
    sums, lengths = (np.add.reduceat(each, starts) for each in (np.nan_to_num(gpus) * weights, weights))
    return np.round(sums / np.where(lengths > 0, lengths, np.nan), 4)


def _with_resources(refusals: TurningPoints, rows: pd.DataFrame) -> TurningPoints:
    """A refusal that leaves out the resource gives way to a neighbour with the same cause that names it."""
    is_bare = among(rows["resource"], "").take(refusals.row)
    is_new = changes(refusals.wait, refusals.of(rows["code"]))
    if not (changes(is_bare) & ~is_new).any():
        return refusals
    places = np.arange(len(is_bare))
    named = nearest_among(np.cumsum(is_new, dtype=np.int64), places, is_bare, ~is_bare)
    return refusals._replace(row=refusals.row.take(np.where(named < 0, places, named)))


def _by_start(start: Ints, units: pd.Series[Any], places: Ints) -> Ints:
    """Those without a date come last. Names are compared only if two waits start at once."""
    order = stable_order(when := np.where(is_dated(start), start, start.max() + 1))
    if changes(when.take(order)).all():
        return order
    keys = pa.table({"when": when, "unit": encoded(units).take(places).dictionary_decode()})
    return np.asarray(pc.sort_indices(keys, [("when", "ascending"), ("unit", "ascending")]), np.int64)


def _gpus_given(found: pd.DataFrame, points: TurningPoints, rows: pd.DataFrame) -> Any:
    """What a job was given when its wait ended."""
    if rows["gpus"].isna().all():
        return math.nan
    bound = points.take(among(rows["verdict"], "bound").take(points.row))
    at, gpus = bound.of(rows["first"]), bound.of(rows["gpus"]) * bound.of(rows["count"])
    together = np.cumsum(changes(bound.number) | (at - previous(at) > JUST_AROUND)) - 1
    sums = np.append(np.bincount(together, gpus)[together], math.nan)
    given = nearest(
        found["number"].to_numpy(), found["last"].to_numpy(), bound.number, at, direction="forward"
    )
    return sums[given]


def _add_demands(demands: Demands, found: pd.DataFrame) -> None:
    if found["gpus"].isna().any() or (found["queue"] == "").any():
        found["gpus"] = found["gpus"].fillna(pd.Series(demands.gpus_lacking(found), found.index))
        found["queue"] = first_given(found["queue"], mapped(found, ("kind", "unit"), demands.queue))
