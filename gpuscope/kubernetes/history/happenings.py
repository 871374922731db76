"""What happened to each job. Several sources show most happenings, and each counts once."""

from __future__ import annotations

from functools import cached_property
from typing import Any, get_args

import numpy as np
import pandas as pd

from gpuscope.core.coded import plain
from gpuscope.core.log_tables import HISTORY, VERDICTS
from gpuscope.core.memo import memoized
from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.core.wording import without_uid
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.state import Ints, Mask
from gpuscope.kubernetes.cluster import pods
from gpuscope.kubernetes.history.columns import (
    SECOND,
    UNKNOWN,
    among,
    as_times,
    changes,
    first_given,
    first_in_group,
    is_dated,
    mapped,
    micros,
    nearest_among,
    numbered,
    or_missing,
    paths,
    previous,
    rows_where,
    split_paths,
    stacked,
    text_at,
)
from gpuscope.kubernetes.history.fields import fields_in
from gpuscope.kubernetes.history.job_names import JobNames
from gpuscope.kubernetes.history.records import RecordOrigin, records_of, said
from gpuscope.kubernetes.history.reservations import (
    RESERVED,
    before_checks,
    tells_of_checks,
    with_reservations,
)
from gpuscope.kubernetes.history.statuses import GROUP_KINDS, status_records
from gpuscope.kubernetes.statements.outcomes import TOLD_BY_WORDS, what_happened
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.messages.catalog import Entry, What

#: The `stage` of a happening. Sources may disagree on the verb within a stage.
SUBMITTED, ADMITTED, PLACED, STARTED, STOPPED, ENDED = range(6)
_STAGES = np.array([SUBMITTED, ADMITTED, PLACED, STARTED, STOPPED, STOPPED, ENDED, ENDED])
#: Of two verbs of one stage, the first says more.
_VERBS = pd.Index(get_args(What))
#: Two sources mean the same happening if their times are this close. Controllers relay news late.
_SAME_MOMENT = 30 * SECOND
#: A pod that is stopped may take this long to end.
GRACE = 600 * SECOND
#: The statuses of so many pods are quicker to read once than to choose from.
FEW_PODS = 2000
_RESERVATION = "QuotaReserved"
_DETAILS = ("by", "node", "queue", "amounts", "message")


