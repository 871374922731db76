"""A reason or a check for everything that waits in Ray."""

from __future__ import annotations

from collections.abc import Iterator

from gpuscope.core.codes import Gate
from gpuscope.core.findings import GateCheck
from gpuscope.core.fixes import Fix
from gpuscope.core.reasons import Focus, Grounds, NumbersShown, Reason, Remark
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.vectors import added
from gpuscope.core.wording import capitalised, counted, kubectl, listed
from gpuscope.engine.case import Case
from gpuscope.engine.packing import WHOLE
from gpuscope.kubernetes.events import current_events
from gpuscope.systems.ray.config.node_types import node_types
from gpuscope.systems.ray.model.recorded import recorded
from gpuscope.systems.ray.model.replay import cluster
from gpuscope.systems.ray.model.state import RayState, Work, evidence_of
from gpuscope.systems.ray.rules.behind import causes_behind
from gpuscope.systems.ray.rules.details import LIST_ACTORS, STATUS, WaitingRequest, in_natural_units, waits
from gpuscope.systems.ray.rules.groups import why_unplaced, why_waiting_inside
from gpuscope.systems.ray.rules.requests import why_waiting
from gpuscope.systems.ray.rules.scaling import (
    absent_workers,
    has_no_able_node,
    larger_than_every_type,
    launch_state,
    why_no_new_node,
)
from gpuscope.systems.ray.rules.testimony import reported_group, reported_request
from gpuscope.systems.ray.shapes import CPU, GPU, describe, natural, say
from gpuscope.systems.ray.titles import title

#: Waiting does not help with these.
_PERMANENT = ("invalid-request", "resource-not-advertised", "request-too-large", "node-affinity")
#: A new node does not help with these.
_NOT_CURED_BY_A_NODE = ("invalid-request", "device-fragmentation")
_UNLISTED = "the autoscaler's status has it and Ray's lists do not, so one of them is out of date"


def waiting_work(case: Case) -> Iterator[Reason | GateCheck]:
    """For each item of work, its main cause comes first."""
    state, before = cluster(case), recorded(case)
    if state is None or before is None:
        return
    waited = {work.obj for work in before.waiting}
    # Any work may point to a cluster whose pods have not joined.
    concerns_all = case.concerns([each.owner.ref for each in node_types(case)])
    for work in state.work:
        if not (concerns_all or case.concerns({work.obj.ref, *_related(state, work)})):
            continue
        if work.waiting:
            yield from _judge(case, state, work)
        elif work.obj in waited or work.resubmitted:
            yield from _placed_by_model(state, work)
        else:
            placed = f"Ray has placed {title(work, work.count)}."
            yield GateCheck("node", "passed", work.obj.ref, placed, _related(state, work))
    if not state.waiting:
        yield _nothing_waits(state)
        is_told = case.facts.hypothetical or any(event.reasons for event in current_events(case))
        if not is_told and (reason := launch_state(state) or _by_totals_alone(state)):
            fields = {**reason.fields, "work": None}
            evidence = reason.evidence or evidence_of(state.summary)
            yield replace(
                reason,
                subject=state.summary.ref,
                fields=fields,
                severity="warning",
                evidence=evidence,
                focus=Focus("ray"),
            )


def _by_totals_alone(state: RayState) -> Reason | None:
    """For totals that were pasted without what waits."""
    is_listed = state.summary.get("status", "allDemandsListed") or state.lists_all_work
    if is_listed or state.work or not (totals := state.totals):
        return None
    if totals.total.get(GPU):
        full = [name for name in (GPU, CPU) if totals.total.get(name) and totals.lacks({name: 1})]
        return _all_in_use(full, totals.total[full[0]]) if full else None
    remarks = [Remark("ray.gpu-undetected")]
    return Reason(
        "resource-not-advertised",
        "ray-counts-none",
        resources=[GPU],
        remarks=remarks,
        basis="inferred",
        next=[STATUS],
    )


def _all_in_use(resources: list[str], total: int) -> Reason:
    cure = Fix(f"Ask for less {listed(resources)} in each trial, task or actor, so that more run at once")
    return Reason(
        "insufficient-resource",
        "ray-all-in-use",
        resources=resources,
        numbers=in_natural_units(limit=total, free=0),
        fields={"cures": [cure]},
        basis="inferred",
        next=[STATUS],
    )


