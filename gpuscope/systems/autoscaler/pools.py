"""Karpenter's NodePools: which of them a pod may use, and which have reached their limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.refs import Evidence
from gpuscope.systems.common.case import Case
from gpuscope.systems.kube.admission.refusals import quantities
from gpuscope.systems.kube.cluster.labels import equalities, expressions
from gpuscope.systems.kube.cluster.nodes import hard_taints
from gpuscope.systems.kube.workloads.fields import mapping, records

GROUP = "karpenter.sh"


class Ceiling(NamedTuple):
    """A limit that another node would pass."""

    pool: Obj
    resource: str
    limit: Fraction
    used: Fraction
    #: What one more node adds, at the least.
    step: Fraction

    @property
    def path(self) -> tuple[str, ...]:
        return (*_limits_path(self.pool), self.resource)

    @property
    def evidence(self) -> list[Evidence]:
        return [self.pool.evidence(*self.path), self.pool.evidence("status", "resources", self.resource)]


def pools(case: Case) -> list[Obj]:
    return [*case.objects.of("NodePool", GROUP), *case.objects.of("Provisioner", GROUP)]


def _limits_path(pool: Obj) -> tuple[str, ...]:
    return ("spec", "limits", "resources") if pool.kind == "Provisioner" else ("spec", "limits")


def ceilings(pool: Obj, asked: Mapping[str, float], *, like_the_others: bool = False) -> Iterator[Ceiling]:
    """With `like_the_others`, a new node is taken to be the size of the pool's average one."""
    used = quantities(pool.body, "status", "resources")
    for resource, limit in quantities(pool.body, *_limits_path(pool)).items():
        taken, step = used.get(resource, Fraction(0)), Fraction(asked.get(resource, resource == "nodes"))
        if like_the_others and used.get("nodes"):
            step = max(step, Fraction(-(-taken // used["nodes"])))
        # Every node has some CPU and memory, whatever the pod asks for.
        if taken + step > limit or (taken >= limit and resource in ("cpu", "memory")):
            yield Ceiling(pool, resource, limit, taken, step)


def may_serve(pool: Obj, pod: Json) -> bool:
    """False if its taints or labels rule the pod out. Its instance types are not known here."""
    template = pool.body if pool.kind == "Provisioner" else mapping(pool.body, "spec", "template")
    tolerations = records(pod, "spec", "tolerations")
    if not all(taint.tolerated_by(tolerations) for taint in hard_taints(dig(template, "spec", "taints"))):
        return False
    labels = mapping(template, "metadata", "labels") | mapping(template, "spec", "labels")
    stated = (
        item for item in records(template, "spec", "requirements") if {"key", "operator"} <= item.keys()
    )
    offered = [*equalities(labels | {f"{GROUP}/nodepool": pool.name}), *expressions(stated)]
    wanted = equalities(mapping(pod, "spec", "nodeSelector"))
    return all(own.accepts(part.values[0]) for part in wanted for own in offered if own.key == part.key)


def may_ever_hold(pool: Obj, asked: Mapping[str, float]) -> bool:
    """False if one pod alone is over the pool's limits."""
    limits = quantities(pool.body, *_limits_path(pool))
    return all(asked.get(resource, 0) <= float(limit) for resource, limit in limits.items())