class Timeline:
    """All records, and the happenings among them. Of pods, only the statuses of the `chosen` are read."""

    def __init__(self, case: Case, chosen: list[Obj]) -> None:
        self.case = case
        records = stacked([said(case), status_records(case, chosen), _from_verdicts(case)])
        self.records = _with_verbs(case, records)

    @cached_property
    def names(self) -> JobNames:
        return JobNames(self.case, self.records)

    @cached_property
    def happenings(self) -> pd.DataFrame:
        """With `at`, `pod`, `stage` and the columns of `JobNames.added_to`, by subject and then by time.

        `shown` is false where other rows tell the same: those of a job's pods, or that of a pod's job.
        A reservation of quota is not shown either.
        """
        seen = rows_where(self.records, self.records["what"] != "")
        seen = self.names.added_to(_with_repeats(_with_fields(self.case, seen)))
        seen = with_reservations(seen)
        if len(held := self._held_by_checks(seen)):
            seen = stacked([seen, held])
        is_own = (seen["kind"] == seen["job_kind"]) | seen["kind"].isin(GROUP_KINDS) | (seen["reason"] != "")
        seen = seen[is_own | (seen["what"] != "submitted")].reset_index(drop=True)
        is_of_pod = among(seen["kind"], "Pod")
        seen["pod"] = seen["object"].where(is_of_pod, seen["job"].where(seen["job_kind"] == "Pod", ""))
        seen["subject"] = numbered(seen["job_number"], seen["pod"])
        seen["stage"] = _STAGES[_VERBS.get_indexer(pd.Index(seen["what"]))]
        seen["by"] = self._preemptors(seen)
        return _across_pods_and_job(_without_echoes(_once_each(seen)))

    def _held_by_checks(self, seen: pd.DataFrame) -> pd.DataFrame:
        records = self.records
        is_reservation = among(records["reason"], _RESERVATION) & is_dated(records["first"])
        is_reservation &= (records["origin"] < RecordOrigin.STATUS).to_numpy()
        if not is_reservation.any() or not (is_of_check := tells_of_checks(records)).any():
            return seen[:0]
        checked = self.names.added_to(rows_where(records, is_of_check))["unit"]
        told = rows_where(records, is_reservation).assign(what="admitted", type=RESERVED)
        for entry in (e for system in self.case.systems for e in system.entries if e.event == _RESERVATION):
            queues = fields_in(entry, told["message"])["queue"]
            told.loc[queues.index, "queue"] = queues.array
        told = self.names.added_to(_with_repeats(told))
        return before_checks(rows_where(told, told["unit"].isin(checked)), seen)

    def _preemptors(self, seen: pd.DataFrame) -> pd.Series[Any]:
        def path_of(by: str, kind: str, uids: str, victim: str, namespace: str) -> str:
            own, _, name = by.rpartition("/")
            known = (self.names.by_uid.get(each) for each in uids.split())
            kind = kind or (victim if without_uid(name) == name else "PodGroup")
            ref = Ref(kind, own or namespace or None, name) if by else next(filter(None, known), None)
            return self.names.top(ref).path if ref else ""

        named = among(seen["what"], "preempted") & ((seen["by"] != "") | (seen["by_uid"] != "")).to_numpy(
            bool
        )
        by = seen["by"].where(named, "")
        if named.any():
            by[named] = mapped(seen[named], ("by", "by_kind", "by_uid", "kind", "namespace"), path_of)
        return by


@derived()
def timeline(case: Case) -> Timeline:
    return Timeline(case, list(case.objects.of("Pod")))


@memoized
def timeline_about(case: Case, name: str) -> Timeline:
    """Enough for the jobs that have this name, or had a pod with it. Of many pods, only theirs are read."""
    # Each timeline reads all that was said, so choosing pods saves nothing where that is more.
    if len(case.objects.of("Pod")) <= max(FEW_PODS, len(said(case))):
        return timeline(case)
    forest, objects = owners(case), case.objects
    named = [obj for kind in objects.by_kind for obj in objects.named(kind, name)]
    # An owner need not be in the input, and a pod that is gone was named after its owner.
    owners_named = (
        owner
        for owner in pods(case).pools.owners.meanings
        if name.startswith(owner.name) or owner.name.startswith(name)
    )
    tops = dict.fromkeys(map(forest.top, (*(obj.ref for obj in named), *owners_named)))
    below = [pod.obj for top in tops for pod in forest.pods(top)]
    return Timeline(case, list(dict.fromkeys((*below, *(obj for obj in named if obj.kind == "Pod")))))


def history_table(case: Case) -> pd.DataFrame:
    return as_history(timeline(original(case)).happenings)


def as_history(found: pd.DataFrame) -> pd.DataFrame:
    texts = ("namespace", "job", "pod", "what", "by", "node", "message", "source")
    order = np.lexsort((found["stage"], found["at"]))
    found = found[[*texts, "at", "origin", "line"]].iloc[order[found["shown"].to_numpy()[order]]]
    columns = {name: or_missing(found[name]) for name in texts}
    lines = pd.array(found["line"].to_numpy(), dtype="Int64")
    lines[found["line"].to_numpy() == 0] = pd.NA
    table = pd.DataFrame({"time": times_of(found), **columns, "line": lines}, copy=False)
    return table[list(HISTORY.columns)]


def times_of(happenings: pd.DataFrame) -> pd.Series[Any]:
    return as_times(np.where(happenings["origin"] == RecordOrigin.RECALLED, UNKNOWN, happenings["at"]))


