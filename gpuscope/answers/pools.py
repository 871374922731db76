"""Physical GPUs by node and by pool: held, usable, stranded or unavailable."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from gpuscope.answers.chart_data.stranded import supply_of, unusable_shares
from gpuscope.core.quantities import format_number
from gpuscope.core.tables import DEVICES, NODE_POOLS, NODES, PHYSICAL_GPUS, POOLS, TEXT, decoded
from gpuscope.engine.case import Case, derived
from gpuscope.engine.own_cluster import systems_outside_kubernetes
from gpuscope.kubernetes.gpu_usage import has_metrics, held_gpus, recent_usage, usage
from gpuscope.kubernetes.sharing.tables import card_states

_NODE = ["system", "node"]
_PARTS = ["held", "usable", "stranded", "unavailable"]
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_VENDOR = re.compile(r"(?i)^(?:(?:nvidia|amd|tesla|geforce|instinct)[-_ ])+")


def nodes_table(case: Case) -> pd.DataFrame:
    """`nodes`, with each one's pool. A Ray node that runs in a pod is in none: its host has its GPUs."""
    nodes = case.table(NODES)
    pools = nodes[_NODE].merge(node_pools(case)[[*_NODE, "pool"]], how="left")["pool"]
    return decoded(nodes.assign(pool=pools.astype(TEXT).array), "labels", "taints")


def node_pools(case: Case) -> pd.DataFrame:
    """Kept among the case's tables, where a snapshot stores it."""
    if NODE_POOLS not in case.memo:
        # Which pool a node is in does not depend on who could use its GPUs.
        sized = _by_node(case, _devices(case).assign(stranded=0.0))
        case.memo[NODE_POOLS] = NODE_POOLS.from_columns(sized[[*_NODE, "pool"]].reset_index(drop=True))
    return case.table(NODE_POOLS)


@derived()
def pools(case: Case) -> pd.DataFrame:
    by_pool = gpus_by_node(case).groupby(["system", "pool"], sort=False)
    # A sum is unknown if any node's part of it is.
    is_known = by_pool[_PARTS].count().eq(by_pool.size(), axis=0)
    table = by_pool[_PARTS].sum().where(is_known)
    table = table.assign(
        nodes=by_pool.size(), gpus=by_pool["gpus"].sum(), idle=by_pool["idle"].sum(min_count=1)
    )
    table = table.round(4).reset_index()
    return POOLS.from_columns(table.sort_values(["gpus", "pool"], ascending=[False, True]))


@derived()
def gpus_by_node(case: Case) -> pd.DataFrame:
    """The rows of `nodes` that have GPUs, with `gpus` physical and split into `_PARTS`."""
    # Whole GPUs that nothing asks for serve any new job. Slices of a size that nothing asks for serve none.
    devices = _devices(case).merge(unusable_shares(case), how="left", on=["node", "supply"])
    has_own_name = devices["is_sliced"] & ~devices["supply"].astype(str).str.endswith("/gpu")
    unusable = devices["unusable"].astype(float).fillna(has_own_name.astype(float))
    table = _by_node(case, devices.assign(stranded=devices["free"] * unusable))
    return table.assign(idle=table["node"].map(_idle(case)).astype(float).clip(upper=table["held"]))


def _by_node(case: Case, devices: pd.DataFrame) -> pd.DataFrame:
    nodes = case.table(NODES).drop_duplicates(_NODE).drop(columns=["gpus", "gpus_free"])
    nodes = nodes[~nodes["host"].isin(nodes.loc[nodes["system"] == "kube", "node"])]
    by_node = devices.groupby(_NODE)
    counts = by_node[["gpus", "free", "stranded", "out"]].sum().assign(is_sliced=by_node["is_sliced"].any())
    counts.loc[by_node["free"].count() < by_node.size(), ["free", "stranded"]] = np.nan
    counts = counts.join(_missing(case, devices), how="outer")
    counts.loc[counts["gpus"].isna(), ["gpus", "free", "stranded", "out"]] = 0.0
    table = nodes.merge(counts.reset_index(), on=_NODE)

    is_closed = table["schedulable"].eq(False).fillna(False).astype(bool)
    missing = table["missing"].fillna(0)
    still_held = table["missing_held"].where(missing > 0, 0)
    table["held"] = table["gpus"] - table["free"] - table["out"] + still_held
    table["usable"] = (table["free"] - table["stranded"]).mask(is_closed, 0)
    table["stranded"] = table["stranded"].mask(is_closed, 0)
    table["unavailable"] = missing - still_held + table["out"] + table["free"].where(is_closed, 0)
    table["gpus"] = (table["gpus"] + missing).round(4)
    models = table["gpu_model"].fillna(_unlabelled_models(case, table, devices))
    named = zip(models, table["gpus"], table["is_sliced"].eq(True), strict=True)
    table["pool"] = [_pool_name(*parts) for parts in named]
    with_gpus: pd.DataFrame = table[table["gpus"] > 0]
    return with_gpus


