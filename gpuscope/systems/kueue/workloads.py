"""Kueue's Workloads: what the admitted ones reserve, and what waits, with or without a Workload."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

import msgspec

from gpuscope.core.objects import FieldPath, Json, Obj, dig
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.core.times import parse_time
from gpuscope.core.vectors import times
from gpuscope.core.versions import parse_version
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.quotas import Cell, Charge
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.fit.pod_info import PodInfo
from gpuscope.kubernetes.jobs import pod_sets_of, subject_of
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.requests import amounts, pod_requests
from gpuscope.kubernetes.topologies import REPLICATED, groups_in
from gpuscope.kubernetes.waiting import has_same_waiting, waiting
from gpuscope.kubernetes.workloads.fields import PLACING, condition, created_at, mapping, number, records
from gpuscope.systems.kueue.config import configuration
from gpuscope.systems.kueue.devices import with_claims

GROUP = "kueue.x-k8s.io"
QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_LABEL = f"{GROUP}/priority-class"
ADMISSION_GATE = f"{GROUP}/admission"
_CHOSEN_BY_NAME = ("LocalQueue", "WorkloadPriorityClass")


class PodSetRequest(NamedTuple):
    """One of a Workload's `podSets`."""

    name: str
    replicas: int
    #: Of all its pods together.
    requests: Mapping[str, int]
    spec: Json
    #: The fewest pods with which Kueue may admit it. 0 if it needs them all.
    min_count: int = 0

    @property
    def least(self) -> int:
        return self.min_count if 0 < self.min_count < self.replicas else self.replicas


class PendingWorkload(msgspec.Struct, frozen=True, eq=False, dict=True):
    """What Kueue admits whole or not at all, or several such alike of one job."""

    job: Ref
    #: The Workload, or else the object that carries the queue label.
    source: Obj
    #: Empty if it names none, None if the input does not say.
    local_queue: str | None
    pod_sets: Sequence[PodSetRequest]
    pods: Sequence[PodSet]
    priority: int
    #: When it took its place in the queue. None if it has yet to be submitted.
    created: str | None
    #: Each pod of a Deployment, and each group of a LeaderWorkerSet, is admitted by itself.
    copies: int = 1
    #: The sources of the other copies.
    others: Sequence[Ref] = ()

    @property
    def workload(self) -> Obj | None:
        return self.source if self.source.kind == "Workload" else None

    @cached_property
    def related(self) -> frozenset[Ref]:
        # The pods of a group may have no owner in common.
        members = (ref for pods in self.pods if pods.subject != self.job for ref in pods.related)
        return frozenset({self.source.ref, *self.others, *members})

    @cached_property
    def refs(self) -> frozenset[Ref]:
        """All that it can be asked about by."""
        return self.related.union([self.job], *(pods.related for pods in self.pods))


def has_quota(workload: Obj) -> bool:
    return bool(workload.get("status", "admission") or condition(workload.body, "QuotaReserved", "Admitted"))


def admitted_by(workload: Obj) -> str | None:
    return str(workload.get("status", "admission", "clusterQueue") or "") or None


def priority_of(workload: Obj) -> int:
    priority = workload.get("spec", "priority")
    return priority if isinstance(priority, int) else 0


def queued_at(case: Case, workload: Obj) -> str | None:
    """Some evictions send a Workload to the back of its queue."""
    evicted = condition(workload.body, "Evicted") or {}
    is_timeout = evicted.get("reason") == "PodsReadyTimeout" and configuration(case).requeues_by_eviction
    if is_timeout or evicted.get("reason") == "AdmissionCheck":
        return str(evicted.get("lastTransitionTime") or created_at(workload)) or None
    return created_at(workload) or None