def _from_verdicts(case: Case) -> pd.DataFrame:
    runs = case.testimony(VERDICTS)
    runs = plain(runs[among(runs["verdict"], "bound", "evicted")])
    if runs.empty:
        return records_of(0)
    is_bound, message = among(runs["verdict"], "bound"), runs["message"].fillna("")
    namespaces, names = split_paths(runs["job"])
    at = micros(runs["first_seen"])
    return records_of(
        len(runs),
        first=at,
        last=at,
        kind=kinds_of(runs).array,
        namespace=namespaces.array,
        object=names.array,
        what=runs["verdict"].mask(is_bound, "placed").where(is_bound, "preempted").array,
        message=(runs["verdict"] + " " + message).array,
        by=message.str.removeprefix("for ").mask(is_bound, "").array,
        node=message.str.removeprefix("to node ").where(message.str.fullmatch(r"to node \S+"), "").array,
        queue=runs["queue"].fillna("").array,
        origin=RecordOrigin.VERDICT,
        source=runs["source"].fillna("").array,
        line=runs["line"].fillna(0).to_numpy(np.int64),
    )


def kinds_of(verdicts: pd.DataFrame) -> pd.Series[Any]:
    """A log that does not say is about groups if its verdicts name queues."""
    if not verdicts["kind"].hasnans:
        return verdicts["kind"]
    verdicts = plain(verdicts[["source", "queue", "kind"]])
    has_queues = verdicts["source"].isin(verdicts["source"][verdicts["queue"].notna()].unique())
    kinds = verdicts["kind"]
    return kinds.mask(kinds.isna() & has_queues, "PodGroup").fillna("Pod")


def _entries(case: Case) -> list[Entry]:
    return [entry for system in case.systems for entry in system.entries if entry.what]


def _with_verbs(case: Case, records: pd.DataFrame) -> pd.DataFrame:
    is_event = (records["what"] == "") & (records["origin"] != RecordOrigin.STATUS)
    words = records["message"].where(records["reason"].isin(TOLD_BY_WORDS), "")
    verbs = mapped(records.assign(message=words), ("kind", "type", "reason", "message"), what_happened)
    what = records["what"].mask(is_event, verbs)
    for entry in (entry for entry in _entries(case) if entry.event or "any_reason" in entry.fields):
        is_said = records["reason"] == entry.event if entry.event else records["type"] == "Normal"
        open_rows = (what == "") & is_said
        if open_rows.any():
            what[fields_in(entry, records["message"][open_rows]).index] = entry.what
    return records.assign(what=what)


def _with_fields(case: Case, seen: pd.DataFrame) -> pd.DataFrame:
    """What the catalogs read in the messages. One with the field `victim` is about that object."""
    verbs = set(seen["what"].unique())
    for entry in (entry for entry in _entries(case) if entry.what in verbs):
        found = fields_in(entry, seen["message"][seen["what"] == entry.what])
        if found.empty:
            continue
        rows = found.index
        if entry.fields.get("told_to_preemptor"):
            found["by"] = seen.loc[rows, "namespace"] + "/" + seen.loc[rows, "object"]
            # A series keeps the words of its first event, and later ones had other victims.
            seen.loc[rows, "last"] = seen.loc[rows, "first"]
        if "by_job_uid" in found:
            found["by_uid"] += " " + found["by_job_uid"]
        if "by" in found:
            seen.loc[rows[found["by"] != ""], "by_kind"] = entry.fields.get("by_kind", entry.about)
        if "victim" in found:
            found["namespace"], found["object"] = split_paths(found["victim"])
            seen.loc[rows, "kind"] = entry.about
        replaced = ("namespace", "object") if "victim" in found else ()
        for name in found.columns.intersection(["by", "by_uid", "node", "queue", *replaced]):
            given = found[name][found[name] != ""]
            seen.loc[given.index, name] = given.array
    return seen


