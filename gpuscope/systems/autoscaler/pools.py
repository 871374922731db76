"""Karpenter's NodePools: which of them a pod may use, and which have reached their limits."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.reasons import Remark
from gpuscope.core.refs import Evidence
from gpuscope.engine.case import Case
from gpuscope.kubernetes.amounts import quantities
from gpuscope.kubernetes.cluster.labels import (
    COMPARISONS,
    SET_OPERATORS,
    Requirement,
    equalities,
    expressions,
)
from gpuscope.kubernetes.cluster.nodes import hard_taints
from gpuscope.kubernetes.fit.placement import NODE_TERMS
from gpuscope.kubernetes.workloads.fields import condition, mapping, number, records

GROUP = "karpenter.sh"
#: An instance type may bring these. A new node has any other label only if its pool gives it.
_PROVIDERS_LABEL = (
    r"[^/]*(karpenter|kubernetes\.io|k8s\.|amazonaws\.com|azure\.com|google\.com|gke\.io)[^/]*/"
)
#: Karpenter takes each for another name of the same label.
_ALIASES = {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.ebs.csi.aws.com/zone": "topology.kubernetes.io/zone",
    "topology.disk.csi.azure.com/zone": "topology.kubernetes.io/zone",
}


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
    def remark(self) -> Remark:
        pool, limit, used = f"{self.pool.kind} {self.pool.name}", float(self.limit), float(self.used)
        return Remark("autoscaler.pool-limit", pool=pool, resource=self.resource, limit=limit, used=used)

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
        taken = used.get(resource, Fraction(0))
        step = Fraction(1 if resource == "nodes" else asked.get(resource, 0))
        if like_the_others and used.get("nodes"):
            step = max(step, Fraction(math.ceil(taken / used["nodes"])))
        # Every node has some CPU and memory, whatever the pod asks for.
        if taken + step > limit or (taken >= limit and resource in ("cpu", "memory")):
            yield Ceiling(pool, resource, limit, taken, step)


def on_their_way(case: Case, pool: Obj, asked: Mapping[str, float]) -> Iterator[Obj]:
    """The pool's NodeClaims that are large enough, and whose nodes are not ready for pods yet."""
    for claim in case.objects.of("NodeClaim"):
        size = quantities(claim.body, "status", "allocatable") or quantities(
            claim.body, "spec", "resources", "requests"
        )
        is_starting = not (
            condition(claim.body, "Initialized", status="True")
            or condition(claim.body, "Launched", status="False")
            or claim.get("metadata", "deletionTimestamp")
        )
        is_own = claim.get("metadata", "labels", f"{GROUP}/nodepool") == pool.name
        if is_own and is_starting and all(size.get(name, 0) >= amount for name, amount in asked.items()):
            yield claim


def is_idle(pool: Obj) -> bool:
    """Karpenter adds no node for a pod from a pool that is static, not ready, or being deleted."""
    is_static = pool.get("spec", "replicas") is not None
    return bool(
        is_static
        or condition(pool.body, "Ready", status="False")
        or pool.get("metadata", "deletionTimestamp")
    )


def may_serve(pool: Obj, pod: Json) -> bool:
    """False if its state, taints or labels rule the pod out. Its instance types are not known here."""
    if is_idle(pool):
        return False
    if pool.partial and pool.get("spec") is None:
        return True
    template = pool.body if pool.kind == "Provisioner" else mapping(pool.body, "spec", "template")
    tolerations = records(pod, "spec", "tolerations")
    if not all(taint.tolerated_by(tolerations) for taint in hard_taints(dig(template, "spec", "taints"))):
        return False
    labels = mapping(template, "metadata", "labels") | mapping(template, "spec", "labels")
    stated = records(template, "spec", "requirements")
    offered = [*equalities(labels | {f"{GROUP}/nodepool": pool.name}), *_known(stated)]
    fewest = {str(item.get("key")): number(item, "minValues") for item in stated if "minValues" in item}
    selector = list(equalities(mapping(pod, "spec", "nodeSelector")))
    terms = [_known(records(term, "matchExpressions")) for term in records(pod, "spec", *NODE_TERMS)]
    return any(_compatible(offered, [*selector, *term], fewest) for term in terms or [[]])


def _known(items: Iterable[Json]) -> list[Requirement]:
    """A requirement with any other operator rules nothing out, but still defines its key."""
    operators, anything = (*SET_OPERATORS, *COMPARISONS), {"operator": "NotIn", "values": []}
    keyed = (item for item in items if "key" in item)
    return list(expressions(each if each.get("operator") in operators else each | anything for each in keyed))


def _compatible(
    offered: Sequence[Requirement], wanted: Sequence[Requirement], fewest: Mapping[str, int]
) -> bool:
    """Whether each key keeps a value that meets all the rules on it, or `minValues` of them."""
    by_key: dict[str, list[Requirement]] = {}
    for part in (*offered, *wanted):
        by_key.setdefault(_ALIASES.get(part.key, part.key), []).append(part)
    defined = {_ALIASES.get(part.key, part.key) for part in offered}
    for key, rules in by_key.items():
        values: set[str | None] = {None}
        if key in defined or re.match(_PROVIDERS_LABEL, key):
            values |= _telling_values(rules)
        left = [value for value in values if all(rule.accepts(value) for rule in rules)]
        is_listed = any(rule.operator == "In" for rule in rules)
        if len(left) < (max(1, fewest.get(key, 1)) if is_listed else 1):
            return False
    return True


def _telling_values(rules: Sequence[Requirement]) -> set[str]:
    """If any value meets all the rules, one of these does."""
    named = {value for rule in rules for value in rule.values}
    numbers = [int(value) for value in named if re.fullmatch(r"[0-9]{1,18}", value)]
    return named | {str(n + step) for n in numbers for step in (-1, 1)} | {" "}


def may_ever_hold(pool: Obj, asked: Mapping[str, float]) -> bool:
    """False if one pod alone is over the pool's limits."""
    limits = quantities(pool.body, *_limits_path(pool))
    return all(asked.get(resource, 0) <= float(limit) for resource, limit in limits.items())
