"""One account of the actors, tasks and placement groups from several views."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from gpuscope.core.records import replace
from gpuscope.core.refs import Evidence
from gpuscope.engine.packing import WHOLE, room_for
from gpuscope.systems.ray.kinds import ACTOR, PLACEMENT_GROUP, REQUEST, TASK
from gpuscope.systems.ray.readers.nodes import MergedNodes
from gpuscope.systems.ray.readers.views import (
    DEMANDS,
    Complaint,
    DemandSeen,
    GroupSeen,
    View,
    WorkSeen,
    WorkStage,
)
from gpuscope.systems.ray.shapes import GPU, MOST_DEVICES, Shape, holders_alike, key_of, label, minus

#: Stands for a placement group that Ray does not name.
SOME_GROUP = "unknown"
_MOST_GUESSED = 100_000
#: The key of waiting work whose request is not shown.
_NO_AMOUNTS = ((), False)


@dataclass(eq=False)
class WorkBatch:
    """Actors of one class, or tasks of one function, that ask for the same."""

    kind: str
    name: str
    request: Shape
    evidence: list[Evidence]
    group: str | None = None
    selector: dict[str, str] = field(default_factory=dict)
    placed: list[WorkSeen] = field(default_factory=list)
    waiting: int = 0
    aliases: list[str] = field(default_factory=list)
    complaints: dict[Complaint, Evidence] = field(default_factory=dict)
    #: The autoscaler's report, which lists all that waits for resources, does not have it.
    unreported: bool = False
    #: Only that report has it. The whole lists of actors and tasks have nothing that waits.
    unlisted: bool = False
    #: Only an earlier log line says that it waited.
    past: bool = False
    #: Nodes on which `placed` is a guess from the amounts in use.
    guessed_on: set[str | None] = field(default_factory=set)
    #: What a message about it says is free for it.
    free: Shape | None = None


def merge_work(views: Sequence[View]) -> list[WorkBatch]:
    batches: dict[Hashable, WorkBatch] = {}
    entities = _actors_and_tasks(views)
    shapes = {(work.kind, work.name): work.request for work in entities if work.request}
    for work in entities:
        request = work.request if work.request is not None else shapes.get((work.kind, work.name), {})
        if work.stage is WorkStage.PLACED and work.request == {}:
            continue
        key = (work.kind, work.name, key_of(request), work.group, tuple(sorted(work.selector.items())))
        if key not in batches:
            batches[key] = WorkBatch(
                work.kind, work.name or label(request), request, [], work.group, work.selector
            )
        batch = batches[key]
        if work.stage is WorkStage.PLACED:
            batch.placed.append(work)
        else:
            batch.waiting += 1
            batch.evidence = batch.evidence or [work.evidence]
            batch.aliases += filter(None, (work.alias, work.id))
    return _with_demands([batches[key] for key in sorted(batches, key=repr)], views)


def _actors_and_tasks(views: Sequence[View]) -> list[WorkSeen]:
    """Join by id, and by process where a source has no id."""
    by_id: dict[Hashable, WorkSeen] = {}
    # The state API spells names and amounts as the program did, so it comes first.
    ordered = [work for view in sorted(views, key=lambda view: view.camel_case) for work in view.work]
    for work in ordered:
        if work.id:
            by_id[work.id] = _joined(by_id[work.id], work) if work.id in by_id else work
    processes = {(work.node, work.pid): key for key, work in by_id.items() if work.stage is WorkStage.PLACED}
    listed = {kind for view in views for kind in view.complete}
    for work in ordered:
        if not work.id:
            key = processes.get((work.node, work.pid), (work.node, work.pid))
            if key in by_id:
                by_id[key] = _joined(by_id[key], work)
            elif work.kind not in listed:
                by_id[key] = work
    return sorted(
        (w for w in by_id.values() if w.stage is not WorkStage.OVER), key=lambda w: (w.id or "", w.pid or 0)
    )


def _joined(first: WorkSeen, second: WorkSeen) -> WorkSeen:
    lead, other = (second, first) if second.stage > first.stage else (first, second)
    return WorkSeen(
        first.kind,
        first.id,
        first.name or second.name,
        lead.stage,
        lead.evidence if lead.request is not None else other.evidence,
        first.request if first.request is not None else second.request,
        lead.node or other.node,
        lead.pid or other.pid,
        first.group or second.group,
        lead.devices or other.devices,
        first.alias or second.alias,
        first.selector or second.selector,
    )


def _report(views: Sequence[View]) -> View | None:
    """The newest view that lists all that waits."""
    return next((view for view in views if DEMANDS in view.complete), None)


def _is_past(view: View, report: View | None) -> bool:
    if report is None or view is report or view.is_script:
        return False
    return not (view.time and report.time and view.time > report.time)


def _report_and_messages(views: Sequence[View]) -> list[View]:
    """The newest full report, then single messages. Older reports are replaced whole."""
    report = _report(views)
    return [*([report] if report else []), *(view for view in views if DEMANDS not in view.complete)]


def _with_demands(batches: list[WorkBatch], views: Sequence[View]) -> list[WorkBatch]:
    report = _report(views)
    waiting: dict[Hashable, list[WorkBatch]] = {}
    for batch in batches:
        if batch.waiting:
            waiting.setdefault((key_of(batch.request), bool(batch.group)), []).append(batch)
    _name_lone_demand(waiting, report.demands if report else ())
    listed = {kind for view in views for kind in view.complete}
    none_is_listed = not waiting and {ACTOR, TASK} <= listed
    for view in _report_and_messages(views):
        for demand in view.demands:
            key = (key_of(demand.request), demand.in_group)
            past = _is_past(view, report) and not _still_holds(demand, report)
            if key not in waiting:
                waiting[key] = [_unnamed(demand, past=past)]
                waiting[key][0].unlisted = view is report and none_is_listed
                batches += waiting[key]
            first = waiting[key][0]
            if view is report and first.kind not in listed:
                first.waiting += max(demand.count - sum(batch.waiting for batch in waiting[key]), 0)
            if first.kind == REQUEST:
                first.selector = first.selector or demand.selector
            for batch in waiting[key]:
                if batch.past or not past or batch.complaints:
                    batch.complaints.setdefault(demand.complaint, demand.evidence)
    for batch in batches:
        batch.unreported = bool(report and batch.waiting and not batch.complaints)
    return batches


def _still_holds(demand: DemandSeen, report: View | None) -> bool:
    """vLLM gives up before it asks for its node's GPU, so only a free GPU shows that the error is past."""
    free = report.usage.free if report and report.usage else None
    return demand.complaint in ("taken-here", "absent-here") and free is not None and not free.get(GPU)


