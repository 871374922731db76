"""Kueue's quotas, flavors and references, for an audit."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Reason, Remark
from gpuscope.core.resources import is_gpu
from gpuscope.engine.case import Case
from gpuscope.engine.quotas import Cell
from gpuscope.engine.setup import (
    Allotment,
    NodeSelection,
    QuotaSetup,
    Reference,
    ignored_setting,
)
from gpuscope.kubernetes.cluster.labels import text
from gpuscope.kubernetes.jobs import closest_name
from gpuscope.kubernetes.workloads.fields import mapping, records
from gpuscope.systems.kueue.config import configuration
from gpuscope.systems.kueue.model import KueueQuota
from gpuscope.systems.kueue.queues import cluster_queues, fields_of_other_versions
from gpuscope.systems.kueue.reach import outside_the_queues, unreachable
from gpuscope.systems.kueue.refusals import refusals
from gpuscope.systems.kueue.workloads import GROUP


def quota_setup(case: Case) -> QuotaSetup:
    flavors = {obj.name: _selection(obj) for obj in case.objects.of("ResourceFlavor", GROUP)}
    queues = cluster_queues(case).values()
    quotas = dict.fromkeys(level for queue in queues for level in queue.lineage())
    allotments = [each for quota in quotas for each in _allotments(case, quota, flavors)]
    used = {name for quota in quotas for group in quota.groups for name in group.flavors}
    return QuotaSetup(
        allotments,
        list(_references(case)),
        [selection for name, selection in flavors.items() if name in used],
        [
            *(reason for queue in queues for reason in _ignored(queue, list(quotas))),
            *(reason for quota in quotas for reason in (*_of_another_version(quota), *refusals(case, quota))),
            *unreachable(case),
            *outside_the_queues(case),
        ],
        refuses_unlisted=True,
    )


def _selection(flavor: Obj) -> NodeSelection:
    labels = mapping(flavor.body, "spec", "nodeLabels")
    return NodeSelection(
        flavor, ("spec", "nodeLabels"), {key: [text(value)] for key, value in labels.items()}
    )


def _allotments(case: Case, quota: KueueQuota, flavors: dict[str, NodeSelection]) -> Iterator[Allotment]:
    for cell in quota.caps:
        # Without its flavor, it is not known which nodes the quota is for.
        if is_gpu(cell.resource) and cell.flavor in flavors:
            most = {cell.resource: quota.limit(cell)}
            if quota.kind == "ClusterQueue":
                most |= dict(_beside(case, quota, cell))
            natural = {resource: quota.natural(resource, amount) for resource, amount in most.items()}
            nominal = quota.natural(cell.resource, quota.nominal(cell))
            yield Allotment(quota, cell.resource, nominal, natural, flavors[cell.flavor], flavor=cell.flavor)


def _beside(case: Case, queue: KueueQuota, gpus: Cell) -> Iterator[tuple[str, float]]:
    """CPU and memory come from the same flavor, or from any flavor of a group of their own."""
    config = configuration(case)
    for resource in ("cpu", "memory"):
        group = next((group for group in queue.groups if resource in group.resources), None)
        if group:
            names = [gpus.flavor] if gpus.resource in group.resources else group.flavors
            yield resource, sum(queue.limit(Cell(resource, name)) for name in names)
        elif not (config.ignores_undeclared or resource.startswith(config.excluded_prefixes)):
            yield resource, 0


def _references(case: Case) -> Iterator[Reference]:
    for queue in case.objects.of("LocalQueue", GROUP):
        yield Reference(queue, ("spec", "clusterQueue"), "ClusterQueue", GROUP)
    for flavor in case.objects.of("ResourceFlavor", GROUP):
        yield Reference(flavor, ("spec", "topologyName"), "Topology", GROUP)
    for quota in (*case.objects.of("ClusterQueue", GROUP), *case.objects.of("Cohort", GROUP)):
        for g, group in enumerate(records(quota.body, "spec", "resourceGroups")):
            for f, _ in enumerate(records(group, "flavors")):
                path = ("spec", "resourceGroups", g, "flavors", f, "name")
                yield Reference(quota, path, "ResourceFlavor", GROUP)
        for at, _ in enumerate(quota.get("spec", "admissionChecks", default=())):
            yield Reference(quota, ("spec", "admissionChecks", at), "AdmissionCheck", GROUP)
        strategy = ("spec", "admissionChecksStrategy", "admissionChecks")
        for at, _ in enumerate(records(quota.body, *strategy)):
            yield Reference(quota, (*strategy, at, "name"), "AdmissionCheck", GROUP)


def _ignored(queue: KueueQuota, quotas: list[KueueQuota]) -> Iterator[Reason]:
    source, cohort = queue.source, queue.parent
    if source is None or source.partial:
        return
    if source.get("spec", "namespaceSelector") is None:
        yield Reason(
            "quota-mismatch",
            "audit.closed",
            source.ref,
            fields={"who": str(source.ref)},
            severity="warning",
            evidence=[source.evidence("spec")],
        )
    if cohort is None and queue.policies.reclaim != "Never":
        yield ignored_setting(
            source, ("spec", "preemption", "reclaimWithinCohort"), Remark("kueue-setup.no-cohort")
        )
    # A cohort needs no object, so a misspelt one is a new cohort.
    if cohort and cohort.source is None and len(cohort.children) == 1 and queue.lenders_known:
        others = [
            each.name for each in quotas if each.kind == "Cohort" and (each.source or each.children[1:])
        ]
        if meant := closest_name(cohort.name, others):
            field = "cohortName" if source.get("spec", "cohortName") else "cohort"
            yield ignored_setting(
                source, ("spec", field), Remark("kueue-setup.alone", named=cohort.name, meant=meant)
            )


def _of_another_version(quota: KueueQuota) -> Iterator[Reason]:
    if source := quota.source:
        for field, meant in fields_of_other_versions(source).items():
            why = Remark("kueue-setup.renamed", version=source.api_version, meant=meant)
            yield ignored_setting(source, ("spec", field), why)
