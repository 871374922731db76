"""A change that makes room offers it to every Pending group, and an enqueued one keeps what it gets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpuscope.systems.volcano.model.groups import Group
from gpuscope.systems.volcano.model.ledger import Ledger
from gpuscope.systems.volcano.model.placement import Gang
from gpuscope.systems.volcano.model.votes import Ahead, Refusal, allocate_refusals, enqueue_refusals

_MOST_WEIGHED = 12


def computed_refusals(ledger: Ledger, group: Group) -> list[Refusal]:
    """After a change, the group must pass even behind those that may be enqueued before it."""
    alone = _refusals(ledger, group, Ahead())
    if any(not refusal.optional for refusal in alone) or not (ledger.case.facts.hypothetical or ledger.edit):
        return alone
    rivals = list(_may_go_first(ledger, group))
    behind = _behind(ledger, group, rivals)
    if behind and not ledger.edit and len(rivals) <= _MOST_WEIGHED:
        # Whether a job that can start on the same nodes goes first is a question for whoever starts them.
        behind = _behind(ledger, group, [other for other in rivals if not _starts_near(ledger, other, group)])
    return behind or alone


def _refusals(ledger: Ledger, group: Group, ahead: Ahead) -> list[Refusal]:
    """Allocation is judged only for a group that is, or would be, enqueued."""
    at_enqueue = list(enqueue_refusals(ledger, group, ahead)) if group.phase == "Pending" else []
    return at_enqueue or allocate_refusals(ledger, group, ahead)


def _behind(ledger: Ledger, group: Group, rivals: Sequence[Group]) -> list[Refusal]:
    """Queues take turns by share, so either the group's own or the others may be served first."""
    own = [other for other in rivals if other.queue == group.queue]
    foreign = [other for other in rivals if other.queue != group.queue]
    for order in ([*own, *foreign], [*foreign, *own]) if own and foreign else [rivals] if rivals else ():
        ahead = Ahead()
        for other in order:
            if not any(enqueue_refusals(ledger, other, ahead)):
                ahead.add(ledger, other)
        if refused := [r for r in _refusals(ledger, group, ahead) if not r.optional] if ahead.groups else []:
            return [replace(refusal, behind=ahead.groups) for refusal in refused]
    return []


def _may_go_first(ledger: Ledger, group: Group) -> Iterator[Group]:
    """In one queue, by priority and then by age. A PodGroup that has yet to be made is the youngest."""
    for other in ledger.enqueueable:
        outranks = other.priority_class not in (None, group.priority_class)
        is_older = not group.exists or other.created <= group.created
        if other is not group and (other.queue != group.queue or outranks or is_older):
            yield other


def _starts_near(ledger: Ledger, other: Group, group: Group) -> bool:
    if not (other.waiting and group.waiting) or allocate_refusals(ledger, other):
        return False
    theirs, ours = Gang(ledger, other), Gang(ledger, group)
    shared = np.any([r.possible for r in theirs.fits], axis=0) & np.any(
        [r.possible for r in ours.fits], axis=0
    )
    return bool(shared.any()) and theirs.now.outcome == "placed"