def _unlabelled_models(case: Case, nodes: pd.DataFrame, devices: pd.DataFrame) -> pd.Series:
    """Nodes that name no model go by their instance type, or else by their vendor, where those differ."""
    supplies = devices[["node", "supply"]].rename(columns={"supply": "resource"})
    offered = pd.concat([supplies, case.table(PHYSICAL_GPUS)[["node", "resource"]]]).drop_duplicates("node")
    domains = offered.set_index("node")["resource"].astype(TEXT).str.extract(r"([^./]+\.[^./]+)(?:/|$)")[0]
    unnamed = decoded(nodes[nodes["gpu_model"].isna()], "labels")
    types = unnamed["labels"].map(lambda own: own.get(_INSTANCE_TYPE) if isinstance(own, dict) else None)
    models = pd.Series("", unnamed.index, TEXT)
    for names in (unnamed["node"].map(domains).astype(TEXT), types.astype(TEXT)):
        if names.nunique() > 1:
            models = (names + " GPU").fillna(models)
    return models


@derived()
def _devices(case: Case) -> pd.DataFrame:
    """A row for each device, in physical GPUs. A device is as free as its scarcest resource."""
    rows = case.table(DEVICES)
    rows = rows[(rows["capacity"] > 0) & np.isfinite(rows["capacity"])]
    rows = rows.merge(card_states(case), how="left", on=["node", "device"])
    rows["is_out"] = rows["is_out"].eq(True)
    unheld = rows["free"].mask(rows["is_out"], rows["capacity"] - rows["used"])
    rows = rows.assign(share=(unheld / rows["capacity"]).clip(0, 1), supply=supply_of(rows))
    rows["system"] = rows["system"].where(rows["system"].isin(systems_outside_kubernetes(case)), "kube")
    rows = rows.sort_values("share").drop_duplicates([*_NODE, "device"])
    physical = case.table(PHYSICAL_GPUS)[["node", "resource", "advertised"]]
    rows = rows.merge(physical, how="left", left_on=["node", "supply"], right_on=["node", "resource"])
    alike = rows.groupby([*_NODE, "supply"])["device"].transform("size")
    rows["gpus"] = rows["part"].fillna(rows["advertised"] / alike).fillna(1.0).clip(upper=1.0)
    rows["is_sliced"] = rows["gpus"] < 0.99
    unheld = rows["share"] * rows["gpus"]
    out = unheld.where(rows["is_out"], 0.0)
    devices: pd.DataFrame = rows.assign(free=unheld - out, out=out)
    return devices


def _idle(case: Case) -> pd.Series:
    """By node that has metrics, the GPUs that are held and were idle when last measured."""
    # An exporter that names no pod does not tell a held GPU from a free one.
    if not has_metrics(case) or usage(case)["pod"].isna().all():
        return pd.Series([], dtype=float)
    cards = held_gpus(case).drop_duplicates(["node", "device"])
    idle = cards[cards["idle"]].groupby("node")["gpus"].sum()
    return idle.reindex(recent_usage(case)["node"].dropna().unique(), fill_value=0)


def _missing(case: Case, devices: pd.DataFrame) -> pd.DataFrame:
    """GPUs that a node has and does not offer, less those that it offers in another way, such as DRA."""
    rows = case.table(PHYSICAL_GPUS)
    otherwise = rows["node"].map(devices.groupby("node")["gpus"].sum()).where(rows["advertised"].eq(0))
    otherwise = otherwise.astype(float).fillna(0).round(4)
    missing, held = (rows["missing"] - otherwise).clip(lower=0), rows["missing_held"].mask(otherwise > 0, 0)
    by_node = rows.assign(system="kube", missing=missing, missing_held=held).groupby(_NODE)
    return by_node[["missing", "missing_held"]].sum(min_count=1)


def _pool_name(model: str, gpus: float, is_sliced: bool) -> str:
    name = f"{format_number(gpus)}x {_VENDOR.sub('', model) or 'GPU'}"
    return f"{name} MIG" if is_sliced and "MIG" not in name else name
