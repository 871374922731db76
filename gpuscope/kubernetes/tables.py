"""Kubernetes' rows of `nodes`, `capacity`, `pods` and `requests`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.collector import collector_paused
from gpuscope.core.log_tables import EPISODES
from gpuscope.core.objects import Json, Obj
from gpuscope.core.quantities import scale
from gpuscope.core.resources import is_gpu
from gpuscope.core.tables import CAPACITY, NODES, PODS, QUOTA_HISTORY, REQUESTS, TEXT, json_text
from gpuscope.engine.case import Case, derived
from gpuscope.engine.sharing import sharings
from gpuscope.engine.state import Ints, Mask
from gpuscope.engine.workloads import workload_kinds
from gpuscope.kubernetes.cluster import Pods, cluster, pods
from gpuscope.kubernetes.cluster.nodes import NodeRecord, Taint, flags, gpu_model
from gpuscope.kubernetes.cluster.pods import NAMESPACE
from gpuscope.kubernetes.cluster.taints import is_transient
from gpuscope.kubernetes.dra.devices import models_by_node
from gpuscope.kubernetes.dra.holdings import holdings
from gpuscope.kubernetes.dra.tables import claimed_by_pod, claimed_gpus, nodes_with_unseen_devices
from gpuscope.kubernetes.history.admissions import quota_history_table
from gpuscope.kubernetes.history.episodes import episodes_table
from gpuscope.kubernetes.pod_status import status_columns
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import waiting
from gpuscope.kubernetes.workloads.fields import mapping, records
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.pod_metadata import metadata_at

_ZONE_LABELS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
#: A role with more replicas than this is one row.
_MOST_ROWS = 256


def _texts(values: Sequence[str | None], at: Ints | None = None) -> Any:
    """A text column, or its entries at these positions. Position -1 is missing."""
    column = pd.array(values, dtype=TEXT)
    return column if at is None else column.take(at, allow_fill=True)


def _places(objects: Sequence[Obj]) -> dict[str, Any]:
    lines = np.array([obj.line or 0 for obj in objects], np.int64)
    return {
        "source": _texts([obj.source for obj in objects]),
        "line": pd.arrays.IntegerArray(lines, lines == 0),
    }


def _taken(columns: dict[str, Any], at: Ints) -> dict[str, Any]:
    return {name: column.take(at) for name, column in columns.items()}


def nodes_table(case: Case) -> pd.DataFrame:
    if not case.objects.of("Node"):
        return NODES.empty()
    state = cluster(case)
    nodes, kinds = state.nodes, [name for name in state.nodes.allocatable if is_gpu(name)]
    none = np.zeros(len(nodes))
    gpus = sum((nodes.offered(kind) for kind in kinds), none)
    free = sum((np.maximum(state.free(kind), 0) * (nodes.offered(kind) > 0) for kind in kinds), none)
    free = np.where(state.usage_known | (gpus == 0), free, np.nan)
    for cards in (state.drivers[name] for name in state.drivers if is_gpu(name)):
        # A node that has a device plugin too offers the same GPUs twice.
        held = np.where(holdings(case).known | ~cards.nodes, cards.requested, np.nan)
        more = np.maximum(cards.allocatable - gpus, 0)
        gpus, free = gpus + more, np.maximum(free + more - held, 0)
    known = (gpus > 0) | (nodes.offer_known("nvidia.com/gpu") & ~nodes_with_unseen_devices(case))
    models = models_by_node(case)
    return NODES.from_columns(
        {
            "system": "kube",
            "node": nodes.names,
            "ready": [record.ready for record in nodes.records],
            "gpu_model": [
                gpu_model(case, record.labels) or models.get(obj.name)
                for obj, record in nodes.by_object.items()
            ],
            "gpus": np.where(known, gpus, np.nan),
            "gpus_free": np.where(known, free, np.nan),
            "zone": [_zone(record.labels) for record in nodes.records],
            "labels": [json_text(record.labels) for record in nodes.records],
            "taints": [_taints(obj) for obj in nodes.objects],
            "schedulable": [_is_schedulable(case, record) for record in nodes.records],
            **_places(nodes.objects),
        }
    )


def _zone(labels: Json) -> str | None:
    return next((str(labels[key]) for key in _ZONE_LABELS if key in labels), None)


def _taints(node: Obj) -> str | None:
    """As kubectl prints them, those that only discourage pods included."""
    written = node.passing().get("spec", "taints")
    if written is None and node.partial:
        return None
    parts = ((str(taint.get(key) or "") for key in Taint._fields) for taint in records(written))
    return json_text([str(Taint(*each)) for each in parts])


def _is_schedulable(case: Case, record: NodeRecord) -> bool | None:
    """False if it is cordoned, down, under pressure or leaving. A taint that sets it aside does not count."""
    if record.cordoned or record.ready is False or any(is_transient(case, t) for t in record.taints or ()):
        return False
    is_shown = record.ready or record.taints is not None
    return True if is_shown else None


def capacity_table(case: Case) -> pd.DataFrame:
    """A row for each resource that a node lists, or that its pods hold."""
    if not case.objects.of("Node") or not (resources := cluster(case).resources):
        return CAPACITY.empty()
    state = cluster(case)
    nodes = state.nodes
    listed = np.stack(
        [flags(name in record.listed for record in nodes.records) for name in resources], axis=1
    )
    held = np.stack([state.requested(name) / scale(name) for name in resources], axis=1)
    offered = np.stack(
        [np.where(nodes.offer_known(r), state.allocatable(r) / scale(r), np.nan) for r in resources], axis=1
    )
    free = np.stack([state.free(name) / scale(name) for name in resources], axis=1)
    shown, known = listed | (held > 0), np.repeat(state.usage_known[:, None], len(resources), axis=1)
    for column, name in enumerate(resources):
        if name in state.drivers:
            shown[:, column], known[:, column] = state.drivers[name].nodes, holdings(case).known
            offered[:, column] = state.allocatable(name)
        elif any(name in sharing.own for sharing in sharings(case)):  # counted card by card, in `devices`
            shown[:, column] = listed[:, column]
        elif by_devices := state.by_devices(name):  # the rows of their driver have them
            shown[:, column] &= ~by_devices.nodes | (by_devices.allocatable == 0)
    node, resource = rows = np.nonzero(shown)
    used_known = known[rows]
    return CAPACITY.from_columns(
        {
            "system": "kube",
            "node": _texts(nodes.names, node),
            "resource": _texts(resources, resource),
            "allocatable": offered[rows],
            "requested": np.where(used_known, held[rows], np.nan),
            "free": np.where(used_known & ~np.isnan(offered[rows]), free[rows], np.nan),
            **_taken(_places(nodes.objects), node),
        }
    )


@derived("Pod")
def _pod_names(case: Case) -> dict[str, Any]:
    objects = pods(case).objects
    names = {
        "namespace": _texts([obj.namespace for obj in objects]),
        "pod": _texts([obj.name for obj in objects]),
    }
    return names | _places(objects)


@derived()
def _expanded(case: Case) -> list[tuple[PodSet, dict[str, Any], int]]:
    """Pods that only a workload's template describes: their set, their names, and how many the row is."""
    if not any(case.objects.of(kind) for _, kind in workload_kinds(case)):
        return []
    rows = []
    for wanted in (each for each in waiting(case) if not each.members and each.editable.kind != "Pod"):
        place = {
            "namespace": wanted.ref.namespace,
            "source": wanted.editable.source,
            "line": wanted.editable.line,
        }
        if 1 < wanted.count <= _MOST_ROWS:
            rows += [(wanted, place | {"pod": name}, 1) for name in replica_names(case, wanted)]
        else:
            rows.append((wanted, place | {"pod": wanted.ref.name}, wanted.count))
    return rows


