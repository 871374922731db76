"""The story of one job: when it ran, who stopped it, how long it waited, and how it ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import pandas as pd

from gpuscope.core.reasons import Focus, Reason, Remark
from gpuscope.core.records import replace
from gpuscope.core.refs import Evidence, Ref
from gpuscope.core.wording import without_uid
from gpuscope.diagnosis.history import Happening
from gpuscope.diagnosis.history.past_waits import episodes_of
from gpuscope.diagnosis.jobs import is_named
from gpuscope.engine.case import Case
from gpuscope.kubernetes.history.happenings import timeline_about, times_of
from gpuscope.kubernetes.jobs import pod_sets_of
from gpuscope.kubernetes.workloads.naming import RANDOM_SUFFIX

_STOPS = ("preempted", "evicted")
_STARTS = ("admitted", "placed", "started")
#: The pods of one job that do the same within this time are told as one step.
_TOGETHER = timedelta(seconds=30)
_CUT_OFF = timedelta(seconds=1)
_TO_MAKE_PODS = timedelta(minutes=1)
#: The outline tells this many steps whole.
_OUTLINED = 2
_MOST_JOBS, _MOST_STEPS, _MOST_QUOTED = 5, 12, 4
#: What controllers put after a job's name to name its pods.
_OF_A_POD = rf"(?:-(?:master|chief|launcher|head|worker|ps))?(?:(?:-\d+){{0,2}}-{RANDOM_SUFFIX}|-\d+)"
#: One step: the same thing happening to a job, or to several of its pods.
_Step = list[Happening]


def stories(case: Case, name: str) -> Iterator[Reason]:
    """One for each job that has this name, or had a pod or a group with it."""
    if case.facts.hypothetical:
        return
    bare = name.rpartition("/")[2]
    found = timeline_about(case, bare).happenings
    named = found[(found["object"] == bare) | (found["job"].isin([bare, without_uid(bare)]))]
    pairs = named[["kind", "job_kind", "namespace", "object", "job", "job_number"]].drop_duplicates()
    numbers = {
        number: None
        for kind, job_kind, namespace, own, job, number in pairs.to_numpy().tolist()
        if is_named(Ref(kind, namespace or None, own), name)
        or is_named(Ref(job_kind, namespace or None, job), name)
    }
    jobs = [found[found["job_number"] == number] for number in list(numbers)[:_MOST_JOBS]]
    for own in jobs or _by_pod_names(found, name):
        rows = own[own["shown"]]
        steps = _steps(_happenings(rows.sort_values(["at", "stage"])))
        # A status that says only that a pod has ended is no story.
        if any(
            step[0].what != "submitted" and (step[0].time or step[0].by or len(steps) > 1) for step in steps
        ):
            story = _story(case, steps, bare)
            yield (
                story
                if jobs
                else replace(story, remarks=[*story.remarks, Remark("story.by-names", job=bare)])
            )


def _by_pod_names(found: pd.DataFrame, name: str) -> list[pd.DataFrame]:
    """A scheduler's log names only pods. Those without a known owner may have been named after the job."""
    bare = name.rpartition("/")[2]
    pods = found[(found["job_kind"] == "Pod") & found["object"].str.startswith(f"{bare}-")]
    pods = pods[pods["object"].str.fullmatch(re.escape(bare) + _OF_A_POD)]
    return [
        own.assign(job=bare, job_kind="Job")
        for namespace, own in pods.groupby("namespace")
        if is_named(Ref("Job", str(namespace) or None, bare), name)
    ][:_MOST_JOBS]


def _happenings(rows: pd.DataFrame) -> Iterator[Happening]:
    times = [None if pd.isna(time) else time.to_pydatetime() for time in times_of(rows)]
    columns = ["job_kind", "namespace", "job", "pod", "what", "by", "node", "message", "source", "line"]
    for time, row in zip(times, rows[columns].to_numpy().tolist(), strict=True):
        kind, namespace, job, pod, what, by, node, message, source, line = row
        evidence = Evidence(source, line or None, message)
        job_ref = Ref(kind, namespace or None, job)
        yield Happening(time, job_ref, pod or None, what, by or None, node or None, message or None, evidence)


def _steps(happenings: Iterator[Happening]) -> list[_Step]:
    steps: list[_Step] = []
    for each in happenings:
        # The pods of a gang are placed and start in any order.
        recent = (
            steps[-2:]
            if each.what in ("placed", "started") and steps and steps[-1][0].what in _STARTS[1:]
            else steps[-1:]
        )
        if step := next((step for step in recent if _belongs(each, step[0])), None):
            step.append(each)
        else:
            steps.append([each])
    # A table of pods shows that one has ended, and not when.
    return sorted(steps, key=lambda step: step[0].time is None and step[0].what in ("failed", "finished"))


def _belongs(later: Happening, first: Happening) -> bool:
    is_soon = not (later.time and first.time) or later.time - first.time <= _TOGETHER
    return is_soon and (later.what, later.by) == (first.what, first.by) and later.pod not in (None, first.pod)


