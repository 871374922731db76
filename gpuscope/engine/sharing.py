"""How a scheduler that shares GPUs describes itself. The device gate, its tables and its fixes follow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from gpuscope.core.objects import FieldPath, Json, Obj
from gpuscope.core.quantities import format_number
from gpuscope.core.reasons import NOBODY
from gpuscope.core.wording import counted
from gpuscope.engine.case import Case
from gpuscope.engine.devices import Card, Measure, SliceRequest, copies_on, try_to_place

#: By node. A node whose list of cards cannot be read has an empty one.
Cards = Mapping[str, Sequence[Card]]
#: New values by their path in a pod.
Edits = Mapping[FieldPath, Any]


def every_card(cards: Cards) -> list[Card]:
    return [card for own in cards.values() for card in own]


class Units(msgspec.Struct, frozen=True, eq=False):
    """How a system names and counts each measure."""

    names: Mapping[Measure, str]
    #: Memory is shown as a share of one card, not in MiB.
    as_share: bool = False

    @property
    def card_count(self) -> str:
        """The resource by which a container asks for a number of cards."""
        return self.names.get("slots", self.names["memory"])

    def natural(self, card: Card, measure: Measure, amount: float) -> float:
        return amount / max(1, card.memory) if self.as_share and measure == "memory" else amount

    def phrase(self, measure: Measure, value: float) -> str:
        if measure == "slots":
            return counted(value, "slot")
        if measure == "cores":
            return f"{format_number(value)}% of the cores"
        return f"{format_number(value)} {'GPU' if self.as_share else 'MiB'}"


class CardFilter(NamedTuple):
    """A pod's annotation that chooses cards, or rules them out, by a list of values."""

    annotation: str
    matches: Callable[[Card, Sequence[str]], bool]
    must_match: bool = True
    values: tuple[str, ...] = ()

    def accepts(self, card: Card) -> bool:
        return self.matches(card, self.values) == self.must_match


class CardDemand(msgspec.Struct, frozen=True):
    """What one pod wants of the cards."""

    asks: tuple[SliceRequest, ...]
    units: Units
    filters: tuple[CardFilter, ...] = ()
    #: Of the init containers. Each must fit alone, before the others start.
    startup: tuple[SliceRequest, ...] = ()
    #: The label without which the system cannot count this request on a node's cards.
    node_label: str | None = None

    def accepts(self, card: Card) -> bool:
        return card.assumed or all(each.accepts(card) for each in self.filters)

    def usable(self, cards: Sequence[Card]) -> list[Card]:
        if not self.filters:
            return [card for card in cards if card.healthy]
        return [card for card in cards if card.healthy and self.accepts(card)]

    def placed_on(self, cards: Sequence[Card]) -> list[Card] | None:
        """One node's cards once a pod has its slices, held by `NOBODY`. None if no way is found."""
        usable = self.usable(cards)
        after = try_to_place(usable, self.asks, NOBODY)
        if after is None:
            return None
        changed = dict(zip(map(id, usable), after, strict=True))
        return [changed.get(id(card), card) for card in cards]

    def room_on(self, cards: Sequence[Card], most: int) -> int:
        """How many such pods one node's cards take, up to `most`."""
        usable = self.usable(cards)
        if any(try_to_place(usable, [ask], NOBODY) is None for ask in self.startup):
            return 0
        if len(self.asks) == 1 and self.asks[0].cards == 1:
            return int(min(most, sum(copies_on(card, self.asks[0]) for card in usable)))
        count = 0
        while count < most and (after := try_to_place(usable, self.asks, NOBODY)):
            usable, count = after, count + 1
        return count


class Sharing(msgspec.Struct, frozen=True, eq=False):
    system: str
    #: As a sentence names it. Its catalog entries have this as their `sharing`.
    title: str
    units: Units
    #: Those that it could give a waiting pod a slice of, with their holders. Wrap it in `derived`.
    cards: Callable[[Case], Cards]
    #: None if the pod is not this system's.
    demand: Callable[[Case, Json], CardDemand | None]
    #: The edits that give a pod's one request a new amount of a measure (for `slots`, a number of cards).
    resize: Callable[[Json, Card, Measure, int], Edits]
    #: Resources that the cards account for, and the node gate must not.
    own: Sequence[str] = ()
    #: Whether its scheduler gets the pod, and so skips `own` even if the pod asks for no card.
    serves: Callable[[Case, Json], bool] | None = None
    #: A count of cards that nodes advertise for it alone, and that is no device plugin's offer of GPUs.
    own_count: str | None = None
    #: How the annotations start that it puts on a node whose GPU count is a count of its slots.
    node_marks: Sequence[str] = ()
    #: Set if it shares a card only on demand: the resource by which other pods take the same cards whole...
    whole_card: str | None = None
    #: ...and the nodes on which it shares one now.
    sharing_nodes: Callable[[Case], set[str]] | None = None

    def shared_cards(self, case: Case) -> Cards:
        """Those that get its rows in the tables. The others are left to the rows for whole GPUs."""
        if self.sharing_nodes is None:
            return self.cards(case)
        nodes = sorted(self.sharing_nodes(case))
        return {node: self.cards(case)[node] for node in nodes if node in self.cards(case)}


def sharings(case: Case) -> Iterator[Sharing]:
    return (sharing for system in case.systems for sharing in system.sharing)


def sharing_marks(case: Case, node: Obj) -> Json:
    """The annotations in which a sharing system registers the node's cards."""
    marks = tuple(mark for sharing in sharings(case) for mark in sharing.node_marks)
    written = node.get("metadata", "annotations", default={})
    return {key: value for key, value in written.items() if key.startswith(marks)}


def shared_resources(case: Case, pod: Json, asked: Collection[str]) -> set[str]:
    """Those of the resources that a pod asks for which are counted card by card. No node advertises them."""
    return {
        name
        for sharing in sharings(case)
        for name in sharing.own
        if name in asked and (sharing.serves or sharing.demand)(case, pod)
    }
