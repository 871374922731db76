"""Waits that only the past shows. Those that have ended are context, and none is a blocker."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pandas as pd

from gpuscope.core.codes import CODES
from gpuscope.core.log_tables import EPISODES, LOGGED_EVENTS, VERDICTS
from gpuscope.core.reasons import Focus, Reason, Remark
from gpuscope.core.refs import Evidence, Ref
from gpuscope.core.wording import kubectl, without_uid
from gpuscope.engine.case import Case
from gpuscope.kubernetes.history.columns import among
from gpuscope.kubernetes.history.episodes import waits
from gpuscope.kubernetes.history.event_verdicts import timeline_of_waits
from gpuscope.kubernetes.history.reservations import RESERVED
from gpuscope.kubernetes.history.statuses import GROUP_KINDS
from gpuscope.kubernetes.history.turning_points import NOT_MENTIONED

_MOST_WAITS = 50
#: A wait with no known cause is worth a line only from this many seconds on.
_BRIEF = 10


def past_waits(case: Case) -> list[Reason]:
    """The longest first. `episodes` has them all."""
    if case.facts.hypothetical or case.testimony(VERDICTS).empty:
        return []
    return _ended(case, case.table(EPISODES))


def past_waits_of(case: Case, story: Reason) -> list[Reason]:
    """Those of one job, where there is no log for `past_waits` to go by."""
    if len(case.testimony(VERDICTS)):
        return []
    return _ended(case, episodes_of(case, story.subject, story.focus.related))


def episodes_of(case: Case, job: Ref, pods: Iterable[Ref]) -> pd.DataFrame:
    episodes = case.table(EPISODES)
    own = {ref.path for ref in (job, *pods)}
    is_own = episodes["job"].isin(own)
    named_after = episodes["job"][episodes["job"].str.contains(job.name, regex=False)]
    is_own |= named_after.map(without_uid).isin(own).reindex(episodes.index, fill_value=False)
    return episodes[is_own]


def _ended(case: Case, episodes: pd.DataFrame) -> list[Reason]:
    has_only_words = (
        episodes["code"].isna() & episodes["stopped_by"].notna() & (episodes["seconds"] >= _BRIEF)
    )
    ended = episodes[
        episodes["ongoing"].eq(False).fillna(False) & (episodes["code"].isin(CODES) | has_only_words)
    ]
    ended = ended.fillna({"code": "history"})
    longest = ended.dropna(subset=["seconds", "end"]).nlargest(_MOST_WAITS, "seconds")
    found = waits(case)
    own = found.reindex(columns=["unit", "kind"])
    own = own[own["unit"].isin(longest["job"])]
    kinds = dict(zip(own["unit"], own["kind"], strict=True))
    rows = (
        {name: value for name, value in row.items() if pd.notna(value)} for row in longest.to_dict("records")
    )
    return [_past_wait(case, row, kinds.get(row["job"], "PodGroup")) for row in rows]


def _past_wait(case: Case, wait: dict[Any, Any], kind: str) -> Reason:
    namespace, _, name = wait["job"].rpartition("/")
    subject = Ref(kind, namespace or None, name)
    job = subject._replace(name=without_uid(name))
    if kind == "PodGroup" and (past := timeline_of_waits(case)):
        job = job._replace(name=past.names.holder(subject).name)
    fields = {
        "job": job.name,
        "end": f"{wait['end']:%H:%M:%S}",
        "seconds": f"{wait['seconds']:.0f}",
        "bound": Remark("past-wait.at-least") if wait.get("ended_by", "").startswith(NOT_MENTIONED) else None,
        "cause": wait.get("stopped_by", wait["code"]).rstrip("."),
    }
    # What is no object has a name of our making, which no line holds.
    quote = name if kind in ("Pod", *GROUP_KINDS) else wait.get("stopped_by", name)
    remarks = []
    if wait.get("changed_before"):
        remarks.append(Remark("past-wait.changed-before", change=wait["changed_before"]))
    if wait.get("ended_by"):
        remarks.append(Remark("past-wait.ended-by", change=wait["ended_by"]))
    return Reason(
        wait["code"],
        "past-wait.over",
        subject,
        [wait["resource"]] if "resource" in wait else [],
        fields=fields,
        remarks=remarks,
        basis=wait.get("basis", "reported"),
        severity="info",
        evidence=[Evidence(wait.get("source", ""), wait.get("line"), quote)],
        focus=Focus(wait["system"], frozenset({job}), queue=wait.get("queue")),
    )


def logged_check_waits(case: Case) -> list[Reason]:
    """The jobs that a log last shows with their quota and not admitted."""
    past = among(case.testimony(LOGGED_EVENTS)["type"], RESERVED).any() and timeline_of_waits(case)
    if not past or (found := waits(case)).empty:
        return []
    open_waits = found[found["ongoing"] & (found["code"] == "queue-waiting")]
    reserved = past.happenings[among(past.happenings["type"], RESERVED)]
    reserved = reserved.merge(
        open_waits[["unit", "start"]], left_on=["unit", "at"], right_on=["unit", "start"]
    )
    columns = ["namespace", "object", "job_kind", "job", "message", "source", "line"]
    return [
        Reason(
            "queue-waiting",
            "progress.unchecked",
            Ref(kind, namespace, job),
            fields={"entry": f"Workload {name}"},
            basis="reported",
            severity="warning",
            evidence=[Evidence(source, line, message)],
            next=[kubectl("describe", "workload", name, namespace=namespace)],
        )
        for namespace, name, kind, job, message, source, line in reserved[columns].to_numpy().tolist()
    ]
