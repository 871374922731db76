"""The GPUs that DRA drivers publish, as rows of `devices` and as the GPUs of nodes and pods."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.resources import is_gpu
from gpuscope.core.tables import DEVICE_HOLDERS, DEVICES
from gpuscope.engine.case import Case, derived
from gpuscope.engine.state import Ints, Mask
from gpuscope.kubernetes.cluster import cluster, pods
from gpuscope.kubernetes.dra.accounts import cards, claimed, resource_of
from gpuscope.kubernetes.dra.claims import Option, backed_resources, pod_claims
from gpuscope.kubernetes.dra.devices import Device, device_taints, devices, reach
from gpuscope.kubernetes.dra.holdings import holdings


@derived()
def _gpu_cards(case: Case) -> Ints:
    """One device of each. Where a device plugin offers the node's GPUs too, its rows stand for them."""
    drivers = filter(is_gpu, devices(case).drivers)
    found = np.concatenate([np.zeros(0, np.int64), *(cards(case, driver) for driver in drivers)])
    nodes = cluster(case).nodes
    by_plugin = sum((nodes.offered(name) for name in filter(is_gpu, nodes.allocatable)), nodes.none() * 0)
    own: Ints = found[by_plugin[reach(case).node[found]] <= 0]
    return own


def _cells(case: Case, chosen: Sequence[int]) -> dict[str, Any]:
    own = [devices(case).all[at] for at in chosen]
    return {
        "system": "kube",
        "node": [device.node for device in own],
        "device": [
            device.card[2].removesuffix("-counter-set") if device.counters else device.name for device in own
        ],
        "resource": [device.driver for device in own],
        "source": [device.slice.source for device in own],
        "line": [device.slice.line for device in own],
    }


def devices_table(case: Case) -> pd.DataFrame:
    """A row for each card. Its partitions and shares are parts of 1."""
    if not case.objects.of("ResourceSlice") or not len(own := _gpu_cards(case)):
        return DEVICES.empty()
    held, card = holdings(case), devices(case).card
    used, is_known = held.by_card[card[own]], held.known[reach(case).node[own]]
    used = np.where(is_known | (used == 1), used, np.nan)
    is_exact = is_known & ~np.isin(card[own], card[[hold.device for hold in held.holds if not hold.claim]])
    amounts = {
        "capacity": 1.0,
        "used": used,
        "free": 1 - used,
        "basis": np.where(is_exact, "exact", "inferred"),
    }
    return DEVICES.from_columns(_cells(case, own.tolist()) | amounts)


def card_states(case: Case) -> Iterator[tuple[str | None, str, float, bool]]:
    """For each row of `devices_table`: its node, its name, its part of a card, and whether it is tainted."""
    if not case.objects.of("ResourceSlice"):
        return
    every, shown, tainted = devices(case), _gpu_cards(case).tolist(), device_taints(case)
    open_cards = {card for at, card in enumerate(every.card.tolist()) if at not in tainted}
    parts = [_mig_part(every.all[at]) for at in shown]
    in_all: Counter[object] = Counter()
    for parent, size in parts:
        in_all[parent] += size
    cells = _cells(case, shown)
    for at, node, name, (parent, size) in zip(shown, cells["node"], cells["device"], parts, strict=True):
        yield node, name, size / in_all[parent], every.card[at] not in open_cards


def _mig_part(device: Device) -> tuple[object, int]:
    """A MIG slice that was made beforehand names its card. Its profile starts with its size."""
    parent, profile = (device.attribute(name) for name in ("parentUUID", "profile"))
    if device.counters or not parent:
        return device.card, 1
    size = re.search(r"([1-9])g\.", str(profile))
    return (device.pool, str(parent)), int(size[1]) if size else 1


def holders_table(case: Case) -> pd.DataFrame:
    if not case.objects.of("ResourceSlice"):
        return DEVICE_HOLDERS.empty()
    card = devices(case).card.tolist()
    shown = {card[at]: at for at in _gpu_cards(case).tolist()}
    if not (holds := [hold for hold in holdings(case).holds if card[hold.device] in shown]):
        return DEVICE_HOLDERS.empty()
    return DEVICE_HOLDERS.from_columns(
        _cells(case, [shown[card[hold.device]] for hold in holds])
        | {
            "holder": [hold.holder.ref.path for hold in holds],
            "amount": [hold.share for hold in holds],
            "basis": ["exact" if hold.claim else "inferred" for hold in holds],
        }
    )


def nodes_with_unseen_devices(case: Case) -> Mask:
    """Their pods have claims, and the input lacks the devices."""
    state = cluster(case)
    if case.facts.covers("ResourceSlice"):
        return state.nodes.none()
    without: Mask = reach(case).per_node(~devices(case).none()) == 0
    return without & (state.per_node(state.pods.has_claims) > 0)


@derived()
def claimed_by_pod(case: Case) -> dict[int, dict[str, float] | None]:
    """For each pod with claims, the cards that it holds or asks for. None if a claim is not in the input."""
    index, state = pods(case), cluster(case)
    if not len(claiming := np.flatnonzero(index.has_claims)):
        return {}
    held = {name: holdings(case).by_pod(devices(case).of_driver(name)) for name in devices(case).drivers}
    # The devices behind an extended resource are among the pod's requests already.
    for resource in backed_resources(case).keys() & index.resources:
        driver = resource_of(case, Option("", backed_resources(case)[resource]))
        if driver in held:
            held[driver] -= (
                index.request(resource) * np.append(state.nodes.offered(resource) <= 0, False)[state.node_of]
            )
    found: dict[int, dict[str, float] | None] = {}
    for at in claiming.tolist():
        found[at] = {name: float(column[at]) for name, column in held.items() if column[at] > 0}
        if not found[at]:
            pod = index.objects[at].body
            found[at] = claimed(case, pod) if all(each.obj for each in pod_claims(case, pod)) else None
    return found


def claimed_gpus(case: Case) -> np.ndarray:
    """For each pod. NaN if a claim is not in the input."""
    gpus = np.zeros(len(pods(case)))
    for at, asked in claimed_by_pod(case).items():
        gpus[at] = np.nan if asked is None else sum(n for name, n in asked.items() if is_gpu(name))
    return gpus