def replica_names(case: Case, wanted: PodSet) -> Iterator[str]:
    """The names of the rows that stand for pods which do not exist yet."""
    refs = (wanted.ref._replace(name=f"{wanted.ref.name}-{number}") for number in count())
    return islice((ref.name for ref in refs if case.objects.get(ref) is None), min(wanted.count, _MOST_ROWS))


def _workloads(case: Case, found: Pods) -> Any:
    """The top owner of each pod. One pod of each controller speaks for its siblings."""
    groups = np.where((found.owner < 0) & found.partial, -2 - np.arange(len(found)), found.owner)
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    chains = map(owners(case).chain_of, metadata_at(found, firsts))
    return _texts([chain[-1].name if chain else None for chain in chains], group_of)


def _written_labels(labels: Json) -> str:
    return json_text({key: value for key, value in labels.items() if key != NAMESPACE})


def _is_priority_unknown(found: Pods) -> Mask:
    """Admission writes the number into a pod, and a table does not show it."""
    unknown: Mask = (found.proposal | found.partial) & (found.priority == 0)
    return unknown


@collector_paused()
def pods_table(case: Case) -> pd.DataFrame:
    found = pods(case)
    gpus = sum((found.request(name) for name in found.resources if is_gpu(name)), claimed_gpus(case))
    existing = PODS.from_columns(
        {
            **_pod_names(case),
            "origin": _texts(["cluster", "manifest"], found.proposal.astype(np.int64)),
            "workload": _workloads(case, found),
            "node": _texts(found.pools.node_names.meanings, found.node_name),
            "phase": _texts(found.pools.phases.meanings, found.phase),
            "gpus": np.where(found.requests_known, gpus, np.nan),
            "replicas": 1,
            "priority": pd.arrays.IntegerArray(found.priority, _is_priority_unknown(found)),
            "labels": _texts(list(map(_written_labels, found.pools.label_sets.meanings)), found.label_set),
            **status_columns(found.objects),
        }
    )
    wanted = (
        names
        | {"origin": "manifest", "workload": wanted.subject.name, "replicas": replicas}
        | {"labels": json_text(mapping(wanted.pod, "metadata", "labels"))}
        | {"gpus": sum(n for name, n in (*wanted.requests.items(), *wanted.claimed.items()) if is_gpu(name))}
        for wanted, names, replicas in _expanded(case)
    )
    return PODS.concat([existing, PODS.from_rows(wanted)])


