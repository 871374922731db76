"""What the next scheduling cycles do with each waiting job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import pandas as pd

from gpuscope.changes.line import FOR_ROOM, Passage, line_of
from gpuscope.changes.permanence import lasts_for_good
from gpuscope.changes.start_by import start_by
from gpuscope.core.findings import Finding
from gpuscope.core.memo import memoized
from gpuscope.core.objects import Json
from gpuscope.core.reasons import Remark
from gpuscope.core.refs import Ref
from gpuscope.core.tables import WAITING, decoded, json_text
from gpuscope.core.times import parse_time
from gpuscope.diagnosis.gates import Diagnosis, diagnose
from gpuscope.engine.case import Case, derived
from gpuscope.engine.cycle import Decision
from gpuscope.engine.own_cluster import own_clusters
from gpuscope.engine.preemption import Preemption, Victim
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.cycle import WaitingJob, waiting_jobs
from gpuscope.kubernetes.dry_run import held_below
from gpuscope.kubernetes.history.stops import last_stopped
from gpuscope.kubernetes.preemption import gpus_held
from gpuscope.kubernetes.waiting import waiting

Prospect = Literal["starts", "preempts", "waits", "never", "unknown"]
_HAD_A_NODE = frozenset({"cannot-start", "failed"})
#: These do not show that a job waits now.
_NOT_A_WAIT = _HAD_A_NODE | {"evicted", "preempted", "phantom-gpu", "hidden-gpu"}
_MOST_JOBS_NAMED = 4
_LISTS = ("nodes", "flavors", "victims")


class Forecast(NamedTuple):
    """One row of `scope.waiting`."""

    system: str
    job: Ref
    outcome: Prospect
    code: str | None = None
    gpus: float | None = None
    queue: str | None = None
    priority: int | None = None
    since: datetime | None = None
    #: Its place in its queue, from 1. None if it is in no line, or the input does not show the line.
    position: int | None = None
    nodes: Sequence[str] = ()
    flavors: Sequence[str] = ()
    victims: Sequence[Victim] = ()
    start_by: datetime | None = None
    #: All this in sentences.
    remarks: Sequence[Remark] = ()
    #: False if the scheduler may choose other victims.
    certain: bool = True


@memoized
def forecast_of(case: Case, job: WaitingJob) -> Forecast:
    passage = line_of(case).of(job)
    if not _shows_the_line(case):
        passage = passage._replace(position=None)
    if job.system in _with_unknown_order(case) and not passage.alone.blockers:
        passage = Passage(job, passage.alone, "unknown", remarks=[Remark("forecast.order-unknown")])
    outcome, code = _prospect(case, passage.outcome, passage.alone)
    decision, preemption = passage.decision, passage.preemption or Preemption()
    if code is None and decision and outcome in ("waits", "preempts"):
        code = _code_of(passage, decision)
    latest = start_by(case, passage) if outcome == "waits" else None
    is_for_room = outcome != "never" and all(each.code in FOR_ROOM for each in passage.alone.blockers[:1])
    return Forecast(
        job.system,
        job.ref,
        outcome,
        code,
        _gpus_of(passage),
        job.queue,
        job.priority if job.is_priority_known else None,
        None if job.queue_order[1] else parse_time(job.queue_order[2]),
        passage.position,
        passage.nodes,
        decision.flavors if decision and decision.holds_quota and outcome != "unknown" else (),
        preemption.victims,
        latest,
        list(_remarks(case, passage, latest)) if is_for_room or preemption.victims else (),
        preemption.certain,
    )


@derived()
def _shows_the_line(case: Case) -> bool:
    """A line runs through all namespaces, and a table of pods has neither their priority nor their times."""
    is_listed = any(map(case.facts.covers, ("Pod", "Workload", "PodGroup")))
    return is_listed and not any(pods.partial for pods in waiting(case))


@derived()
def _with_unknown_order(case: Case) -> set[str]:
    """The schedulers whose queues compete for room, and take their turns by a rule that is not modelled."""
    found = set()
    for name in (
        system.name for system in case.systems if system.quotas and not system.quotas.is_order_known
    ):
        own = {job for job in waiting_jobs(case).values() if job.system == name}
        if len({job.queue for job in own}) > 1:
            passages = map(line_of(case).of, own)
            if any(each.outcome != "starts" and not each.alone.blockers for each in passages):
                found.add(name)
    return found


def sure_preemption(case: Case, job: WaitingJob) -> Preemption | None:
    """Whom it evicts, if it is sure to start that way."""
    usage = cluster(case)
    if not (job.queue_requests or held_below(usage, "pods", job.priority).any()):
        return None
    passage = line_of(case).of(job)
    return passage.preemption if passage.outcome == "preempts" else None


def _prospect(case: Case, outcome: Prospect, alone: Diagnosis) -> tuple[Prospect, str | None]:
    if outcome in ("waits", "unknown"):
        is_growing = any(found.code == "scaling-up" for found in alone.findings)
        final = next((found for found in alone.blockers if lasts_for_good(case, found)), None)
        if final and not is_growing:
            return "never", final.code
    causes = [found for found in alone.findings if found.severity != "info"]
    if outcome == "starts":
        causes = [found for found in causes if found.code == "scheduler-absent"]
    return outcome, causes[0].code if causes else None


def _code_of(passage: Passage, decision: Decision) -> str:
    """For a job that only the jobs before it hold back."""
    if decision.stopped_by == "queue order":
        return "queue-waiting"
    if breach := next((breach for _, breach in decision.breaches if breach.blocks), None):
        return breach.code
    if passage.preemption and any(each.evicted.kind != "Pod" for each in passage.preemption.victims):
        return "queue-quota"
    is_gang = decision.stopped_by == "gang" and any(decision.fitting.values())
    return "gang-unsatisfied" if is_gang else "insufficient-resource"


def _gpus_of(passage: Passage) -> float | None:
    """Part of a pod proves no zero."""
    pod_sets = passage.job.pod_sets
    if (gpus := sum(pods.gpus for pods in pod_sets)) or (pod_sets and not any(p.partial for p in pod_sets)):
        return gpus
    known = (request.focus for request in passage.job.quota_requests)
    return next((focus.gpus for focus in known if focus and focus.asked), _gpus(passage.alone))


def _gpus(alone: Diagnosis) -> float | None:
    return max((found.focus.gpus for found in alone.findings if found.focus.asked), default=None)


def _remarks(case: Case, passage: Passage, latest: datetime | None) -> Iterator[Remark]:
    job, length = passage.job, line_of(case).lengths[passage.job.line]
    for request in job.quota_requests:
        yield from request.standing()
    # What has no name may be the job itself, as another line of a log shows it.
    if passage.position and length > 1 and all(ref.name for ref in passage.ahead):
        named, more = [ref.path for ref in passage.ahead], passage.position - 1 - len(passage.ahead)
        yield Remark(
            "forecast.place",
            place=ordinal(passage.position),
            length=length,
            line=Remark("forecast.queue", name=job.queue) if job.queue else Remark("forecast.no-queue"),
            ahead=[*named, Remark("shortage.more", count=more)] if more else named,
        )
    starts = passage.outcome == "preempts"
    on_preempting = preemption_remarks(case, passage.preemption or Preemption(), starts=starts)
    if parts := [*on_preempting, *passage.remarks]:
        yield Remark("forecast.together", parts=parts) if parts[1:] else parts[0]
    if latest:
        yield Remark("forecast.start-by", time=f"{latest:%Y-%m-%d %H:%M:%S} UTC")


def ordinal(number: int) -> str:
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def preemption_remarks(case: Case, preemption: Preemption, *, starts: bool = True) -> Iterator[Remark]:
    if preemption.victims:
        yield Remark(
            "forecast.preempts" if starts else "forecast.evicts", losses=losses(case, preemption.victims)
        )
    yield from preemption.remarks


def losses(case: Case, victims: Sequence[Victim]) -> list[Remark]:
    """A clause for each job, the one that loses the most GPUs first."""
    by_job: dict[Ref, list[Victim]] = {}
    for victim in victims:
        by_job.setdefault(victim.job, []).append(victim)
    found = sorted((_loss(case, job, own) for job, own in by_job.items()), key=lambda each: -each[0])
    named = [remark for _, remark in found]
    if len(named) > _MOST_JOBS_NAMED:
        rest = found[_MOST_JOBS_NAMED - 1 :]
        more = Remark("forecast.more-victims", count=len(rest), gpus=sum(gpus for gpus, _ in rest))
        named[_MOST_JOBS_NAMED - 1 :] = [more]
    return named


def _loss(case: Case, job: Ref, victims: Sequence[Victim]) -> tuple[float, Remark]:
    held = max(gpus_held(case, job), *(each.gpus for each in victims))
    gpus = min(sum(each.gpus for each in victims), held)
    is_part = job.kind != "Pod" and victims[0].evicted.kind == "Pod"
    return gpus, Remark(
        "forecast.victim",
        pods=len(victims) if is_part else None,
        victim=job.path,
        nodes=list(dict.fromkeys(each.node for each in victims if each.node)),
        all=gpus if gpus and gpus == held else None,
        some=gpus if 0 < gpus < held else None,
        held=held,
    )


@derived()
def forecasts(case: Case) -> list[Forecast]:
    turns = (passage.job for passage in line_of(case).all())
    found = [forecast_of(case, job) for job in turns if job.ref.name or job.pod_sets]
    found += _without_a_line(case)
    return [
        each for each in found if case.facts.namespace in (None, each.job.namespace or case.facts.namespace)
    ]


def _without_a_line(case: Case) -> Iterator[Forecast]:
    """Work outside Kubernetes, and jobs that only a message shows."""
    whole, seen = diagnose(case), set(waiting_jobs(case))
    for own in own_clusters(case):
        for ref, gpus in own.waiting().items():
            seen.add(ref)
            alone = whole.of_job([ref])
            next_cycle: Prospect = (
                "waits" if alone.blockers else "starts" if alone.verdict == "clear" else "unknown"
            )
            yield Forecast(own.system, ref, *_prospect(case, next_cycle, alone), gpus)
    for found in whole.blockers:
        if found.subject not in seen and _is_of_a_waiting_job(found, seen):
            seen.add(found.subject)
            alone = Diagnosis(
                [each for each in whole.about([found.subject]).findings if each.subject == found.subject], []
            )
            if any(each.code in _HAD_A_NODE for each in alone.findings):
                continue
            outcome, code = _prospect(case, "waits", alone)
            yield Forecast(found.focus.system, found.subject, outcome, code, _gpus(alone), found.focus.queue)


def _is_of_a_waiting_job(found: Finding, seen: set[Ref]) -> bool:
    is_job = found.subject.kind not in ("Node", "Queue", "ClusterQueue", "LocalQueue", "ResourceQuota")
    return is_job and found.code not in _NOT_A_WAIT and seen.isdisjoint(found.focus.related)


def waiting_table(case: Case) -> pd.DataFrame:
    rows = (row | {name: json_text(row[name]) for name in _LISTS} for row in waiting_rows(case))
    return decoded(WAITING.from_rows(rows), *_LISTS)


def waiting_rows(case: Case) -> list[Json]:
    return [_row(case, each) for each in forecasts(case)]


def _row(case: Case, forecast: Forecast) -> Json:
    now, since, job = case.facts.as_of, forecast.since, waiting_jobs(case).get(forecast.job)
    # A queue keeps a job's place by its creation. Pods that replace evicted ones have their own time.
    if since and job and job.queue_requests and (stopped := last_stopped(case, job.ref)):
        since = max(since, stopped)
    return {
        **{name: value for name, value in forecast._asdict().items() if name in WAITING.columns},
        "kind": forecast.job.kind or None,
        "namespace": forecast.job.namespace,
        "job": forecast.job.name or None,
        "since": since,
        "waited": max((now - since).total_seconds(), 0) if now and since else None,
        "nodes": list(forecast.nodes),
        "flavors": list(forecast.flavors),
        "victims": [victim.evicted.path for victim in forecast.victims],
    }