def deadline_of(workload: Obj) -> datetime | None:
    """When its maximum execution time runs out."""
    allowed = number(workload.body, "spec", "maximumExecutionTimeSeconds")
    since = allowed and parse_time(dig(condition(workload.body, "Admitted"), "lastTransitionTime"))
    spent = number(workload.body, "status", "accumulatedPastExecutionTimeSeconds")
    # v1beta1 misspells it.
    spent = spent or number(workload.body, "status", "accumulatedPastExexcutionTimeSeconds")
    return since + timedelta(seconds=min(max(0, allowed - spent), 2**31)) if since else None


def _finished_pods(workload: Obj) -> dict[str, int]:
    reclaimable = records(workload.body, "status", "reclaimablePods")
    return {str(entry.get("name")): number(entry, "count") for entry in reclaimable}


def _counted(case: Case, requests: Mapping[str, int], pod: Json) -> dict[str, int]:
    return with_claims(case, configuration(case).counted(requests), pod)


@derived("ConfigMap", "ResourceClaim", "ResourceClaimTemplate", "DeviceClass", "ResourceSlice")
def _read_so_far(case: Case) -> dict[Obj, list[PodSetRequest]]:
    return {}


def _stated_pod_sets(case: Case, workload: Obj) -> list[PodSetRequest]:
    known = _read_so_far(case)
    if workload not in known:
        known[workload] = _read_pod_sets(case, workload)
    return known[workload]


def _read_pod_sets(case: Case, workload: Obj) -> list[PodSetRequest]:
    # The status has the requests as Kueue last counted them, which the input may lack the settings for.
    counted = {
        str(entry.get("name")): amounts(mapping(entry, "resources"))
        for entry in records(workload.body, "status", "resourceRequests")
        if case.unchanged("ConfigMap", "ResourceClaimTemplate") or not case.before
    }
    finished = {} if has_quota(workload) else _finished_pods(workload)
    found = []
    for pod_set in records(workload.body, "spec", "podSets"):
        name, template = str(pod_set.get("name", "main")), mapping(pod_set, "template")
        count = max(0, number(pod_set, "count", default=1) - finished.get(name, 0))
        each = _counted(
            case, pod_requests(template), template | {"metadata": {"namespace": workload.namespace}}
        )
        requests = counted.get(name, times(each, count))
        found.append(
            PodSetRequest(name, count, requests, mapping(template, "spec"), number(pod_set, "minCount"))
        )
    return found


@derived("Workload", "ConfigMap")
def reservations(case: Case) -> dict[Obj, Charge]:
    """What each admitted, unfinished Workload reserves."""
    return {
        workload: _reserved_by(case, workload)
        for workload in case.objects.of("Workload", GROUP)
        if admitted_by(workload) and not condition(workload.body, "Finished")
    }


def _reserved_by(case: Case, workload: Obj) -> Charge:
    pod_sets = {pod_set.name: pod_set for pod_set in _stated_pod_sets(case, workload)}
    finished = _finished_pods(workload)
    charge: Counter[Cell] = Counter()
    for assigned in records(workload.body, "status", "admission", "podSetAssignments"):
        name = str(assigned.get("name", "main"))
        pod_set = pod_sets.get(name) or PodSetRequest(name, 1, {}, {})
        usage = amounts(mapping(assigned, "resourceUsage")) or pod_set.requests
        count = number(assigned, "count") or pod_set.replicas or 1
        running = max(0, count - finished.get(name, 0))
        for resource, flavor in mapping(assigned, "flavors").items():
            charge[Cell(resource, str(flavor))] += max(0, usage.get(resource, 0)) * running // count
    return charge


def gpus_held(workload: Obj) -> float:
    """By its pods, whatever its quota counts them as."""
    assigned = records(workload.body, "status", "admission", "podSetAssignments")
    counts = {each.get("name"): number(each, "count") for each in assigned}
    finished = _finished_pods(workload)
    total = 0
    for pod_set in records(workload.body, "spec", "podSets"):
        name = str(pod_set.get("name", "main"))
        pods = (counts.get(name) or number(pod_set, "count", default=1)) - finished.get(name, 0)
        requests = pod_requests(mapping(pod_set, "template"))
        total += max(0, pods) * sum(amount for resource, amount in requests.items() if is_gpu(resource))
    return total


