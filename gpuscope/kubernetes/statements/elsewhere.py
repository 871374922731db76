"""Complaints that are ended by an event about another object, or by a line in a log."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from gpuscope.core.coded import plain
from gpuscope.core.log_tables import LOGGED_EVENTS, VERDICTS
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case
from gpuscope.engine.reading import matcher_of
from gpuscope.inputs.dating import latest_time
from gpuscope.kubernetes.history.columns import among
from gpuscope.kubernetes.history.verdict_rows import autoscalers
from gpuscope.kubernetes.jobs import named_after
from gpuscope.kubernetes.statements.complaints import disruption
from gpuscope.kubernetes.statements.outcomes import what_happened
from gpuscope.kubernetes.statements.record import Statement

_WAITS = ("FailedScheduling", "Unschedulable", "NotTriggerScaleUp", "TriggeredScaleUp", "Nominated",
          "Pending", "Inadmissible", "Suspended")  # fmt: skip
_CREATIONS = ("SuccessfulCreate", "SuccessfulCreatePod")
_DELETIONS = ("SuccessfulDelete", "SuccessfulDeletePod")
#: Many times are cut to the second.
_ROUNDING = timedelta(seconds=2)
_AUTOSCALERS_LAG = timedelta(seconds=30)
#: How long after each kind of news a complaint may still be written.
_LAG = {"admitted": timedelta(), "placed": timedelta(), "bound": timedelta(), "deleted": _ROUNDING,
        "running": timedelta(), "finished": timedelta(seconds=30)}  # fmt: skip
#: What happened, to which object, and when.
_News = tuple[str, Ref, datetime]


def ended_elsewhere(
    case: Case, statements: Sequence[Statement], current: Collection[Statement]
) -> set[Statement]:
    standing: dict[Ref, list[Statement]] = {}
    for said in current:
        if said.time and said.about.name and (said.reason in _WAITS or disruption(said)):
            standing.setdefault(_as_job(case, said.about), []).append(said)
    if not standing:
        return set()
    names = {said.about.name for own in standing.values() for said in own} | {job.name for job in standing}
    ended = _replaced_pods(case, statements, standing)
    for what, about, time in (*_from_statements(case, statements), *_from_logs(case, names)):
        complaints = standing.get(_as_job(case, about), ())
        ended.update(said for said in complaints if _is_ended_by(case, said, what, time))
    return ended


def _is_ended_by(case: Case, said: Statement, what: str, time: datetime) -> bool:
    if what == "deleted" and disruption(said):
        return False  # the deletion is the preemption or eviction itself
    if said.is_condition and _is_listed_later(case, said, time):
        return False  # the object still had the condition after the news
    # An autoscaler's round takes a while, and goes by the pods that waited when it began.
    lag = (
        _AUTOSCALERS_LAG if what in ("placed", "bound") and said.reporter in autoscalers(case) else _LAG[what]
    )
    return said.time is not None and said.time < time + lag


def _replaced_pods(
    case: Case, statements: Sequence[Statement], standing: Mapping[Ref, list[Statement]]
) -> set[Statement]:
    """A stopped pod's complaint is over once its owner has made another since, and that has a node."""
    stops = [
        said for own in standing.values() for said in own if said.about.kind == "Pod" and disruption(said)
    ]
    if not stops:
        return set()
    placed = {said.about for said in statements if said.reason in ("Scheduled", "Started")}
    owner_of: dict[Ref, Ref] = {}
    last_made: dict[Ref, tuple[datetime, Ref]] = {}
    for said in statements:
        if said.reason not in (*_CREATIONS, *_DELETIONS):
            continue
        for pod in _pods_named(case, said):
            owner_of[pod] = said.about
            if said.time and said.reason in _CREATIONS:
                last_made[said.about] = said.time, pod

    def is_replaced(stop: Statement) -> bool:
        owner = owner_of.get(stop.about, stop.about)
        if owner not in last_made or stop.time is None:
            return False
        time, pod = last_made[owner]
        return pod != stop.about and pod in placed and time >= stop.time - _ROUNDING

    return set(filter(is_replaced, stops))


def _pods_named(case: Case, said: Statement) -> list[Ref]:
    matches = said.matches or matcher_of(case.systems).find(said.message)  # routine events are not read
    names = (match.fields["child"] for match in matches if match.fields.get("child_kind") == "Pod")
    return [Ref("Pod", said.about.namespace, name) for name in names]


def _as_job(case: Case, about: Ref) -> Ref:
    """A queue records some events on a job, and some on its Workload."""
    return (named_after(case, about) or about) if about.kind == "Workload" else about


def _is_listed_later(case: Case, said: Statement, time: datetime) -> bool:
    obj = case.objects.get(said.about)
    changed = obj and latest_time([obj])
    return not changed or changed + _ROUNDING >= time


def _from_statements(case: Case, statements: Sequence[Statement]) -> Iterator[_News]:
    for said in statements:
        if not said.time or said.is_condition or said.about.kind in ("Pod", "PodGroup"):
            continue
        if said.reason in _DELETIONS:
            yield from (("deleted", pod, said.time) for pod in _pods_named(case, said))
        elif (what := what_happened(said.about.kind, said.type, said.reason, said.message)) == "finished":
            yield what, said.about, said.time


def _from_logs(case: Case, names: Collection[str]) -> Iterator[_News]:
    if LOGGED_EVENTS.name in case.facts.testimony:
        rows = case.testimony(LOGGED_EVENTS).dropna(subset="last_seen")
        rows = rows[rows["object"].isin(names)]
        texts = rows[["what", "kind", "namespace", "object", "type", "reason", "message"]].fillna("")
        for (what, kind, namespace, name, *words), time in zip(
            texts.to_numpy().tolist(), rows["last_seen"], strict=True
        ):
            what = what or what_happened(kind, *words)
            # A relayed admission may come after the next refusal.
            if what in _LAG and (what != "admitted" or kind == "Workload"):
                yield what, Ref(kind, namespace or None, name), time
    if VERDICTS.name in case.facts.testimony:
        runs = case.testimony(VERDICTS)[["verdict", "kind", "job", "last_seen"]].dropna(subset="last_seen")
        runs = plain(runs[among(runs["verdict"], *_LAG) & among(runs["kind"], "Pod", "Workload")])
        runs = runs[runs["job"].str.replace(".*/", "", regex=True).isin(names)]
        for what, kind, job, time in runs.to_numpy().tolist():
            namespace, _, name = job.rpartition("/")
            yield what, Ref(kind, namespace or None, name), time