def _with_repeats(seen: pd.DataFrame) -> pd.DataFrame:
    """An event that was said several times keeps the first time and the last."""
    recurs = among(seen["what"], "admitted", "preempted") & (seen["last"] - seen["first"] > SECOND).to_numpy()
    again = seen[recurs & ~among(seen["kind"], "Pod")]
    # What a condition recalls came before its own last change.
    first = seen["first"] - (seen["origin"] == RecordOrigin.RECALLED)
    return stacked([seen.assign(at=first.clip(lower=UNKNOWN)), again.assign(at=again["last"])])


def _once_each(seen: pd.DataFrame) -> pd.DataFrame:
    """Rows of one channel, such as the events with one reason, are apart. Lesser channels add to them."""
    key = seen["subject"].to_numpy() * len(_VERBS) + seen["stage"].to_numpy()
    is_shared = pd.Index(key).duplicated(keep=False)
    if not is_shared.any():
        return seen
    shared = seen[is_shared].assign(key=key[is_shared])
    shared["verb"] = _VERBS.get_indexer(pd.Index(shared["what"]))
    shared["is_vague"] = ~is_dated(shared["at"]) | (shared["origin"] == RecordOrigin.RECALLED)
    shared["is_relayed"] = ~shared["kind"].isin(["Pod", *GROUP_KINDS])
    channel = ["is_vague", "verb", "is_relayed", "origin", "reason"]
    shared = shared.sort_values([*channel, "at"], ignore_index=True)
    key, at, is_vague = shared["key"].to_numpy(), shared["at"].to_numpy(), shared["is_vague"].to_numpy()
    channels = numbered(*(shared[name] for name in channel))
    leader, leads = np.arange(len(shared)), np.zeros(len(shared), bool)
    is_copy = pd.Index(numbered(channels, key, at)).duplicated()
    for number in range(channels.max() + 1):
        own = channels == number
        if is_vague[own][0]:
            # Without a time, it is any happening of its kind that has one.
            found = nearest_among(key, at, own, leads & ~is_vague, direction="backward")
            found = np.where(found < 0, nearest_among(key, at, own, leads, _SAME_MOMENT), found)
            found = np.where((found < 0) & (at == UNKNOWN), nearest_among(key, at, own, leads), found)
        else:
            found = nearest_among(key, at, own, leads, _SAME_MOMENT)
        leader[found >= 0] = found[found >= 0]
        leads |= own & (found < 0) & ~is_copy
    for name in _DETAILS:
        shared[name] = first_given(shared[name], first_in_group(shared[name], leader))
    earliest = shared["at"].mask(is_vague, shared["at"].to_numpy()[leader]).groupby(leader).transform("min")
    shared["at"] = shared["at"].mask(shared["stage"] == SUBMITTED, earliest)
    return stacked([seen[~is_shared], shared.loc[leads, seen.columns]])