@derived()
def live_workloads(case: Case) -> dict[Ref, list[Obj]]:
    """Unfinished Workloads by job. One that waits is out of date once a what-if has edited its job."""
    if case.before and has_same_waiting(case):
        return live_workloads(case.before)
    by_job: dict[Ref, list[Obj]] = {}
    for workload in case.objects.of("Workload", GROUP):
        if condition(workload.body, "Finished"):
            continue
        job = subject_of(case, workload.ref)
        if has_quota(workload) or job == workload.ref or not _is_edited(case, case.objects.get(job)):
            by_job.setdefault(job, []).append(workload)
    return by_job


def _is_edited(case: Case, obj: Obj | None) -> bool:
    return bool(case.before and obj and original(case).objects.get(obj.ref, obj.group) is not obj)


@derived()
def pending_workloads(case: Case) -> list[PendingWorkload]:
    if case.before and has_same_waiting(case) and case.unchanged("ConfigMap", *_CHOSEN_BY_NAME):
        return pending_workloads(case.before)
    live = ((job, workload) for job, own in live_workloads(case).items() for workload in own)
    submitted = (_of_workload(case, job, workload) for job, workload in live if not has_quota(workload))
    return list(_joined([*submitted, *_without_workload(case)]))


def _joined(pending: Iterable[PendingWorkload]) -> Iterator[PendingWorkload]:
    """Those of one job that are alike take one turn, which is that of the oldest."""
    by_job: dict[Ref, list[PendingWorkload]] = {}
    for each in pending:
        by_job.setdefault(each.job, []).append(each)
    for own in by_job.values():
        alike: dict[str, list[PendingWorkload]] = {}
        for each in own:
            alike.setdefault(_traits(each) if own[1:] else "", []).append(each)
        for same in alike.values():
            first, *rest = sorted(same, key=lambda each: each.created or "later")
            if rest:
                pods = list(dict.fromkeys(pods for each in same for pods in each.pods))
                copies, others = sum(each.copies for each in same), [each.source.ref for each in rest]
                first = replace(first, pods=pods, copies=copies, others=others)
            yield first


def _traits(pending: PendingWorkload) -> str:
    sets = [(each.replicas, each.requests, *map(each.spec.get, PLACING)) for each in pending.pod_sets]
    holds = pending.source.get("spec", "active"), pending.source.get("status", "requeueState")
    return repr((pending.local_queue, pending.priority, sets, holds))


def _pod_set_of(case: Case, pods: PodSet, copies: int = 1) -> PodSetRequest:
    count = pods.count // copies
    requests = times(_counted(case, pods.requests, pods.pod), count)
    min_count = number(pods.editable.body, "metadata", "annotations", f"{GROUP}/job-min-parallelism")
    return PodSetRequest(pods.role or "main", count, requests, mapping(pods.pod, "spec"), min_count)


def _of_workload(case: Case, job: Ref, workload: Obj) -> PendingWorkload:
    pods = pod_sets_of(case, job)
    queue = workload.get("spec", "queueName")
    if queue is None and not workload.partial:
        queue = ""
    elif queue is None and pods:
        queue = _label(case, pods[0], QUEUE_LABEL)
    pod_sets = _stated_pod_sets(case, workload) or [_pod_set_of(case, each) for each in pods]
    priority = priority_of(workload)
    if _is_edited(case, workload):
        name = workload.get("spec", "priorityClassRef", "name") or workload.get("spec", "priorityClassName")
        named = case.objects.get(Ref("WorkloadPriorityClass", None, str(name)), GROUP)
        priority = number(named and named.body, "value", default=priority)
    return PendingWorkload(job, workload, queue, pod_sets, pods, priority, queued_at(case, workload))


def label_carrier(case: Case, pods: PodSet) -> Obj:
    """The object on which the queue is named, or would be."""
    top = case.objects.get(pods.subject)
    return top if top and top.get(*job_labels(top), QUEUE_LABEL) is not None else pods.editable


