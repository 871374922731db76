"""What one piece of Ray's output shows. None means that it does not say."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Literal

from gpuscope.core.quoting import shortened
from gpuscope.core.refs import Evidence
from gpuscope.inputs.quoted import without_quoted_secrets
from gpuscope.systems.ray.shapes import Shape

#: The time and place before a message of Ray's, which add nothing to a quote.
_LOG_PREFIX = r"^\d{4}-\d\d-\d\d(?:T[\d:.]+Z | [\d:,]+\t\w+ \S+ -- )"


def quote(source: str, line: int | None, text: str) -> Evidence:
    message = re.sub(_LOG_PREFIX, "", text.strip())
    return Evidence(source, line, shortened(without_quoted_secrets(message)))


class Trust(IntEnum):
    """Which of two undated sources to believe about what is free on a node."""

    WARNING = 0
    PEER = 1
    RAYLET = 2
    AUTOSCALER = 3


class WorkStage(IntEnum):
    """Work only moves forward, so the view that shows it furthest on is the newest."""

    WAITING = 0
    PLACED = 1
    OVER = 2


@dataclass
class UsageSeen:
    total: Shape
    evidence: Evidence
    free: Shape | None = None
    #: What placement groups have reserved and do not use.
    idle: Shape = field(default_factory=dict)
    #: Prefixes of resource names that this source leaves out.
    hidden: tuple[str, ...] = ()


@dataclass
class NodeSeen:
    id: str | None
    usage: UsageSeen
    trust: Trust = Trust.AUTOSCALER
    ip: str | None = None
    hostname: str | None = None
    node_type: str | None = None
    alive: bool = True
    labels: dict[str, str] | None = None
    #: The free share of each GPU.
    devices: list[int] | None = None
    #: Requests in this raylet's queues, whose shapes it does not print.
    queued: int = 0
    #: The view has every worker on this node.
    workers_listed: bool = False


@dataclass
class WorkSeen:
    """One actor or task."""

    kind: str
    id: str | None
    name: str | None
    stage: WorkStage
    evidence: Evidence
    request: Shape | None = None
    node: str | None = None
    pid: int | None = None
    group: str | None = None
    devices: tuple[int, ...] | None = None
    #: An actor's own name, as opposed to its class.
    alias: str | None = None
    selector: dict[str, str] = field(default_factory=dict)


@dataclass(order=True)
class LifeSeen:
    """The times of one task, or of an actor's creation."""

    kind: str
    name: str
    source: str
    line: int
    created: datetime | None = field(compare=False)
    started: datetime | None = field(compare=False)
    ended: datetime | None = field(compare=False)
    #: None unless it failed.
    error: str | None = field(compare=False)


@dataclass
class Bundle:
    request: Shape
    node: str | None = None
    devices: tuple[int, ...] | None = None
    selector: dict[str, str] = field(default_factory=dict)


@dataclass
class StatedSums:
    """A library's own sums: what it needs in all, and what the cluster has. An amount of 0 is unstated."""

    needed: Shape
    offered: Shape
    #: They are of one trial of Tune, and not of a gang of workers.
    one_trial: bool = False
    #: `offered` is what was free, so the cluster may have more.
    counts_free: bool = False


@dataclass
class GroupSeen:
    id: str | None
    stage: WorkStage
    bundles: list[Bundle]
    evidence: Evidence
    name: str | None = None
    strategy: str | None = None
    #: Ray said that it has tried and found no room.
    refused: bool = False
    count: int = 1
    #: Only the bundles on one node.
    partial: bool = False
    shortfall: StatedSums | None = None
    #: Only the autoscaler's report has it. The whole list of groups does not.
    unlisted: bool = False


#: `waits`: it is queued. `claimed`: a node could hold it, but none has room.
#: `never`: no node type could hold it. `no-new-node`: none will be added for it.
#: `taken-here`, `absent-here`: it must run on the driver's node, whose GPUs are in use, or which shows none.
Complaint = Literal["waits", "claimed", "never", "no-new-node", "taken-here", "absent-here"]


@dataclass
class DemandSeen:
    request: Shape
    count: int
    evidence: Evidence
    complaint: Complaint = "waits"
    in_group: bool = False
    kind: str | None = None
    selector: dict[str, str] = field(default_factory=dict)
    name: str | None = None
    #: What the message says is free: in its placement group, or else summed over the cluster.
    free: Shape | None = None


@dataclass
class InvalidRequest:
    """An error in the driver: the request never reached the cluster."""

    problem: str
    resource: str | None
    amount: float | None
    evidence: Evidence


@dataclass
class View:
    source: str
    line: int | None
    time: datetime | None = None
    nodes: list[NodeSeen] = field(default_factory=list)
    work: list[WorkSeen] = field(default_factory=list)
    lives: list[LifeSeen] = field(default_factory=list)
    groups: list[GroupSeen] = field(default_factory=list)
    demands: list[DemandSeen] = field(default_factory=list)
    invalid: list[InvalidRequest] = field(default_factory=list)
    #: Of the whole cluster.
    usage: UsageSeen | None = None
    node_count: int | None = None
    #: Ids or addresses of nodes that it names and does not describe.
    node_names: list[str] = field(default_factory=list)
    node_types: dict[str, int] = field(default_factory=dict)
    launching: dict[str, int] = field(default_factory=dict)
    failures: list[Evidence] = field(default_factory=list)
    #: What it holds all of: kinds, and `DEMANDS`.
    complete: set[str] = field(default_factory=set)
    #: By kind, what to tell the user if no other view has the whole list.
    cut_short: dict[str, str] = field(default_factory=dict)
    #: Resource names were rewritten by the dashboard; `spellings` has some as they should be.
    camel_case: bool = False
    spellings: set[str] = field(default_factory=set)
    #: It is what the user's code asks for, and not Ray's own account.
    is_script: bool = False

    @property
    def is_empty(self) -> bool:
        return self == View(self.source, self.line, self.time)


DEMANDS = "demands"


def newest_first(views: Iterable[View]) -> list[View]:
    """Dated views by time, then the rest. Names break ties, so that the order of files changes nothing."""
    return sorted(views, key=lambda v: (-v.time.timestamp() if v.time else 0, v.source, -(v.line or 0)))
