"""The steps behind the shared remedies: new quotas, another LocalQueue, and resuming a queue."""

from __future__ import annotations

from collections.abc import Sequence

from gpuscope.core.fixes import Step, set_fields
from gpuscope.core.objects import FieldPath, Obj
from gpuscope.core.quantities import format_quantity
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import Quota, QuotaChange
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.systems.kueue.queues import PRIORITY_CLASS, cluster_queues, local_queues
from gpuscope.systems.kueue.requests import quota_tree, request_by_job
from gpuscope.systems.kueue.workloads import GROUP, PRIORITY_LABEL, QUEUE_LABEL, job_labels, label_carrier

SETTINGS = {
    "limit": "nominalQuota",
    "deserved": "nominalQuota",
    "borrowing": "borrowingLimit",
    "guarantee": "lendingLimit",
}
#: Kueue has no way to write an unlimited quota.
_LARGEST = 2**62


def set_quotas(case: Case, changes: Sequence[QuotaChange]) -> list[Step]:
    values: dict[Obj, dict[FieldPath, str]] = {}
    for change in changes:
        # A cohort may have the name of a ClusterQueue.
        quota = cluster_queues(case).get(change.queue) or quota_tree(case).named(change.queue)
        if quota is None or quota.source is None or not (setting := _setting(quota, change)):
            return []
        values.setdefault(quota.source, {}).update(setting)
    return [set_fields(obj, own) for obj, own in values.items()]


def _setting(quota: Quota, change: QuotaChange) -> dict[FieldPath, str]:
    """Without a flavor, the change is to the first that has the resource."""
    if change.column == "weight":
        return {("spec", "fairSharing", "weight"): format_quantity("", change.value)}
    for cell, path in quota.paths.items():
        if cell.resource == change.resource and change.flavor in (None, cell.flavor):
            value = min(change.value, _LARGEST)
            if change.column == "guarantee":
                value = max(0, quota.natural(cell.resource, quota.caps[cell]) - value)
            return {(*path, SETTINGS[change.column]): format_quantity(cell.resource, value)}
    return {}


def resume_queue(case: Case, queue: Obj) -> Step:
    return set_fields(queue, {("spec", "stopPolicy"): "None"})


def submit_to(case: Case, job: Ref, local_queue: str) -> list[Step]:
    pending = request_by_job(case)[job].pending
    if pending.pods:
        carriers = dict.fromkeys(label_carrier(case, pods) for pods in pending.pods)
        return [set_fields(obj, {_label_path(obj, pending.pods): local_queue}) for obj in carriers]
    if pending.source.get("metadata", "ownerReferences"):
        return []
    return [set_fields(pending.source, {("spec", "queueName"): local_queue})]


def prioritize(case: Case, job: Ref, name: str) -> list[Step]:
    """Kueue copies the class from the job's label to a Workload that has no quota yet."""
    pending = request_by_job(case)[job].pending
    if pending.pods:
        carriers = dict.fromkeys(label_carrier(case, pods) for pods in pending.pods)
        return [set_fields(obj, {(*job_labels(obj), PRIORITY_LABEL): name}) for obj in carriers]
    if pending.source.get("metadata", "ownerReferences"):
        return []
    named = case.objects.get(Ref(PRIORITY_CLASS.kind, None, name), GROUP)
    fields: dict[FieldPath, object] = {("spec", "priority"): named.get("value")} if named else {}
    if pending.source.api_version.endswith("/v1beta1"):
        fields[("spec", "priorityClassName")] = name
        fields[("spec", "priorityClassSource")] = f"{GROUP}/workloadpriorityclass"
    else:
        fields[("spec", "priorityClassRef")] = {"group": GROUP, "kind": PRIORITY_CLASS.kind, "name": name}
    return [set_fields(pending.source, fields)]


def _label_path(obj: Obj, sets: Sequence[PodSet]) -> FieldPath:
    """On the job, unless the user put it on the pod template."""
    on_job = (*job_labels(obj), QUEUE_LABEL)
    templates = (pods.spec_path[:-1] for pods in sets if pods.editable is obj and pods.spec_path)
    on_pods = ((*template, "metadata", "labels", QUEUE_LABEL) for template in templates)
    return next((path for path in (on_job, *on_pods) if obj.get(*path) is not None), on_job)


def other_queues(case: Case, job: Ref) -> dict[str, str]:
    request = request_by_job(case).get(job)
    if request is None or request.quota is None or not request.pending.pods:
        return {}
    targets = {
        each.name: each.get("spec", "clusterQueue") for each in local_queues(case, request.route.namespace)
    }
    return {
        name: f"ClusterQueue {target}" for name, target in targets.items() if target != request.quota.name
    }
