"""Larger candidates from smaller ones: two as one, a limit raised further, or more new nodes."""

from __future__ import annotations

from dataclasses import replace

from gpuscope.analysis.changes.steps import joined
from gpuscope.core.fixes import Candidate, Fix, Step, create
from gpuscope.core.objects import Json
from gpuscope.core.wording import counted
from gpuscope.systems.kube.cluster.nodes import HOSTNAME

_MOST_COMPARED = 20


def amended(candidate: Candidate, **fields: object) -> Candidate:
    return replace(candidate, fix=replace(candidate.fix, **fields))  # type: ignore[arg-type]


def stacked(first: Candidate, second: Candidate) -> Candidate:
    so_far = first.fix.summary.rstrip(".")
    then = second.fix.summary[:1].lower() + second.fix.summary[1:]
    fix = Fix(
        # Each role of a job may need the same change.
        so_far if then.lower() in so_far.lower().split(", and ") else f"{so_far}, and {then}",
        joined([*first.fix.steps, *second.fix.steps]),
        "cluster admin" if "cluster admin" in (first.fix.actor, second.fix.actor) else "job owner",
        list(dict.fromkeys([*first.fix.affects, *second.fix.affects])),
    )
    return Candidate(
        fix, max(first.disturbance, second.disturbance) + 0.1, first.provable and second.provable
    )


def goes_back(first: Candidate, second: Candidate) -> bool:
    """Whether the second sets a field to a value that the first has given it once already."""
    earlier, later = (
        [(step.target, op["path"], op.get("value")) for step in each.fix.steps for op in step.patch or ()]
        for each in (first, second)
    )
    return any(setting in earlier for setting in later[:_MOST_COMPARED])


def raised_further(candidate: Candidate, other: Candidate) -> Candidate | None:
    """None unless `other` changes a quota or queue that the candidate has changed already."""
    patched = {step.target for step in candidate.fix.steps if step.action == "patch"}
    if other.fix.target not in patched or other.fix.actor != "cluster admin":
        return None
    # The new value takes the place of the old one in the words too.
    start = other.fix.summary.split(" to ")[0].lower()
    clauses = [c for c in candidate.fix.summary.split(", and ") if not c.lower().startswith(f"{start} to ")]
    both = stacked(amended(candidate, summary=", and ".join(clauses)), other).fix
    return amended(candidate, summary=both.summary if clauses else other.fix.summary, steps=both.steps)


def new_nodes(candidate: Candidate) -> list[Json]:
    return [step.object for step in candidate.fix.steps if step.object and step.target.kind == "Node"]


def with_more_nodes(candidate: Candidate, more: int) -> Candidate:
    if not more:
        return candidate
    copies = [_node_like(new_nodes(candidate)[0], number) for number in range(1, more + 1)]
    summary = f"{candidate.fix.summary}, and {counted(more, 'more node')}"
    return amended(candidate, summary=summary, steps=[*candidate.fix.steps, *copies])


def _node_like(node: Json, number: int) -> Step:
    name = f"{node['metadata']['name']}-{number}"
    return create(
        node | {"metadata": {"name": name, "labels": node["metadata"]["labels"] | {HOSTNAME: name}}}
    )
