"""The ClusterQueues and Cohorts that the API server or Kueue's webhook would refuse."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gpuscope.core.memo import memoized
from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Reason, Remark
from gpuscope.engine.case import Case, original
from gpuscope.engine.setup import refused_setting
from gpuscope.kubernetes.workloads.fields import records
from gpuscope.systems.kueue.model import KueueQuota


def refusals(case: Case, quota: KueueQuota) -> list[Reason]:
    """Only a manifest or a what-if can have these."""
    source = quota.source
    if source is None or source.partial:
        return []
    if not source.proposal and original(case).objects.get(source.ref, source.group) is source:
        return []
    return [refused_setting(source, why) for why in _faults(quota, source)]


@memoized
def refused_under(case: Case, root: KueueQuota) -> list[KueueQuota]:
    return [quota for quota in root.subtree() if refusals(case, quota)]


def _faults(quota: KueueQuota, source: Obj) -> Iterator[Remark]:
    if quota.parent is None and not quota.has_cycle and (quota.borrowing_limits or quota.lending_limits):
        yield Remark("kueue-setup.limit-alone")
    elif over := [cell.resource for cell, most in quota.lending_limits.items() if most > quota.nominal(cell)]:
        yield Remark("kueue-setup.lends-more", resources=list(dict.fromkeys(over)))
    groups = records(source.body, "spec", "resourceGroups")
    uses = Counter(str(flavor.get("name")) for group in groups for flavor in records(group, "flavors"))
    if twice := [name for name, count in uses.items() if count > 1]:
        yield Remark("kueue-setup.flavor-twice", flavors=twice)
    for group in groups:
        for flavor in records(group, "flavors"):
            given = {each.get("name") for each in records(flavor, "resources")}
            if group.get("coveredResources") and given != set(group["coveredResources"]):
                yield Remark("kueue-setup.not-as-covered", flavor=flavor.get("name"))
    borrows = source.get("spec", "preemption", "borrowWithinCohort", "policy", default="Never") != "Never"
    if borrows and quota.policies.reclaim == "Never":
        yield Remark("kueue-setup.borrows-only")
