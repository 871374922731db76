"""What each waiting job asks of its YuniKorn queue."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gpuscope.core.findings import GateCheck
from gpuscope.core.reasons import Focus, Reason, Remark
from gpuscope.core.refs import Ref
from gpuscope.core.vectors import times
from gpuscope.core.wording import kubectl
from gpuscope.engine.case import Case, derived
from gpuscope.engine.preemption import Preemption
from gpuscope.engine.quotas import Cell, Gap, QuotaRequest, QuotaTree
from gpuscope.engine.state import ClusterState, PodShape
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.fit.pod_info import GET_PODS
from gpuscope.kubernetes.jobs import by_subject
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.requests import amounts
from gpuscope.kubernetes.waiting import to_judge, waiting
from gpuscope.kubernetes.workloads.fields import number
from gpuscope.systems.yunikorn.placement import QueueChoice, application_of, provided_queue
from gpuscope.systems.yunikorn.queues import GET_CONFIG, SCHEDULER, QueueConfig, application_id, config
from gpuscope.systems.yunikorn.task_groups import task_groups
from gpuscope.systems.yunikorn.tree import YuniKornQueue, charge_of


class YuniKornRequest(QuotaRequest):
    def preempt_for_room(self, state: ClusterState, shapes: Sequence[PodShape]) -> Preemption | None:
        """A queue that is below its guarantee preempts whatever the priorities, which is not modelled."""
        for queue in self.quota.lineage() if self.quota else ():
            for cell in self.charge:
                if queue.used[cell] < queue.caps.get(cell._replace(cap="guarantee"), 0):
                    return Preemption((), [Remark("yunikorn.may-preempt", queue=queue.name)], certain=False)
        return None


@derived()
def quota_tree(case: Case) -> QuotaTree:
    found = config(case)
    jobs: dict[tuple[Ref, QueueChoice], list[PodSet]] = {}
    for pods in waiting(case):
        if pods.scheduler == SCHEDULER:
            # A row of a table does not show the labels that name a queue.
            is_shown = not pods.partial or provided_queue(pods.pod)
            choice = found.placement(pods.pod) if found and is_shown else QueueChoice()
            jobs.setdefault((pods.subject, choice), []).append(pods)
    requests = [_request(case, found, sets, choice) for (_, choice), sets in jobs.items()]
    _note_last_places(jobs, requests)
    return QuotaTree(found.tree.queues if found else (), requests)


def _note_last_places(
    jobs: Mapping[tuple[Ref, QueueChoice], list[PodSet]], requests: list[QuotaRequest]
) -> None:
    """Where more applications wait than a queue has places left for, any of them may be left out."""
    new: dict[YuniKornQueue, dict[QuotaRequest, str]] = {}
    for ((_, choice), sets), request in zip(jobs.items(), requests, strict=True):
        for queue in choice.queue.lineage() if choice.queue else ():
            if queue.max_applications and (own := application_id(sets[0].pod)) not in queue.applications:
                new.setdefault(queue, {})[request] = own
    for queue, wanting in new.items():
        if 0 < queue.max_applications - len(queue.applications) < len(set(wanting.values())):
            gap = Gap(f"which of the waiting applications get the last places in {queue.name}", GET_CONFIG)
            for request in wanting:
                request.gaps = [*request.gaps, gap]


def _request(
    case: Case, found: QueueConfig | None, sets: Sequence[PodSet], choice: QueueChoice
) -> QuotaRequest:
    """A job's roles draw on one quota, so they are judged together."""
    total: Counter[Cell] = Counter()
    largest: Counter[Cell] = Counter()
    for pods in sets:
        each = charge_of(pods.requests)
        total.update(times(each, pods.count))
        largest |= each
    placeholders = _placeholders(sets, choice.queue)
    is_gang = bool(task_groups(sets))
    return YuniKornRequest(
        sets[0].subject,
        choice.queue,
        total | placeholders,
        each=None if is_gang else largest,
        obstacles=list(_obstacles(found, sets, choice)) if found else (),
        gaps=list(_gaps(case, found, sets[0], choice)),
    )