def _name_lone_demand(waiting: dict[Hashable, list[WorkBatch]], demands: Iterable[DemandSeen]) -> None:
    """A listing without `--detail` has no amounts. Pair its one unmatched name with a lone demand."""
    unmatched = [demand for demand in demands if (key_of(demand.request), demand.in_group) not in waiting]
    if len(unmatched) == 1 and len(waiting.get(_NO_AMOUNTS, ())) == 1:
        batch, demand = waiting.pop(_NO_AMOUNTS)[0], unmatched[0]
        batch.request, batch.group = demand.request, SOME_GROUP if demand.in_group else None
        waiting[key_of(demand.request), demand.in_group] = [batch]


def _unnamed(demand: DemandSeen, *, past: bool) -> WorkBatch:
    group = SOME_GROUP if demand.in_group else None
    name = demand.name or label(demand.request)
    return WorkBatch(
        demand.kind or REQUEST,
        name,
        demand.request,
        [],
        group,
        demand.selector,
        waiting=demand.count,
        past=past,
        free=demand.free,
    )


def guess_holders(batches: Sequence[WorkBatch], groups: Sequence[GroupSeen], nodes: MergedNodes) -> None:
    """Where nothing lists a node's holders, see whether its use is a multiple of one waiting request."""
    listed = {work.node for batch in batches for work in batch.placed if GPU in batch.request}
    listed |= {bundle.node for group in groups for bundle in group.bundles}
    waiting = [batch for batch in batches if batch.waiting and GPU in batch.request and not batch.group]
    for name, node in nodes.by_name.items():
        if name in listed or node.usage.free is None or node.usage.idle or node.devices is not None:
            continue
        used = minus(node.usage.total, node.usage.free)
        counts = {batch: count for batch in waiting if (count := holders_alike(used, batch.request))}
        if len(counts) != 1:
            continue
        batch, count = counts.popitem()
        devices = [WHOLE] * min(node.usage.total[GPU] // WHOLE, MOST_DEVICES)
        if count <= room_for(devices, batch.request[GPU]):
            holder = WorkSeen(batch.kind, None, None, WorkStage.PLACED, node.usage.evidence, node=name)
            batch.placed += [holder] * min(count, _MOST_GUESSED)
            batch.guessed_on.add(name)


def merge_groups(views: Sequence[View]) -> list[GroupSeen]:
    by_id: dict[str, GroupSeen] = {}
    listed = {group.id for view in views for group in view.groups if not group.partial}
    for group in sorted((g for view in views for g in view.groups if g.id), key=lambda g: g.partial):
        assert group.id is not None
        known = by_id.setdefault(group.id, replace(group, bundles=[replace(b) for b in group.bundles]))
        if group.partial:
            _add_bundles(known, group, whole=group.id in listed)
            continue
        if (group.stage, bool(group.bundles)) > (known.stage, bool(known.bundles)):
            known.stage, known.bundles = group.stage, [replace(b) for b in group.bundles or known.bundles]
        known.strategy, known.refused = known.strategy or group.strategy, known.refused or group.refused
    groups = [group for _, group in sorted(by_id.items()) if group.stage is not WorkStage.OVER]
    report, are_all_listed = _report(views), any(PLACEMENT_GROUP in view.complete for view in views)
    for view in _report_and_messages(views):
        for demand in (group for group in view.groups if not group.id):
            alike = [g for g in groups if g.stage is WorkStage.WAITING and _same_bundles(g, demand)]
            for group in alike:
                group.strategy, group.refused = group.strategy or demand.strategy, True
                group.shortfall = group.shortfall or demand.shortfall
                group.bundles = group.bundles or demand.bundles
            if not alike and (not _is_past(view, report) or _is_still_short(demand, report)):
                groups.append(replace(demand, unlisted=view is report and are_all_listed))
    return groups


def _is_still_short(group: GroupSeen, report: View | None) -> bool:
    """A library that finds too little gives up before it asks, so only larger totals show that to be past."""
    if group.shortfall is None:
        return False
    total = report.usage.total if report and report.usage else {}
    needed = group.shortfall.needed
    return not needed or any(total.get(name, 0) < amount for name, amount in needed.items())


def _add_bundles(known: GroupSeen, seen: GroupSeen, *, whole: bool) -> None:
    """A raylet shows its own bundles of a group, with their GPUs."""
    node = seen.bundles[0].node
    here = [bundle for bundle in known.bundles if bundle.node == node]
    for bundle, exact in zip(here, seen.bundles, strict=False):
        bundle.devices = exact.devices
    shows_their_nodes = whole and any(bundle.node for bundle in known.bundles)
    if not here and not shows_their_nodes and known.stage is WorkStage.PLACED:
        known.bundles += seen.bundles


def _same_bundles(group: GroupSeen, demand: GroupSeen) -> bool:
    if group.strategy and demand.strategy and group.strategy != demand.strategy:
        return False
    first, second = (Counter(key_of(bundle.request) for bundle in g.bundles) for g in (group, demand))
    return first == second or not first or demand.shortfall is not None