def requests_table(case: Case) -> pd.DataFrame:
    found = pods(case)
    shapes = found.pools.shapes.meanings
    # Whatever has a limit also has a request.
    names = [name for shape in shapes for name in shape.requests]
    units = np.array(list(map(cache(scale), names)), float)
    requests = np.array([amount for shape in shapes for amount in shape.requests.values()], float) / units
    limits = (
        np.array([shape.limits.get(name, np.inf) for shape in shapes for name in shape.requests], float)
        / units
    )
    sizes = np.array([len(shape.requests) for shape in shapes], np.int64)
    counts = sizes[found.shape]
    # Each pod repeats the rows of its shape.
    at = np.repeat(sizes.cumsum()[found.shape] - counts.cumsum(), counts) + np.arange(counts.sum())
    existing = REQUESTS.from_columns(
        {
            **_taken(_pod_names(case), np.repeat(np.arange(len(found)), counts)),
            "resource": _texts(names, at),
            "request": requests[at],
            "limit": limits[at],
        }
    )
    return REQUESTS.concat([existing, _wanted_rows(case), _claimed_rows(case)])


def _wanted_rows(case: Case) -> pd.DataFrame:
    """What the pods ask for that only a template describes."""
    rows = [(pods, place, name) for pods, place, _ in _expanded(case) for name in pods.requests]
    return REQUESTS.from_columns(
        {key: [place[key] for _, place, _ in rows] for key in ("namespace", "pod", "source", "line")}
        | {
            "resource": [name for _, _, name in rows],
            "request": [pods.asked[name] for pods, _, name in rows],
            "limit": [pods.limits.get(name, np.inf) / scale(name) for pods, _, name in rows],
        }
    )


def _claimed_rows(case: Case) -> pd.DataFrame:
    """What DRA claims ask for, under the name of the driver."""
    rows = [(place, wanted.claimed) for wanted, place, _ in _expanded(case) if wanted.claimed]
    for at, asked in claimed_by_pod(case).items():
        pod = pods(case).objects[at]
        rows.append(
            (
                {"namespace": pod.namespace, "pod": pod.name, "source": pod.source, "line": pod.line},
                asked or {},
            )
        )
    return REQUESTS.from_rows(
        place | {"resource": name, "request": amount, "limit": amount}
        for place, asked in rows
        for name, amount in asked.items()
    )


TABLES = {
    NODES: nodes_table,
    CAPACITY: capacity_table,
    PODS: pods_table,
    REQUESTS: requests_table,
    EPISODES: episodes_table,
    QUOTA_HISTORY: quota_history_table,
}
