"""The states that a rollout passes through, each as steps from the model's state just after a fix.

A Deployment with old pods that run is left to `rolling_update.py`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gpuscope.changes import lifecycle
from gpuscope.changes.steps import changes_by
from gpuscope.core.fixes import Step, create, set_fields
from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import Cell
from gpuscope.kubernetes.admission.quotas import quotas_in
from gpuscope.kubernetes.workloads.pod_metadata import PodMetadata
from gpuscope.kubernetes.workloads.roles import Role, keeps_old_pods, roles


class Rollouts:
    """Those that the steps start, and those of the job that are under way."""

    def __init__(self, case: Case, job: Collection[Ref], steps: Sequence[Step]) -> None:
        self.case = case
        self.started = list(_new_templates(case, steps))
        #: The pods of each role that gets a new template while some of them run.
        self._old: list[Sequence[PodMetadata]] = [
            r.pods for r in self.started if any(pod.node for pod in r.pods)
        ]
        own = (role.workload for ref in job for role in roles(case).get(ref, ()))
        self._under_way = {obj.ref for obj in own if len(lifecycle.wanting_pods(case, obj)) > 1}

    @property
    def are_held_back(self) -> bool:
        workloads = (role.workload for role in self.started)
        return any(
            lifecycle.holds_back_template(obj) or _lacks_a_replica_set(self.case, obj) for obj in workloads
        )

    def while_old_pods_stay(self) -> list[Step]:
        """Old pods without a node hold quota until the first new pod is ready."""
        if not self.case.objects.of("ResourceQuota"):
            return []
        return [stand_in(pod.obj) for pods in self._old for pod in pods if not pod.node]

    def once_old_pods_end(self, after: Case) -> list[Step]:
        old = (pod.obj for pods in self._old for pod in pods if pod.node)
        return [Step("delete", pod.target) for pod in old if after.objects.get(pod.ref)]

    def with_a_surge(self, after: Case) -> list[Step]:
        """An old ReplicaSet without a running pod gets its pods too, so one more replica is needed."""
        steps = []
        for role in (role for ref in self._under_way for role in roles(after).get(ref, ())):
            more = role.wanted + 1 - len(role.pods) - (role.missing or 0)
            if more > 0 and keeps_old_pods(role.workload, role.wanted):
                steps.append(set_fields(role.workload, {("spec", "replicas"): role.wanted + more}))
        return steps


def _new_templates(case: Case, steps: Sequence[Step]) -> Iterator[Role]:
    rolled = (step for step in steps if lifecycle.rolls_out(case, step.target))
    for obj, changes in changes_by(case, rolled):
        yield from lifecycle.changed_roles(case, obj, changes)


def _lacks_a_replica_set(case: Case, workload: Obj) -> bool:
    cell = Cell("count/replicasets.apps")
    own = (quota for quota in quotas_in(case, workload.namespace) if cell in quota.caps)
    return workload.kind == "Deployment" and any(quota.in_use(cell, {}) >= quota.limit(cell) for quota in own)


def stand_in(pod: Obj) -> Step:
    """A copy without an owner, which holds quota as the pod would until a rollout ends it."""
    return create(pod.body | {"metadata": {"name": f"{pod.name}-old", "namespace": pod.namespace}})