def _judge(case: Case, state: RayState, work: Work) -> Iterator[Reason | GateCheck]:
    if _waits_for_its_group(state, work):
        return  # the group's own finding covers it
    reasons = _why_no_place(case, state, work)
    needs_a_node = reasons[0].code not in _NOT_CURED_BY_A_NODE if reasons else work.is_queued
    is_node_missing = has_no_able_node(case, state, work)
    if needs_a_node and not work.inside and (scaling := why_no_new_node(case, state, work)):
        if not reasons and scaling.code == "autoscaler-blocked" and "no-new-node" in work.complaints:
            scaling = replace(scaling, severity="blocker")
        is_node_missing |= scaling.code == "scaling-up" or scaling.rule == "ray-launch-failed"
        reasons.append(scaling)
    if is_node_missing:  # the node with the GPU has not come, so Ray has overlooked none
        reasons = [_without(reason, Remark("ray.gpu-undetected")) for reason in reasons]
    reasons = [_if_current_and_certain(state, work, reason) for reason in reasons]
    yield from _tied_to(case, state, work, reasons)
    is_blocked = bool(reasons) and reasons[0].severity == "blocker"
    if not (is_blocked or work.said("past")):
        yield _unsettled(state, work)


def _without(reason: Reason, remark: Remark) -> Reason:
    return replace(reason, remarks=[each for each in reason.remarks if each != remark])


def _waits_for_its_group(state: RayState, work: Work) -> bool:
    if not work.inside:
        return False
    if group := state.groups.get(work.inside):
        return group.waiting > 0
    return any(other.is_group for other in state.waiting)


def _why_no_place(case: Case, state: RayState, work: Work) -> list[Reason]:
    """What the nodes, the configuration and Ray's messages each give, in that order."""
    if not work.is_valid:
        return [_invalid(work)]
    configured = larger_than_every_type(case, work) if work.is_queued and not state.nodes else None
    if work.is_group:
        return [
            *_on_grounds("all", *why_unplaced(state, work)),
            *_on_grounds("some", configured),
            *_on_grounds("none", *reported_group(state, work)),
        ]
    if work.inside:
        return _on_grounds("all", why_waiting_inside(state, work, state.groups.get(work.inside)))
    if not work.request:
        return []
    reasons = _on_grounds("all", why_waiting(state, WaitingRequest.of(work), waits(work)))
    return reasons + _on_grounds("some", configured) + _on_grounds("none", reported_request(state, work))


def _on_grounds(shown: NumbersShown, *reasons: Reason | None) -> list[Reason]:
    return [replace(reason, grounds=Grounds("placement", shown)) for reason in reasons if reason]


def _invalid(work: Work) -> Reason:
    error = work.obj.get("status", "refusal") if work.said("refusal") else None
    resource = error.get("resource") if error else GPU
    amount = max((shape.get(resource, 0) for shape in work.requests), default=0)
    return Reason(
        "invalid-request",
        "ray-refuses",
        resources=[resource] if resource else [],
        numbers=in_natural_units(requested=amount) if amount else {},
        fields={
            "what": say(resource, amount) if amount else resource,
            "problem": error["problem"] if error else Remark("ray.not-a-whole-number"),
        },
        remarks=[Remark("ray.raised-in-the-driver")],
        basis="reported" if error else "computed",
    )


def _if_current_and_certain(state: RayState, work: Work, reason: Reason) -> Reason:
    """A reason is no blocker if the work has stopped waiting, or if a what-if may have placed it."""
    if work.said("past"):
        still_holds = reason.code in _PERMANENT and reason.basis == "computed"
        remarks = [*reason.remarks, Remark("ray.no-longer-listed")]
        return replace(reason, severity="warning" if still_holds else "info", remarks=remarks)
    doubt = _UNLISTED if work.said("unlisted") else state.doubts.get(work.obj.ref)
    if reason.severity == "blocker" and doubt:
        remarks = [*reason.remarks, Remark("ray.uncertain", doubt=doubt)]
        return replace(reason, severity="warning", remarks=remarks)
    return reason


