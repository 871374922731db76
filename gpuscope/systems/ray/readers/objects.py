"""Write the reconciled views as objects, which snapshots keep and what-if patches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from gpuscope.core.objects import Json, Obj, ObjectStore
from gpuscope.core.refs import Evidence
from gpuscope.core.vectors import added
from gpuscope.engine.intake import Intake
from gpuscope.engine.packing import WHOLE
from gpuscope.systems.ray.config.files import name_charts
from gpuscope.systems.ray.kinds import (
    ACTOR,
    API_VERSION,
    NODE,
    PLACEMENT_GROUP,
    REQUEST,
    TASK,
    TOTALS,
    body_of,
)
from gpuscope.systems.ray.readers.history import record_demands, record_lives
from gpuscope.systems.ray.readers.nodes import MergedNodes, merge_nodes, restore_names
from gpuscope.systems.ray.readers.scripts import with_scripts_judged
from gpuscope.systems.ray.readers.views import (
    DEMANDS,
    GroupSeen,
    NodeSeen,
    UsageSeen,
    View,
    WorkStage,
    newest_first,
)
from gpuscope.systems.ray.readers.work import WorkBatch, guess_holders, merge_groups, merge_work
from gpuscope.systems.ray.shapes import ADDRESS, label, natural

_MOST_ALIASES = 200


def write_objects(intake: Intake) -> None:
    name_charts(intake)
    views = newest_first(with_scripts_judged(intake.drafts.pop("ray", ())))
    if not views:
        return
    restore_names(views)
    record_demands(views, intake, _write)
    record_lives(views, intake)
    _write(views, intake)


def outdated(earlier: ObjectStore, later: ObjectStore) -> list[Obj]:
    """A later report of the autoscaler replaces the demands of an earlier one, and then its totals too."""
    if not any(totals.get("status", "allDemandsListed") for totals in later.of(TOTALS)):
        return []
    groups = (group for group in earlier.of(PLACEMENT_GROUP) if not group.get("status", "id"))
    demands = [obj for obj in (*earlier.of(REQUEST), *groups) if not obj.get("status", "refusal")]
    return [*demands, *earlier.of(TOTALS)] if demands else []


def _write(views: Sequence[View], intake: Intake) -> None:
    _note_cut_lists(views, intake)
    nodes, groups, batches = merge_nodes(views, intake), merge_groups(views), merge_work(views)
    names = _Names()
    group_names = [names.unique(PLACEMENT_GROUP, g.name or (g.id or "")[:12] or _label(g)) for g in groups]
    by_id = {group.id: name for group, name in zip(groups, group_names, strict=True)}
    holders: dict[str | None, list[Json]] = {}
    objects = [_group(group, name, holders) for group, name in zip(groups, group_names, strict=True)]
    guess_holders(batches, groups, nodes)
    for batch in sorted(batches, key=lambda batch: not batch.waiting):
        batch.group = by_id.get(batch.group, batch.group) if batch.group else None
        batch.name = batch.name.rpartition("<locals>.")[2]  # a class that was defined inside a function
        objects.append(_work(batch, names.unique(batch.kind, batch.name), holders))
    objects += [_node(name, node, holders.get(name, [])) for name, node in nodes.by_name.items()]
    objects += [*_invalid_requests(views, names), _totals(views, nodes)]
    intake.add_objects(objects, time=views[0].time)


def _label(group: GroupSeen) -> str:
    """For a group without a name: what it needs in all, if the message says."""
    needed = group.shortfall.needed if group.shortfall else added(each.request for each in group.bundles)
    plain = {name: amount for name, amount in needed.items() if not name.startswith(ADDRESS)}
    return label(plain) if plain else ""


def _note_cut_lists(views: Sequence[View], intake: Intake) -> None:
    complete = {kind for view in views for kind in view.complete}
    for view in views:
        for kind in view.cut_short.keys() - complete:
            intake.note(view.cut_short[kind], view.source, view.line)


class _Names:
    def __init__(self) -> None:
        self._used: Counter[tuple[str, str]] = Counter()

    def unique(self, kind: str, name: str) -> str:
        self._used[kind, name] += 1
        return name if self._used[kind, name] == 1 else f"{name} ({self._used[kind, name]})".lstrip()


def _object(kind: str, name: str, spec: Json, status: Json, evidence: Sequence[Evidence]) -> Obj:
    status = status | {"evidence": [list(item) for item in dict.fromkeys(evidence)]}
    if "count" in spec:
        status["spec"] = _given(spec)  # what Ray's words are about, should a what-if change the spec
    body = body_of(kind, name, spec=_given(spec), status=_given(status))
    return Obj(API_VERSION, kind, None, name, evidence[0].source, evidence[0].line, body)


def _given(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None and value is not False}


def _usage(usage: UsageSeen) -> tuple[Json, Json]:
    spec = {"resources": natural(usage.total), "hidden": list(usage.hidden) or None}
    free = None if usage.free is None else natural(usage.free)
    return spec, {"free": free, "idleInGroups": natural(usage.idle) or None}


def _node(name: str, node: NodeSeen, holders: list[Json]) -> Obj:
    spec, status = _usage(node.usage)
    spec |= {"labels": node.labels, "nodeType": node.node_type}
    status |= {
        "ip": node.ip,
        "hostname": node.hostname,
        "dead": not node.alive,
        "freeOnDevices": None if node.devices is None else [share / WHOLE for share in node.devices],
        "holders": holders or None,
        "queued": node.queued or None,
        "workersListed": node.workers_listed,
    }
    return _object(NODE, name, spec, status, [node.usage.evidence])


def _holder(kind: str, name: str, resources: Json, devices: Sequence[tuple[int, ...] | None]) -> Json:
    slots = sorted(list(own) for own in devices if own)
    return _given(
        {"kind": kind, "name": name, "resources": resources, "count": len(devices), "devices": slots or None}
    )


def _work(batch: WorkBatch, name: str, holders: dict[str | None, list[Json]]) -> Obj:
    resources = natural(batch.request)
    placed = sorted(batch.placed, key=lambda work: work.node or "")
    # Work in a placement group sits in a bundle, and the bundle is what holds the node's resources.
    if not batch.group:
        for node, on_node in groupby(placed, key=lambda work: work.node):
            holder = _holder(batch.kind, name, resources, [work.devices for work in on_node])
            holders.setdefault(node, []).append(holder | _given({"guessed": node in batch.guessed_on}))
    spec = {"resources": resources, "count": batch.waiting + len(placed)}
    spec |= {"placementGroup": batch.group, "labelSelector": batch.selector or None}
    status = {
        "placed": len(placed),
        "names": list(dict.fromkeys([batch.name, *batch.aliases]))[:_MOST_ALIASES],
        "complaints": {complaint: list(evidence) for complaint, evidence in sorted(batch.complaints.items())},
        "unreported": batch.unreported,
        "unlisted": batch.unlisted,
        "past": batch.past,
        "saidFree": None if batch.free is None else natural(batch.free),
    }
    evidence = [*batch.complaints.values(), *batch.evidence] or [placed[0].evidence]
    return _object(batch.kind, name, spec, status, evidence)


def _group(group: GroupSeen, name: str, holders: dict[str | None, list[Json]]) -> Obj:
    placed = group.stage is WorkStage.PLACED
    if placed:
        for bundle in group.bundles:
            holder = _holder(PLACEMENT_GROUP, name, natural(bundle.request), [bundle.devices])
            holders.setdefault(bundle.node, []).append(holder)
    runs = groupby(group.bundles, key=lambda bundle: bundle.request)
    bundles = [{"resources": natural(request), "count": len(list(run))} for request, run in runs]
    spec: Json = {"bundles": bundles, "strategy": group.strategy, "count": group.count}
    selectors = [bundle.selector.items() for bundle in group.bundles]
    if any(selectors):
        shared = dict(term for term in selectors[0] if all(term in each for each in selectors))
        spec |= {
            "labelSelector": shared,
            "selectorsDiffer": any(each != shared.items() for each in selectors),
        }
    status: Json = {"placed": placed, "refused": group.refused and not placed, "id": group.id}
    status["unlisted"] = group.unlisted
    if sums := group.shortfall:
        status["shortfall"] = {"needed": natural(sums.needed), "offered": natural(sums.offered)}
        status["shortfall"] |= _given({"oneTrial": sums.one_trial, "countsFree": sums.counts_free})
    return _object(PLACEMENT_GROUP, name, spec, status, [group.evidence])


def _invalid_requests(views: Sequence[View], names: _Names) -> Iterator[Obj]:
    errors = (error for view in reversed(views) for error in view.invalid)
    for error in {(error.problem, error.resource, error.amount): error for error in errors}.values():
        name, resources = "", {}
        if error.resource and error.amount:
            name, resources = f"{error.resource}={error.amount:g}", {error.resource: error.amount}
        status = {"refusal": _given({"problem": error.problem, "resource": error.resource})}
        spec = {"resources": resources, "count": 1}
        yield _object(REQUEST, names.unique(REQUEST, name), spec, status, [error.evidence])


def _totals(views: Sequence[View], nodes: MergedNodes) -> Obj:
    spec, status = _usage(nodes.usage) if nodes.usage else ({}, {})
    report = next((view for view in views if view.usage and view.usage.free is not None), views[0])
    described = sum(node.alive for node in nodes.by_name.values())
    complete = {kind for view in views for kind in view.complete} - {NODE}
    status |= {
        "otherNodes": None if nodes.count is None else max(nodes.count - described, 0),
        "nodeTypes": next((dict(view.node_types) for view in views if view.node_types), None),
        "launching": report.launching or None,
        "launchFailures": [list(failure) for failure in report.failures] or None,
        "allWorkListed": {ACTOR, TASK, PLACEMENT_GROUP} <= complete,
        "allDemandsListed": DEMANDS in complete,
    }
    where = nodes.usage.evidence if nodes.usage else Evidence(report.source, report.line, "")
    return _object(TOTALS, "cluster", spec, status, [where])
