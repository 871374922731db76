"""Pods that fit no node, and that Karpenter cannot serve because its NodePools are full or unsuited."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.reasons import Reason, Remark
from gpuscope.core.resources import is_gpu
from gpuscope.engine.case import Case
from gpuscope.kubernetes.fit import fit
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import to_judge
from gpuscope.systems.autoscaler.pools import ceilings, is_idle, may_serve, on_their_way, pools


def pools_at_their_limits(case: Case) -> Iterator[Reason]:
    if pools(case) and case.facts.covers("Node"):
        yield from filter(None, (_judge(case, pods) for pods in to_judge(case)))


def _judge(case: Case, pods: PodSet) -> Reason | None:
    focus = pods.focus("autoscaler")
    usable = {pool: list(ceilings(pool, focus.asked)) for pool in pools(case) if may_serve(pool, pods.pod)}
    if not usable:
        return _no_pool(case, pods)
    all_are_full = all(usable.values()) and case.facts.covers("NodePool")
    # While some pool has room, only the full ones that hold the pod's kind of GPU are worth a warning.
    gpus = list(filter(is_gpu, focus.asked))
    meant = [pool for pool in usable if all_are_full or all(pool.get("status", "resources", g) for g in gpus)]
    limits = [ceiling for pool in meant for ceiling in usable[pool]]
    if not limits or fit(case, pods.pod, partial=pods.partial).possible.any():
        return None
    first = limits[0]
    # A pool's use counts the nodes that are still starting.
    coming = [claim.name for pool in usable for claim in on_their_way(case, pool, focus.asked)]
    return Reason(
        "autoscaler-blocked",
        "pools-at-limits",
        pods.subject,
        [limit.resource for limit in limits],
        {"requested": float(first.step), "limit": float(first.limit), "used": float(first.used)},
        {
            "only_pool": None if all_are_full else first.pool.name,
            "coming": Remark("autoscaler.claim-on-its-way", claims=coming) if coming else None,
            "first_limit": first.remark,
            "limits": list(ceilings(first.pool, focus.asked, like_the_others=True)),
        },
        remarks=[limit.remark for limit in limits[1:]],
        severity="blocker" if all_are_full and not coming else "warning",
        yields_to_reports=True,
        evidence=[item for limit in limits for item in limit.evidence],
        affected=pods.count,
        focus=focus,
    )


def _no_pool(case: Case, pods: PodSet) -> Reason | None:
    """A warning, since another autoscaler may serve the pod."""
    if (
        pods.partial
        or pods.per_node
        or not case.facts.covers("NodePool")
        or fit(case, pods.pod).possible.any()
    ):
        return None
    idle = [pool.name for pool in pools(case) if is_idle(pool)]
    unsuited = [pool.name for pool in pools(case) if not is_idle(pool)]
    why = [
        Remark(f"autoscaler.{key}", pools=own)
        for key, own in (("pools-unsuited", unsuited), ("pools-idle", idle))
        if own
    ]
    return Reason(
        "autoscaler-blocked",
        "no-pool-serves",
        pods.subject,
        fields={"why": why},
        severity="warning",
        yields_to_reports=True,
        evidence=[pool.evidence("spec") for pool in pools(case)[:3]],
        affected=pods.count,
        focus=pods.focus("autoscaler"),
    )