def _tied_to(case: Case, state: RayState, work: Work, reasons: list[Reason]) -> Iterator[Reason]:
    """Give each reason its subject, and point to the worker groups whose missing pods could hold it."""
    if not reasons:
        return
    absent = absent_workers(case, state, work) if work.is_valid else {}
    remarks = [
        Remark("ray.pods-have-not-joined", group=node_type.name, cluster=node_type.owner.ref, count=count)
        for node_type, count in absent.items()
    ]
    if not absent:
        remarks += causes_behind(case, state, work, reasons[0])
    owners = [node_type.owner for node_type in absent]
    commands = [
        kubectl("describe", owner.kind.lower(), owner.name, namespace=owner.namespace)
        for owner in owners
        if owner.group == "ray.io"
    ]
    focus = Focus(
        "ray",
        related=_related(state, work) | {owner.ref for owner in owners},
        pod=work.obj.ref,
        asked=natural(work.request),
        gpus=added(work.requests).get(GPU, 0) * work.waiting / WHOLE,
    )
    for reason in reasons:
        yield replace(
            reason,
            subject=work.obj.ref,
            remarks=[*reason.remarks, *remarks] if reason is reasons[0] else reason.remarks,
            evidence=[*evidence_of(work.obj), *reason.evidence],
            next=[*reason.next, *commands],
            affected=work.waiting,
            focus=focus,
        )


def _related(state: RayState, work: Work) -> frozenset[Ref]:
    """Its class, its own names and its id; for a group also the work that waits in it."""
    members = state.members.get(work.obj.name, []) if work.is_group else []
    refs = set()
    for item in (work, *members):
        names = [item.obj.name, item.obj.get("status", "id"), *item.names]
        refs |= {Ref(item.obj.kind, None, name) for name in names if name}
    return frozenset(refs)


def _nothing_waits(state: RayState) -> GateCheck:
    if state.summary.get("status", "allDemandsListed") or state.lists_all_work:
        return GateCheck("node", "passed", None, "Nothing waits for resources in Ray.")
    if queued := sum(node.queued for node in state.nodes):
        doubt = f"Ray has {counted(queued, 'request')} queued, and the input does not show what they ask for."
    else:
        doubt = "The input does not list what waits in Ray."
    return GateCheck("node", "unknown", state.summary.ref, doubt, next=[STATUS])


def _placed_by_model(state: RayState, work: Work) -> Iterator[GateCheck]:
    ref, related, what = work.obj.ref, _related(state, work), title(work, work.count)
    if doubt := state.doubts.get(ref):
        reason = f"{capitalised(what)} may run, but {doubt}."
        yield GateCheck("node", "unknown", ref, reason, related, [STATUS, LIST_ACTORS])
        return
    gates: list[Gate] = ["gang", "node"] if work.is_group else ["node"]
    if GPU in added(work.requests):
        gates.append("device")
    for gate in gates:
        yield GateCheck(gate, "passed", ref, f"Ray would place {what}.", related)


def _tightest(state: RayState, work: Work) -> str:
    """CPUs often run out before GPUs, since an actor or task takes one by default."""
    asked, total = added(work.requests), state.totals.total if state.totals else {}
    room = {name: total[name] // asked[name] for name in (GPU, CPU) if asked.get(name) and total.get(name)}
    if len(room) < 2 or room[CPU] >= room[GPU]:
        return ""
    return f" The cluster's CPUs hold {room[CPU]} at once and its GPUs {room[GPU]}, so CPUs run out first."


def _unsettled(state: RayState, work: Work) -> GateCheck:
    verb = "is" if work.waiting == 1 or work.is_group else "are"
    is_pending = f"{capitalised(title(work, work.waiting))} {verb} pending"
    if work.said("unlisted"):
        reason = f"{is_pending} or over: {_UNLISTED}."
    elif not work.request:
        reason = f"{is_pending}, and the input does not show the resources asked for."
    elif not state.shows_all_that_is_free:
        asked = describe(added(work.requests))
        reason = f"{is_pending} for {asked}, and the input does not show what is free on each node."
        reason += _tightest(state, work)
    else:
        reason = (
            f"{is_pending} although the input shows room. Starting up, a runtime environment, or a "
            "scheduling strategy that names a node can each cause that."
        )
    gate: Gate = "gang" if work.is_group else "node"
    return GateCheck(gate, "unknown", work.obj.ref, reason, _related(state, work), [STATUS, LIST_ACTORS])