def _without_echoes(found: pd.DataFrame) -> pd.DataFrame:
    """A pod starts once however many containers it has, and one that was stopped does not fail as well."""
    is_pod, at = (found["pod"] != "").to_numpy(bool), found["at"].to_numpy()
    # Some sources cut times to the second. What has no time is an end.
    when = np.where(is_pod | (found["stage"] == SUBMITTED), at // SECOND * SECOND, at)
    when = np.where(at == UNKNOWN, np.iinfo(np.int64).max, when + SECOND * (found["stage"] == ENDED))
    order = np.lexsort((at, found["stage"], when, found["subject"]))
    found, is_pod, at = found.iloc[order].reset_index(drop=True), is_pod[order], at[order]
    subject, stage = found["subject"].to_numpy(), found["stage"].to_numpy()
    goes_on, before = ~changes(subject), previous(stage)
    is_same = goes_on & (before == stage)
    is_soon = (at == UNKNOWN) | (np.abs(at - previous(at)) <= GRACE)
    lives = np.cumsum(~goes_on | ((before == ENDED) & (stage == SUBMITTED)))
    is_echo = (stage == SUBMITTED) & pd.Index(lives * len(_VERBS) + stage).duplicated()
    is_echo |= is_same & np.isin(stage, (STARTED, ENDED))
    is_echo |= is_same & (stage == PLACED) & ~is_pod & (found["origin"] != RecordOrigin.VERDICT).to_numpy()
    is_echo |= is_pod & goes_on & is_soon & (before == STOPPED) & (stage >= STOPPED)
    # What is left of a pod that has ended may still be evicted.
    is_late = is_dated(previous(at)) & (at > previous(at) + _SAME_MOMENT)
    is_echo |= is_pod & goes_on & is_late & (before == ENDED) & (stage == STOPPED)
    found["at"] = np.where(at == UNKNOWN, at, found.groupby("subject")["at"].cummax())
    found["node"] = first_given(found["node"], text_at(found["node"], _last_placing(found, is_pod)))
    return rows_where(found, ~is_echo)


def _last_placing(found: pd.DataFrame, is_pod: Mask) -> Ints:
    """For each row of a pod, the latest one up to it that names a node."""
    rows = np.arange(len(found))
    named = np.maximum.accumulate(np.where(found["node"] != "", rows, -1))
    subject = found["subject"].to_numpy()
    return np.where(is_pod & (subject[named] == subject) & (found["stage"] > PLACED), named, -1)


def _across_pods_and_job(found: pd.DataFrame) -> pd.DataFrame:
    """A job is placed or stopped when its pods are, and its pods end when it is stopped or finishes."""
    is_pod = (found["pod"] != "").to_numpy(bool)
    job, stage, at = (found[name].to_numpy() for name in ("job_number", "stage", "at"))
    key = job * len(_VERBS) + stage
    by_pods = nearest_among(key, at, ~is_pod & np.isin(stage, (PLACED, STOPPED)), is_pod, _SAME_MOMENT)
    stops = ~is_pod & (stage == STOPPED)
    stop = nearest_among(job, at, is_pod & (stage >= STOPPED), stops, _SAME_MOMENT)
    has_finished = among(found["what"], "finished")
    end = nearest_among(job, at, is_pod & has_finished, ~is_pod & has_finished, _SAME_MOMENT)
    is_stopped_with_job = (stop >= 0) & (stage == STOPPED)
    if is_stopped_with_job.any():
        stop_of_job = np.where(is_stopped_with_job, stop, -1)
        found["by"] = first_given(found["by"], text_at(found["by"], stop_of_job))
        found.loc[text_at(found["what"], stop_of_job) == "preempted", "what"] = "preempted"
    is_told = (
        (by_pods >= 0) | (end >= 0) | _was_killed(found, is_pod, stops) | _is_after_the_end(found, is_pod)
    )
    return found.assign(shown=~is_told & ~among(found["type"], RESERVED))


def _was_killed(found: pd.DataFrame, is_pod: Mask, stops: Mask) -> Mask:
    """Whether a pod failed because its job was stopped while it ran."""
    job, at = found["job_number"].to_numpy(), found["at"].to_numpy()
    has_failed = is_pod & among(found["what"], "failed")
    stop = nearest_among(job, at + SECOND * has_failed, has_failed, stops, GRACE, "backward")
    is_later_pod = ~changes(found["subject"].to_numpy()) & (previous(at) > at[stop] + _SAME_MOMENT)
    return np.asarray((stop >= 0) & ~is_later_pod)


def _is_after_the_end(found: pd.DataFrame, is_pod: Mask) -> Mask:
    """Whether a pod was stopped when its whole job had long ended."""
    job, stage, at = (found[name].to_numpy() for name in ("job_number", "stage", "at"))
    is_stop, is_end = is_pod & (stage == STOPPED), ~is_pod & (stage == ENDED) & is_dated(at)
    if not (is_stop.any() and is_end.any()):
        return np.zeros(len(found), bool)
    is_end &= (found["unit"] == paths(found["namespace"], found["job"])).to_numpy(bool)
    before = nearest_among(job, at, is_stop, is_end | (stage < STOPPED), direction="backward")
    return np.asarray((before >= 0) & is_end[before] & (at > at[before] + _SAME_MOMENT))
