"""The rows of `devices` and `device_holders` for the sharing systems and for DRA."""

from __future__ import annotations

import math
from collections.abc import Iterator

import pandas as pd

from gpuscope.core.tables import DEVICE_HOLDERS, DEVICES, TEXT
from gpuscope.engine.case import Case
from gpuscope.engine.devices import MEASURES, Card, Measure
from gpuscope.engine.sharing import Sharing, every_card, sharings
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.dra import tables as dra
from gpuscope.kubernetes.sharing.holders import holders_known


def _cells(case: Case, sharing: Sharing) -> Iterator[tuple[Card, Measure, dict[str, object]]]:
    """Memory comes first for each card: it is what a picture shows."""
    for card in every_card(sharing.shared_cards(case)):
        origin = {"source": card.evidence.source, "line": card.evidence.line} if card.evidence else {}
        for measure in MEASURES:
            if measure in sharing.units.names and 0 < card.capacity(measure) < math.inf:
                place = {"system": sharing.system, "node": card.node, "device": card.name}
                yield card, measure, {**place, "resource": sharing.units.names[measure], **origin}


def devices(case: Case) -> pd.DataFrame:
    shared = (_devices(case, sharing) for sharing in sharings(case) if sharing.shared_cards(case))
    return DEVICES.concat([*shared, dra.devices_table(case)])


def _devices(case: Case, sharing: Sharing) -> pd.DataFrame:
    known = set(cluster(case).nodes.names_of(holders_known(case, sharing)))
    guessed = {
        card.node
        for card in every_card(sharing.shared_cards(case))
        if card.assumed or not all(s.exact for s in card.slices)
    }
    rows = []
    for card, measure, cells in _cells(case, sharing):
        amounts = {"capacity": card.capacity(measure)}
        if card.node in known or card.slices:
            amounts |= {"used": card.used(measure), "free": card.free(measure)}
        basis = "exact" if card.node in known and card.node not in guessed else "inferred"
        natural = {name: sharing.units.natural(card, measure, amount) for name, amount in amounts.items()}
        rows.append({**cells, **natural, "basis": basis})
    return DEVICES.from_rows(rows)


def card_states(case: Case) -> pd.DataFrame:
    """For cards in `devices`: the `part` of a physical GPU that each is, and whether it `is_out`."""
    rows, nodes = list(dra.card_states(case)), cluster(case).nodes
    for sharing in sharings(case):
        for card in every_card(sharing.shared_cards(case)):
            listed = nodes.records[nodes.position[card.node]].listed
            has_no_plugin = bool(sharing.node_marks) and listed.get(sharing.units.card_count) == 0
            if has_no_plugin or not card.healthy:
                rows.append((card.node, card.name, 1.0, True))
    types = {"node": TEXT, "device": TEXT, "part": float, "is_out": bool}
    return pd.DataFrame(rows, columns=list(types)).astype(types).drop_duplicates(["node", "device"])


def device_holders(case: Case) -> pd.DataFrame:
    return DEVICE_HOLDERS.concat([_holders(case), dra.holders_table(case)])


def _holders(case: Case) -> pd.DataFrame:
    return DEVICE_HOLDERS.from_rows(
        {
            **cells,
            "holder": piece.holder.path,
            "amount": sharing.units.natural(card, measure, amount),
            "basis": "exact" if piece.exact else "inferred",
        }
        for sharing in sharings(case)
        for card, measure, cells in _cells(case, sharing)
        for piece in card.slices
        if (amount := piece.of(measure))
    )
