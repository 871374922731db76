"""For an audit: queues that no job can enter, and jobs that enter no queue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Reason, Severity
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.engine.case import Case
from gpuscope.kubernetes.cluster import pods
from gpuscope.kubernetes.jobs import closest_name
from gpuscope.kubernetes.requests import pod_requests
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import is_finished, roles
from gpuscope.systems.kueue.config import configuration
from gpuscope.systems.kueue.queues import cluster_queues, local_queues
from gpuscope.systems.kueue.route import QueueRoute
from gpuscope.systems.kueue.workloads import GROUP, QUEUE_LABEL, PendingWorkload, label_of, live_workloads


def unreachable(case: Case) -> Iterator[Reason]:
    local = case.objects.of("LocalQueue", GROUP)
    is_proven = case.facts.covers("LocalQueue", group=GROUP)
    named = {queue.get("spec", "clusterQueue") for queue in local}
    # A misspelt name has a finding of its own.
    absent = [str(name) for name in named if name and name not in cluster_queues(case)]
    named |= {closest_name(name, cluster_queues(case)) or name for name in absent}
    for name, queue in cluster_queues(case).items():
        if queue.source and name not in named and (is_proven or local) and None not in named:
            lends = queue.parent and len(queue.root.children) > 1
            fields = {
                "who": str(queue.source.ref),
                "cohort": queue.parent.name if queue.parent and lends else None,
            }
            yield Reason(
                "quota-mismatch",
                "kueue-setup.no-local-queue",
                queue.source.ref,
                fields=fields | {"is_unproven": not is_proven},
                basis="computed" if is_proven else "inferred",
                severity="warning" if is_proven and not lends else "info",
                evidence=[queue.source.evidence()],
            )
    found = {(each.rule, each.subject): each for queue in local for each in _on_the_way(case, queue)}
    yield from found.values()


def _on_the_way(case: Case, local: Obj) -> Iterator[Reason]:
    """What any job that is sent to this LocalQueue would meet."""
    route = QueueRoute(case, PendingWorkload(local.ref, local, local.name, (), (), 0, None))
    for reason in route.obstacles:
        if reason.rule == "other-namespace":
            fields = {**reason.fields, "who": str(local.ref)}
            yield replace(reason, rule="kueue-setup.shut-out", subject=local.ref, fields=fields)
        elif reason.rule == "cohort-cycle":
            yield replace(reason, subject=Ref("ClusterQueue", None, reason.fields["queue"]))
        elif reason.rule == "stop-policy":  # someone meant it
            yield replace(reason, subject=reason.fields["stopped"][0].ref, severity="info")


def outside_the_queues(case: Case) -> Iterator[Reason]:
    """One for each namespace. It matters only where some queue rations GPUs."""
    if not any(is_gpu(cell.resource) for queue in cluster_queues(case).values() for cell in queue.caps):
        return
    takes_all = bool(configuration(case).written.get("manageJobsWithoutQueueName"))
    unqueued: dict[tuple[str | None, bool], list[Obj]] = {}
    for job, label in _gpu_jobs(case):
        names = [queue.name for queue in local_queues(case, job.namespace)]
        if label and label not in names and case.facts.covers("LocalQueue", job.namespace, GROUP):
            fields = {"who": str(job.ref), "named": label, "meant": closest_name(label, names)}
            evidence = [job.evidence("metadata", "labels")]
            yield Reason(
                "missing-reference", "kueue-setup.no-such-queue", job.ref, fields=fields, evidence=evidence
            )
        elif not (label or (job.proposal and "default" in names)):
            workloads = live_workloads(case).get(job.ref, ())
            if not any(each.partial or each.get("spec", "queueName") for each in workloads):
                is_held = bool(workloads) or (takes_all and job.proposal)
                unqueued.setdefault((job.namespace, is_held), []).append(job)
    for (namespace, is_held), jobs in unqueued.items():
        # A namespace without a LocalQueue may be meant to stay outside.
        severity: Severity = "warning" if is_held or local_queues(case, namespace) else "info"
        yield Reason(
            "queue-inactive" if is_held else "quota-ignored",
            "kueue-setup.never-admitted" if is_held else "kueue-setup.bypass",
            jobs[0].ref,
            fields={"jobs": [job.ref.path for job in jobs]},
            severity=severity,
            evidence=[jobs[0].evidence()],
            affected=len(jobs),
        )


def _gpu_jobs(case: Case) -> Iterator[tuple[Obj, str]]:
    """Unfinished workloads and bare pods, with the LocalQueue that each names."""
    for ref, own in roles(case).items():
        job, templates = case.objects.get(ref), [role.template.pod for role in own if role.wanted]
        if job is None or job.partial or job.kind in ("Pod", "DaemonSet") or is_finished(job):
            continue
        # An owner that the input lacks may name the queue.
        if owners(case).top(ref) == ref and any(_asks_for_gpus(pod_requests(pod)) for pod in templates):
            yield job, label_of(case, job, templates, QUEUE_LABEL) or ""
    index = pods(case)
    is_bare = (index.owner < 0) & ~index.partial & ~index.in_phase("Succeeded", "Failed")
    for at in np.flatnonzero(is_bare).tolist():
        if _asks_for_gpus(index.requests_of(at)):
            pod = index.objects[at]
            yield pod, str(pod.get("metadata", "labels", QUEUE_LABEL) or "")


def _asks_for_gpus(requests: Mapping[str, int]) -> bool:
    return any(amount and is_gpu(resource) for resource, amount in requests.items())
