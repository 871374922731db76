"""From a job to its ClusterQueue: is every queue on the way there, and open?"""

from __future__ import annotations

from typing import Any

from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Focus, Reason, Remark
from gpuscope.core.records import replace
from gpuscope.core.refs import Evidence, Ref
from gpuscope.core.wording import kubectl, listed
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import Gap
from gpuscope.kubernetes.cluster.labels import NAMESPACE_NAME, requirements, selects
from gpuscope.kubernetes.workloads.fields import condition, mapping, records
from gpuscope.systems.kueue.flavors import flavor_named
from gpuscope.systems.kueue.model import KueueQuota
from gpuscope.systems.kueue.queues import STOPPED, cluster_queues, local_queues
from gpuscope.systems.kueue.workloads import GROUP, PRIORITY_LABEL, PendingWorkload, job_labels


class QueueRoute:
    def __init__(self, case: Case, pending: PendingWorkload) -> None:
        self.case, self.pending, self.namespace = case, pending, pending.source.namespace
        self.local_queue: Obj | None = None
        self.queue: KueueQuota | None = None
        #: The input has one ClusterQueue and not the LocalQueue, so it is only likely to be the job's.
        self.is_guess = False
        self.obstacles: list[Reason] = []
        self.gaps: list[Gap] = []
        self._follow()

    def _follow(self) -> None:
        queues = cluster_queues(self.case)
        self.local_queue = self._find_local_queue()
        if self.local_queue:
            self._check_stop_policy(self.local_queue)
            self.queue = self._find_cluster_queue(self.local_queue)
        elif len(queues) == 1 and not self.obstacles:
            [self.queue], self.is_guess = queues.values(), True
        if self.queue and self.queue.source:
            self._check_stop_policy(self.queue.source)
            self._check_flavors(self.queue, self.queue.source)
            self._check_admission_checks(self.queue.source)
            self._check_namespace(self.queue.source)
            if self.queue.root.has_cycle:
                self._refuse("cohort-cycle", self.queue.source.evidence("spec"), queue=self.queue.name)
        self._check_priority_class()

    def _check_priority_class(self) -> None:
        """Kueue makes no Workload for a job whose class it cannot find."""
        source, kind = self.pending.source, "WorkloadPriorityClass"
        name = None if self.pending.workload else source.get(*job_labels(source), PRIORITY_LABEL)
        if not name or self.case.objects.get(Ref(kind, None, name), GROUP):
            return
        if self.case.facts.covers(kind):
            self._refuse("no-such-priority", source.evidence("metadata", "labels"), missing=name)
        else:
            self.lacks(f"{kind} {name}", "workloadpriorityclasses")

    def lacks(self, what: str, *resource: str, namespace: str | None = None) -> None:
        self.gaps.append(Gap(what, kubectl("get", *resource, "-o", "yaml", namespace=namespace)))

    def _refuse(self, rule: str, evidence: Evidence, *, proven: bool = True, **fields: Any) -> None:
        reason = Reason(
            "queue-inactive",
            rule,
            fields=fields | {"absent": Remark("kueue.does-not-exist" if proven else "kueue.not-in-input")},
            evidence=[evidence],
            # Kueue looks for flavors only once the queues are open. If it did, the paste was trimmed.
            yields_to_reports=not self.case.facts.covers("LocalQueue"),
            focus=Focus(queue=fields.get("queue")),
        )
        self.obstacles.append(reason if proven else unproven(reason))

    def _find_local_queue(self) -> Obj | None:
        source, name = self.pending.source, self.pending.local_queue
        if name and (local := self.case.objects.get(Ref("LocalQueue", self.namespace, str(name)), GROUP)):
            return local
        path = ("spec", "queueName") if self.pending.workload else ("metadata", "labels")
        others = [queue.name for queue in local_queues(self.case, self.namespace)]
        # A stored Workload has a status. Without one, the paste may have ended before `queueName`.
        is_cut = (
            self.pending.workload and source.get("metadata", "creationTimestamp") and not source.get("status")
        )
        if name == "" and not is_cut:
            self._refuse(
                "no-local-queue-named", source.evidence(*path), proven=not source.partial, choices=others
            )
            return None
        proven = self.case.facts.covers("LocalQueue", self.namespace)
        if name and name not in others and (proven or others):
            fields = {
                "named": name,
                "choices": others,
                "others": others or "none",
                "namespace": self.namespace,
            }
            self._refuse("no-such-local-queue", source.evidence(*path), proven=proven, **fields)
        self.lacks("its LocalQueue", "localqueues,workloads", namespace=self.namespace)
        return None

    def _find_cluster_queue(self, local: Obj) -> KueueQuota | None:
        queues, name = cluster_queues(self.case), str(local.get("spec", "clusterQueue", default=""))
        if name in queues:
            return queues[name]
        proven = self.case.facts.covers("ClusterQueue")
        if name and (proven or queues):
            evidence = local.evidence("spec", "clusterQueue")
            self._refuse("no-such-cluster-queue", evidence, proven=proven, local=local.name, missing=name)
        self.lacks("its ClusterQueue", "clusterqueues,resourceflavors")
        return None

    def _check_stop_policy(self, queue: Obj) -> None:
        policy = queue.get("spec", "stopPolicy")
        if policy in STOPPED:
            evidence = queue.evidence("spec", "stopPolicy")
            self._refuse(
                "stop-policy", evidence, stopped=[queue], kind=queue.kind, queue=queue.name, policy=policy
            )

    def _check_flavors(self, queue: KueueQuota, source: Obj) -> None:
        names = (name for group in queue.groups for name in group.flavors)
        missing = [name for name in names if flavor_named(self.case, name) is None]
        if missing and self.case.facts.covers("ResourceFlavor"):
            evidence = source.evidence("spec", "resourceGroups")
            self._refuse("no-such-flavor", evidence, queue=queue.name, missing=missing)
        elif missing:
            self.lacks("its queue's flavors", "resourceflavors")

    def _check_admission_checks(self, queue: Obj) -> None:
        plain = queue.get("spec", "admissionChecks")
        rules = records(queue.body, "spec", "admissionChecksStrategy", "admissionChecks")
        names = [*(plain if isinstance(plain, list) else ()), *(rule.get("name") for rule in rules)]
        checks = {n: self.case.objects.get(Ref("AdmissionCheck", None, n), GROUP) for n in map(str, names)}
        if not checks:
            return
        evidence = queue.evidence("spec", "admissionChecks")
        missing = [name for name, check in checks.items() if check is None]
        if missing and self.case.facts.covers("AdmissionCheck"):
            self._refuse("no-such-check", evidence, queue=queue.name, missing=missing)
        inactive = [
            n for n, check in checks.items() if check and condition(check.body, "Active", status="False")
        ]
        if inactive:
            self._refuse("inactive-check", evidence, queue=queue.name, inactive=inactive)
        self.lacks(f"the outcome of admission check {listed(checks)}", "admissionchecks")

    def _check_namespace(self, queue: Obj) -> None:
        name, path = self.namespace, ("spec", "namespaceSelector")
        if queue.get(*path) is None and not queue.partial:
            self._refuse("no-namespace-selector", queue.evidence(*path), queue=queue.name)
            return
        if not (selector := mapping(queue.body, *path)):
            return
        if not all({"key", "operator"} <= set(each) for each in records(selector, "matchExpressions")):
            self.lacks(f"a well-formed namespaceSelector in {queue.ref}", "clusterqueue", queue.name)
            return
        parts = requirements(selector)
        namespace = self.case.objects.get(Ref("Namespace", None, name or ""))
        labels = mapping(namespace and namespace.body, "metadata", "labels") | {NAMESPACE_NAME: name}
        is_unseen = namespace is None or namespace.partial
        if parts and (name is None or (is_unseen and any(part.key not in labels for part in parts))):
            self.lacks("its namespace's labels", "namespace", name or "")
        elif not selects(parts, labels):
            wanted = list(map(str, parts))
            self._refuse(
                "other-namespace", queue.evidence(*path), queue=queue.name, wanted=wanted, namespace=name
            )


def unproven(reason: Reason) -> Reason:
    return replace(reason, severity="warning", basis="inferred")