def _placeholders(sets: Sequence[PodSet], queue: YuniKornQueue | None) -> Counter[Cell]:
    """What a gang reserves before any of its pods starts. Nothing, once it holds something."""
    total: Counter[Cell] = Counter()
    if queue and application_id(sets[0].pod) not in queue.applications:
        for group in task_groups(sets):
            each = charge_of(amounts(group.get("minResource")))
            total.update(times(each, number(group, "minMember")))
    return total


def _obstacles(found: QueueConfig, sets: Sequence[PodSet], choice: QueueChoice) -> Iterator[Reason]:
    pods, evidence = sets[0], [found.source.evidence()]
    rejection = choice.rejection
    if choice.queue and not choice.queue.takes_gangs and _placeholders(sets, choice.queue):
        rejection = Remark("yunikorn.fair-queue", path=choice.queue.name)
    if choice.queue and not found.tree.has_access_lists:
        rejection = Remark("yunikorn.no-access-list")
    if rejection:
        yield Reason("queue-inactive", "application-rejected", fields={"why": rejection}, evidence=evidence)
    if choice.queue is None:
        return
    for queue in choice.queue.lineage():
        running, most = queue.applications, queue.max_applications
        if 0 < most <= len(running) and application_id(pods.pod) not in running:
            yield Reason(
                "queue-quota",
                "max-applications",
                numbers={"applications": len(running), "maxapplications": most},
                fields={"is_lasting": False},
                remarks=[Remark("yunikorn.one-must-end", running=sorted(running))],
                evidence=evidence,
                focus=Focus(queue=queue.name),
            )


def _gaps(case: Case, found: QueueConfig | None, pods: PodSet, choice: QueueChoice) -> Iterator[Gap]:
    events = kubectl("get", "events", namespace=pods.subject.namespace)
    if found is None or choice.queue is None or choice.doubt:
        yield Gap(
            choice.doubt or "which YuniKorn queue it is in",
            events if found else GET_CONFIG,
            needs_job=bool(found),
        )
        return
    if not case.facts.covers("Pod"):
        yield Gap("the pods that run in the queue", kubectl(*GET_PODS))
    for queue in choice.queue.lineage():
        if queue.entry.get("limits") or found.tree.partition.get("limits"):
            yield Gap(f"how its user stands against the limits of {queue.name}", events, needs_job=True)
        elif queue.max_applications and not application_of(pods.pod):
            yield Gap(
                f"which of the applications that {queue.name} counts it belongs to", events, needs_job=True
            )
        elif found.has_unassigned_pods and (queue.limits or queue.max_applications):
            yield Gap(f"which running pods count against {queue.name}", events, needs_job=True)


def taken_over(case: Case) -> Iterator[GateCheck]:
    """Its admission controller, which the chart installs, gives YuniKorn the new pods of every scheduler."""
    found = config(case)
    for job, own in by_subject(to_judge(case)).items() if found else ():
        sets = [pods for pods in own if pods.scheduler != SCHEDULER and not (pods.members or pods.partial)]
        if found and sets and job.namespace != "kube-system" and not _spares_others(case):
            request = _request(case, found, sets, found.placement(sets[0].pod))
            if request.obstacles or request.breaches():
                reason = (
                    "If YuniKorn's admission controller takes its pods over, YuniKorn's queues refuse it."
                )
                command = kubectl("get", "mutatingwebhookconfigurations")
                yield GateCheck("queue", "unknown", job, reason, sets[0].related, [command])


@derived()
def _spares_others(case: Case) -> bool:
    """Whether a GPU pod runs that YuniKorn did not place."""
    pods = cluster(case).pods
    return bool(
        (
            ~pods.of_schedulers(SCHEDULER)
            & pods.live
            & (pods.request("nvidia.com/gpu") > 0)
            & (pods.node_name >= 0)
        ).any()
    )
