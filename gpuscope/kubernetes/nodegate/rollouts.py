"""A rolling update that waits for one of its own old pods."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.fixes import Candidate, Fix, Step, set_fields
from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.core.wording import kubectl, listed
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit
from gpuscope.kubernetes.workloads.fields import number
from gpuscope.kubernetes.workloads.injected import is_outdated
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import OUTGOING, keeps_old_pods

#: By default a rollout may stop a quarter of the pods, rounded down, so it stops none of fewer than this.
_FEWEST_TO_STOP_ONE = 4
_STOP_FIRST = '{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}'


def old_pod(pod_fit: PodSetFit) -> str | None:
    """A running pod of an earlier revision of the same Deployment, if no new one runs."""
    case, pods = pod_fit.case, pod_fit.pods
    if pods.subject.kind != "Deployment":
        return None
    if not pods.members:
        outgoing = (pod for pod in owners(case).pods(pods.subject) if pod.node and OUTGOING in pod.labels)
        return next((pod.obj.name for pod in outgoing), None)
    revision = pods.members[0].name.rpartition("-")[0]
    staying = (pod for pod in owners(case).pods(pods.subject) if not pod.terminating)
    running = [pod.obj.name for pod in staying if pod.phase == "Running"]
    if not running or any(name.rpartition("-")[0] == revision for name in running):
        return None
    if deployment := case.objects.get(pods.subject):
        kept = keeps_old_pods(deployment, number(deployment.body, "spec", "replicas", default=len(running)))
    else:
        kept = len(running) < _FEWEST_TO_STOP_ONE
    return running[0] if kept else None


def stop_old_pod_first(job: Ref, deployment: Obj | None) -> Candidate:
    summary = f"Let the rollout of {job.name} stop an old pod first, with a gap in service"
    if deployment is None or deployment.partial:
        command = kubectl("patch", "deployment", job.name, "-p", _STOP_FIRST, namespace=job.namespace)
        return Candidate(Fix(summary, command=command, kind="edit-job"))
    at = ("spec", "strategy", "rollingUpdate")
    return Candidate(
        Fix(
            summary,
            [set_fields(deployment, {(*at, "maxSurge"): 0, (*at, "maxUnavailable"): 1})],
            kind="edit-job",
        )
    )


def delete_outdated(pod_fit: PodSetFit) -> Iterator[Candidate]:
    """A StatefulSet waits for a stuck pod to be ready before it gives it a newer template."""
    workload = pod_fit.pods.editable
    if outdated := [pod for pod in pod_fit.pods.members if is_outdated(workload, pod)]:
        names = listed(pod.name for pod in outdated)
        summary = f"Delete {names}, which StatefulSet {workload.name} made from an earlier template"
        yield Candidate(Fix(summary, [Step("delete", pod.target) for pod in outdated], kind="edit-job"))