def job_labels(workload: Obj) -> FieldPath:
    """Where the labels of the job that Kueue sees are."""
    return (
        ("spec", "jobTemplate", "metadata", "labels")
        if workload.kind == "CronJob"
        else ("metadata", "labels")
    )


def label_of(case: Case, workload: Obj, templates: Iterable[Json], key: str) -> str | None:
    marks = [
        mapping(workload.body, *job_labels(workload)),
        *(mapping(pod, "metadata", "labels") for pod in templates),
    ]
    value = next((each[key] for each in marks if each.get(key)), None)
    if not value and (annotated := workload.get("metadata", "annotations", key)) and _reads_annotations(case):
        value = annotated
    return str(value) if value else None


def _reads_annotations(case: Case) -> bool:
    """0.15 dropped the annotation that named a queue, and brought v1beta2."""
    if version := parse_version(case.facts.versions.get("kueue")):
        return version.release < (0, 15)
    return any(each.api_version.endswith("/v1beta1") for each in case.objects.of("ClusterQueue", GROUP))


def _label(case: Case, pods: PodSet, key: str) -> str | None:
    return label_of(case, label_carrier(case, pods), [pods.pod], key)


def _is_unsubmitted(case: Case, pods: PodSet) -> bool:
    return pods.editable.proposal or _is_edited(case, pods.editable)


def _queue_awaited(case: Case, pods: PodSet) -> str | None:
    """The LocalQueue from which these pods have yet to be admitted."""
    if any(gate.get("name") == ADMISSION_GATE for gate in records(pods.pod, "spec", "schedulingGates")):
        return _label(case, pods, QUEUE_LABEL) or ""
    if pods.members or not ((is_new := _is_unsubmitted(case, pods)) or pods.suspended):
        return None
    has_default = is_new and case.objects.get(Ref("LocalQueue", pods.ref.namespace, "default"), GROUP)
    return _label(case, pods, QUEUE_LABEL) or ("default" if has_default else None)


def _is_queued_by_pod(pods: PodSet) -> bool:
    """Kueue has no integration of its own for most operators whose pods work alone."""
    return pods.at_once == 1 and pods.subject.kind not in ("SparkApplication", "AppWrapper")


def _without_workload(case: Case) -> Iterator[PendingWorkload]:
    submitted = live_workloads(case)
    # The Workload of a group of pods has the group's name.
    names = {(workload.namespace, workload.name) for own in submitted.values() for workload in own}
    together: dict[object, list[PodSet]] = {}
    for pods in waiting(case):
        # More replicas get Workloads of their own, beside those that are admitted.
        is_added = pods.subject.kind in REPLICATED and not pods.members
        own = submitted.get(pods.subject, ())
        if (own and not (is_added and all(map(has_quota, own)))) or _queue_awaited(case, pods) is None:
            continue
        group = _label(case, pods, f"{GROUP}/pod-group-name")
        if (pods.ref.namespace, group) not in names:
            whole = pods if _is_queued_by_pod(pods) else pods.subject
            together.setdefault((pods.ref.namespace, group) if group else whole, []).append(pods)
    for sets in together.values():
        first, source = sets[0], label_carrier(case, sets[0])
        copies = first.count if _is_queued_by_pod(first) else groups_in(sets)
        if _label(case, first, f"{GROUP}/pod-group-name"):
            copies = 1
        yield PendingWorkload(
            first.subject,
            source,
            _queue_awaited(case, first),
            [_pod_set_of(case, each, copies) for each in sets],
            sets,
            _priority_to_come(case, first),
            None if _is_unsubmitted(case, first) else created_at(source) or None,
            copies,
        )


def _priority_to_come(case: Case, pods: PodSet) -> int:
    name = _label(case, pods, PRIORITY_LABEL) or ""
    named = case.objects.get(Ref("WorkloadPriorityClass", None, name), GROUP)
    value = named.get("value") if named else PodInfo(cluster(case), pods.pod).priority
    return value if isinstance(value, int) else 0