def _clock(time: datetime | None, now: datetime | None) -> str | None:
    if time is None:
        return None
    return f"{time:%H:%M:%S}" if now and now.date() == time.date() else f"{time:%Y-%m-%d %H:%M:%S}"


def _span(start: datetime | None, end: datetime | None) -> str | None:
    if start is None or end is None:
        return None
    seconds = max(round((end - start).total_seconds()), 0)
    hours, minutes = divmod(round(seconds / 60), 60)
    if seconds < 120:
        return f"{seconds} s" if seconds else None
    return " ".join(f"{amount} {unit}" for amount, unit in ((hours, "h"), (minutes, "min")) if amount)


def _told(step: _Step, now: datetime | None) -> Remark:
    first = step[0]
    pods = [each.pod for each in step if each.pod and each.pod != each.job.name]
    return Remark(
        f"story.{first.what}",
        time=_clock(first.time, now),
        by=first.by,
        nodes=list(dict.fromkeys(each.node for each in step if each.node)),
        pods=pods,
        why=first.message,
    )


def _is_just_before(start: Happening, stop: Happening) -> bool:
    """Times are cut to the second, so a replacement may seem to be placed before the stop."""
    return start.what == "placed" and bool(start.time and stop.time and stop.time - start.time < _CUT_OFF)


def _pods_in(steps: Sequence[_Step]) -> set[Ref]:
    return {Ref("Pod", each.job.namespace, each.pod) for step in steps for each in step if each.pod}


def _waited_from_the_first(case: Case, since: Happening, start: Happening, steps: Sequence[_Step]) -> bool:
    """Whether the time up to the first start in the input was a wait. Pods that are gone may have run."""
    if since.what != "submitted" or not (since.time and start.time):
        return False
    if since.pod or start.what == "admitted" or start.time - since.time < _TO_MAKE_PODS:
        return True
    episodes = episodes_of(case, since.job, _pods_in(steps))
    return bool((episodes["start"] < since.time + _TO_MAKE_PODS).any())


def _outline(case: Case, steps: Sequence[_Step], bare: str) -> Iterator[Remark]:
    """From the last time that it was stopped, or else from its submission."""
    now = case.facts.as_of
    stops = [at for at, step in enumerate(steps) if step[0].what in _STOPS]
    own = [at for at in stops if any(each.pod == bare for each in steps[at])]
    opening = (own or stops or [0])[-1]
    since, later = steps[opening][0], steps[opening + 1 :]
    starts = [step for step in later if step[0].what in _STARTS]
    if stops:
        # Its other pods may have started meanwhile, and they do not replace this one.
        stopped = {each.pod for each in steps[opening]}
        earlier = {each.pod for step in steps[:opening] for each in step if not _is_just_before(each, since)}
        starts = [step for step in starts if step[0].pod is None or step[0].pod not in earlier - stopped]
        if starts and not stopped & {None, *(step[0].pod for step in starts)}:
            # How a pod that has been replaced ends is no longer the job's story.
            later = [step for step in later if step[0].pod not in stopped]
    yield _told(steps[opening], now)
    if starts:
        # Of the steps that lead up to running, the last that the input shows.
        start = max(starts, key=lambda step: _STARTS.index(step[0].what))
        waited = _span(since.time, start[0].time)
        if waited and (stops or _waited_from_the_first(case, since, starts[0][0], steps)):
            yield Remark("story.waited", span=waited)
        is_last = later[-1][0].what in _STARTS
        if stops:
            verb = "running-again" if is_last and start[0].what == "started" else "again"
            yield Remark(f"story.{verb}", what=start[0].what, time=_clock(start[0].time, now))
        elif start[0].what != since.what:
            yield _told(start, now)
        if not stops and starts[-1] is not start and starts[-1][0].what == start[0].what:
            yield _told(starts[-1], now)
    if later and later[-1][0].what in ("failed", "finished", *_STOPS):
        yield _told(later[-1], now)
    elif stops and not starts:
        key = "story.waits-again" if pod_sets_of(case, since.job) else "story.not-again"
        yield Remark(key, span=_span(since.time, now))


def _story(case: Case, steps: Sequence[_Step], bare: str) -> Reason:
    job, now = steps[-1][0].job, case.facts.as_of
    stops = [step for step in steps if step[0].what in _STOPS]
    shown = steps[-_MOST_STEPS:]
    remarks = [Remark("story.left-out", count=len(steps) - len(shown))] if len(shown) < len(steps) else []
    remarks += [Remark("story.step", step=_told(step, now)) for step in shown]
    quoted = [step[0].evidence for step in (*stops, steps[-1]) if step[0].message]
    return Reason(
        "history",
        "story",
        job,
        fields={
            "outline": list(_outline(case, steps, bare)),
            "stops": len(stops) if len(stops) > 1 else None,
        },
        remarks=remarks if len(steps) > _OUTLINED else [],
        basis="reported",
        severity="info",
        evidence=list(dict.fromkeys(quoted))[-_MOST_QUOTED:],
        focus=Focus(related=frozenset(_pods_in(steps))),
    )
