"""Quotas as a tree: what each may hold, who holds it, and whether one more request fits.

A scheduler describes its queues with these types. Borrowing and fair share are its own overrides.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuscope.core.codes import Gate
from gpuscope.core.fixes import Candidate, Step
from gpuscope.core.objects import FieldPath, Obj
from gpuscope.core.quantities import to_natural
from gpuscope.core.reasons import Basis, Cap, Focus, Grounds, Reason, Remark, Severity, Shortfall
from gpuscope.core.refs import Evidence, Ref
from gpuscope.core.resources import is_gpu
from gpuscope.engine.case import Case
from gpuscope.engine.preemption import Preemption, Victim

if TYPE_CHECKING:
    from gpuscope.engine.setup import QuotaSetup
    from gpuscope.engine.state import ClusterState, PodShape
    from gpuscope.inputs.kinds import ApiKind


class Cell(NamedTuple):
    """One thing that a quota rations."""

    resource: str
    flavor: str | None = None
    cap: Cap = "limit"


#: In the scheduler's own units, so that sums round as its sums do.
Charge = Mapping[Cell, float]
#: What a scheduling cycle has added to each quota and its ancestors, beyond what the input shows.
Assumed = Mapping["Quota", Charge]


class Holding(NamedTuple):
    """What one job holds of one cell, in natural units."""

    holder: str
    cell: Cell
    used: float
    #: Kept for it, though it does not use it yet.
    reserved: float | None = None
    source: Obj | None = None


@dataclass(eq=False)
class Quota:
    """A queue, a cohort or a ResourceQuota."""

    name: str
    #: What its scheduler calls it.
    kind: str = "Queue"
    namespace: str | None = None
    source: Obj | None = None
    #: A cell that is left out is unlimited.
    caps: Charge = field(default_factory=dict)
    #: Where each cap is written in `source`.
    paths: Mapping[Cell, FieldPath] = field(default_factory=dict)
    parent: Self | None = None
    #: By its own jobs, and those of all quotas below it.
    used: defaultdict[Cell, float] = field(default_factory=lambda: defaultdict(float))
    holders: defaultdict[Cell, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    #: If not, `used` is only what the input shows.
    usage_known: bool = True
    basis: Basis = "computed"
    #: The field of `source` that makes it take jobs strictly in order, if one does.
    strict_order: FieldPath = ()
    #: For each job that holds some of it and has a time limit, when it is ended at the latest.
    deadlines: dict[Ref, datetime] = field(default_factory=dict)
    #: Caps that may be raised in place of the one that binds.
    other_caps: ClassVar[Sequence[Cap]] = ()

    def lineage(self) -> list[Self]:
        """Itself and its ancestors. A cycle of parents ends it."""
        quotas = [self]
        while (parent := quotas[-1].parent) and parent not in quotas:
            quotas.append(parent)
        return quotas

    def sides(self, other: Self) -> tuple[Self, Self]:
        """Where fair sharing compares the two: at the children of their lowest common ancestor."""
        pairs = list(zip(reversed(self.lineage()), reversed(other.lineage()), strict=False))
        return next((pair for pair in pairs if pair[0] is not pair[1]), pairs[-1])

    def hold(self, holder: str, charge: Charge) -> None:
        for quota in self.lineage():
            for cell, amount in charge.items():
                if amount:
                    quota.used[cell] += amount
                    quota.holders[cell][holder] = quota.holders[cell].get(holder, 0) + amount

    def natural(self, resource: str, amount: float) -> float:
        return to_natural(resource, amount)

    def limit(self, cell: Cell) -> float:
        """The most that it could hold, if nothing else were running."""
        return self.caps.get(cell, math.inf)

    def effective_limit(self, cell: Cell) -> float:
        return min(quota.limit(cell) for quota in self.lineage())

    def in_use(self, cell: Cell, assumed: Assumed) -> float:
        """The part of `limit` that is taken."""
        return self.used[cell] + assumed.get(self, {}).get(cell, 0)

    def exceeds(self, cell: Cell, total: float) -> bool:
        return total > self.limit(cell)

    def shortfalls(self, charge: Charge, assumed: Assumed) -> list[Shortfall]:
        """The cells in which it has no room for the charge, the scarcest first."""
        found = []
        for cell, amount in charge.items():
            used = self.in_use(cell, assumed)
            if amount and self.exceeds(cell, used + amount):
                found.append(self.shortfall(cell, amount, used))
        return scarcest_first(found)

    def shortfall(self, cell: Cell, amount: float, used: float) -> Shortfall:
        requested, limit, held = (self.natural(cell.resource, n) for n in (amount, self.limit(cell), used))
        return Shortfall(cell.resource, requested, limit, held, cell.flavor, cell.cap)

    def shortfalls_to_root(self, charge: Charge, assumed: Assumed) -> list[Shortfall]:
        return [each for level in self.lineage() for each in level.shortfalls(charge, assumed)]

    def largest_holders(self, cell: Cell) -> list[tuple[str, float]]:
        held = sorted(self.holders[cell].items(), key=lambda pair: -pair[1])
        return [(holder, self.natural(cell.resource, amount)) for holder, amount in held]

    def holdings(self) -> Iterable[Holding]:
        """Its rows of `quota_holders`."""
        return [Holding(name, cell, n) for cell in self.cells() for name, n in self.largest_holders(cell)]

    def evidence(self, cell: Cell) -> list[Evidence]:
        return [self.source.evidence(*self.paths.get(cell, ()))] if self.source else []

    def cap_needed(self, shortfall: Shortfall) -> float | None:
        """The least value of the cap that ends the shortfall, in natural units. None if none does."""
        return None if shortfall.requested is None else shortfall.requested + (shortfall.used or 0)

    def setting_name(self, cell: Cell) -> str | None:
        """What a user knows the cap by, if it has a name of its own."""
        return None

    def cells(self) -> Iterable[Cell]:
        """Those that get a row of `quotas`."""
        capped = (cell for quota in self.lineage() for cell in quota.caps)
        return dict.fromkeys(Cell(cell.resource, cell.flavor) for cell in capped)

    def columns(self, cell: Cell) -> dict[str, float | None]:
        """Its amounts in that row, in the scheduler's units."""
        return {
            "limit": self.caps.get(cell, math.inf),
            "effective_limit": self.effective_limit(cell),
            "guarantee": self.caps.get(cell._replace(cap="guarantee")),
            "deserved": self.caps.get(cell._replace(cap="deserved")),
            "used": self.used[cell] if self.usage_known else None,
        }

    def weight(self, resource: str) -> float | None:
        return None


def cell_of(shortfall: Shortfall) -> Cell:
    return Cell(shortfall.resource, shortfall.flavor, shortfall.cap)


def scarcest_first(shortfalls: Iterable[Shortfall]) -> list[Shortfall]:
    return sorted(shortfalls, key=lambda each: (each.share_left, not is_gpu(each.resource)))


class Breach(NamedTuple):
    """One quota's refusal of a request."""

    quota: Quota
    shortfalls: Sequence[Shortfall]
    code: str = "queue-quota"
    rule: str = "over-limit"
    #: For the rule's phrase, and for details beyond those that every quota gets.
    fields: Mapping[str, Any] = {}
    remarks: Sequence[Remark] = ()
    evidence: Sequence[Evidence] = ()
    #: False if something that the input does not show, such as a preemption, could still let it in.
    proven: bool = True
    #: Unless this is set, a proven breach is a blocker and any other a warning.
    severity: Severity | None = None
    #: The scheduler's own line, if the sums are from there.
    said: str = ""
    grounds: Grounds | None = None
    #: If set, these replace the quota's own holders, and what the sums alone say about waiting.
    holders: Sequence[Remark] | None = None
    advice: Sequence[Remark] | None = None
    #: Commands that would show more, in place of those of the request's gaps.
    next: Sequence[str] | None = None
    #: How many of the job's pods it has room for, where they start one by one.
    fitting: int = 0
    #: All that this test weighed, in natural units, if that differs from test to test.
    asked: Mapping[str, float] | None = None

    @property
    def blocks(self) -> bool:
        return self.severity == "blocker" if self.severity else self.proven


class Admission(NamedTuple):
    #: What the job holds once it is let in.
    charge: Charge
    breaches: Sequence[Breach]
    #: What it keeps from its turn on, even if it is refused later or its pods find no node.
    reserved: Charge | None = None
    #: By `PodSet.ref`, the only nodes that this admission lets those pods use, such as a flavor's.
    nodes: Mapping[Ref, NDArray[np.bool_]] = {}
    flavors: Sequence[str] = ()
    #: By `PodSet.ref`, how many pods it lets in, where that is fewer than the job wants.
    counts: Mapping[Ref, int] = {}
    #: Replaces that of the job's `Workload`, where the queue's scheduler also decides how it starts.
    gang_minimum: int | None = None
    #: Where its pods start one by one, how many do before other jobs may go first. 0 is all.
    pods_in_turn: int = 0


class Gap(NamedTuple):
    """Something that the input does not show, and the command that prints it."""

    lacking: str
    command: str
    #: The command shows it only once the job has been submitted.
    needs_job: bool = False


@dataclass(eq=False)
class QuotaRequest:
    """What one waiting job asks of one quota."""

    job: Ref
    #: None if the input does not show which it is.
    quota: Quota | None
    charge: Charge = field(default_factory=dict)
    #: Its groups and owners, beyond those of its waiting pods.
    related: frozenset[Ref] = frozenset()
    #: Where its pods start one by one, the charge of the largest. None if they start together.
    each: Charge | None = None
    #: What keeps it out whatever room there is, such as a closed queue. The gate adds the subject.
    obstacles: Sequence[Reason] = ()
    #: With any of these, room in the quota is no proof that the job is let in.
    gaps: Sequence[Gap] = ()
    #: It holds its quota from admission on, even while its pods have no node.
    held_unplaced: bool = False
    #: While it is refused, so are the jobs behind it in its queue.
    blocks_queue: bool = False
    #: The scheduler has already offered its pods to nodes, which settles any gap.
    was_admitted: bool = False
    #: The scheduler says that its queue refuses it, which settles any gap too.
    was_refused: bool = False
    #: Set where its waiting pods do not tell these, as for a group that has no pods yet.
    focus: Focus | None = None
    affected: int | None = None
    #: The priority by which it takes its turn, where that is not the priority of its pods.
    priority: int | None = None
    #: With `priority`, when it joined its queue, in RFC 3339. None if it has yet to be submitted.
    created: str | None = None
    #: The job's later requests find its charge taken.
    counts_siblings: ClassVar[bool] = False

    @property
    def is_barred(self) -> bool:
        return any(obstacle.severity == "blocker" for obstacle in self.obstacles)

    def admit(self, assumed: Assumed) -> Admission:
        """Every quota up to the root must have room."""
        lineage = self.quota.lineage() if self.quota else []
        short = ((quota, quota.shortfalls(self.charge, assumed)) for quota in lineage)
        return Admission(
            self.charge, [Breach(quota, shortfalls) for quota, shortfalls in short if shortfalls]
        )

    def preempt(self, state: ClusterState) -> Preemption | None:
        """Whom the queue evicts once `admit` has refused the job. None if that is not modelled.

        It gives the victims' quota back with `state.charge`, and skips those in `state.evicted`.
        The cycle then frees their nodes and asks `admit` again, or undoes it all.
        """
        return None

    def preempt_for_room(self, state: ClusterState, shapes: Sequence[PodShape]) -> Preemption | None:
        """As `preempt`, for a job that has its quota and too few nodes. None of its pods is placed yet."""
        return None

    def preempt_for_domains(
        self, state: ClusterState, fits_without: Callable[[Sequence[Victim]], bool]
    ) -> Preemption:
        """In place of both, where the queue admits a job only once it has its racks."""
        return Preemption(certain=False)

    def standing(self) -> Sequence[Remark]:
        """What its queue deserves, borrows and lends, for the forecast."""
        return ()

    def breaches(self) -> Sequence[Breach]:
        """Those to report. A scheduler adds here what is too costly to work out in every cycle."""
        return self.admit({}).breaches

    def explain(self, breach: Breach) -> Breach:
        """The breach with what only its finding needs, such as remarks and evidence."""
        return breach

    def to_cure(self, reason: Reason) -> Sequence[Breach] | None:
        """The breaches that higher caps must end, for one of its reasons. None leaves it to the message."""
        return None if reason.said else self.admit({}).breaches


class QuotaChange(NamedTuple):
    """A new value for one cell of `quotas`, in natural units."""

    queue: str
    column: Cap | Literal["weight"]
    value: float
    resource: str | None = None
    namespace: str | None = None
    flavor: str | None = None


class QuotaTree(NamedTuple):
    """One scheduler's quotas in a case, and the jobs that wait for them."""

    quotas: Sequence[Quota] = ()
    requests: Sequence[QuotaRequest] = ()
    #: Only for the tables: what other parts of the input show of quotas. It overrides the model's columns.
    reported: Sequence[Quota] = ()

    def named(self, name: str | None, namespace: str | None = None) -> Quota | None:
        for quota in self.quotas:
            if quota.name == name and (namespace is None or quota.namespace in (None, namespace)):
                return quota
        return None

    def pending(self) -> Assumed:
        """What each quota would gain if all its waiting jobs were let in."""
        totals: dict[Quota, dict[Cell, float]] = {}
        for request in self.requests:
            if request.quota:
                add_charge(totals, request.quota, request.charge)
        return totals


def add_charge(totals: dict[Quota, dict[Cell, float]], quota: Quota, charge: Charge) -> None:
    for level in quota.lineage():
        own = totals.setdefault(level, {})
        for cell, amount in charge.items():
            own[cell] = own.get(cell, 0) + amount


class QuotaPolicy(msgspec.Struct, frozen=True):
    """How the shared quota gate, tables and remedies read and change one scheduler's quotas."""

    #: Wrap it in `derived`, since many ask for it.
    tree: Callable[[Case], QuotaTree]
    #: The steps that make the changes, in their order. Empty if the input lacks what they would edit.
    edit: Callable[[Case, Sequence[QuotaChange]], Sequence[Step]]
    #: What a user knows each cap by, such as `spec.capability`.
    settings: Mapping[str, str]
    #: Prints its quotas.
    command: str
    gate: Gate = "queue"
    #: Its quotas stand side by side in namespaces and have no parents, so room in one passes no gate.
    namespaced: bool = False
    #: Completes its reported reasons, once each is tied to a job.
    review_reports: Callable[[Case, Sequence[Reason]], Iterable[Reason]] = lambda _, reasons: reasons

    #: The requests in the order in which the scheduler takes them. They come by priority and then age.
    #: It is read lazily: each job has had its turn in the state before the next is asked for.
    order: Callable[[Case, ClusterState, Sequence[QuotaRequest]], Iterable[QuotaRequest]] | None = None
    #: False if its queues take turns by a rule that is not modelled.
    is_order_known: bool = True

    # The rest is only for fixes.
    #: Completes a fix that raises a quota, as with the further edits that a webhook demands.
    amend: Callable[[Case, Candidate], Candidate] = lambda _, candidate: candidate
    #: Makes a quota from its name, where only a message shows it.
    quota_type: Callable[[str], Quota] = Quota
    #: Describes its quotas for an audit.
    setup: Callable[[Case], QuotaSetup] | None = None
    #: What a job names to choose its quota.
    queue_kind: str = "queue"
    #: The steps that submit a waiting job to the queue of that name.
    submit_to: Callable[[Case, Ref, str], Sequence[Step]] | None = None
    #: The queues that would take a job to another quota, each with that quota's kind and name.
    other_queues: Callable[[Case, Ref], Mapping[str, str]] = lambda _, job: {}
    #: The steps that give a waiting job the class of that name, if its pods' `priorityClassName` does not.
    prioritize: Callable[[Case, Ref, str], Sequence[Step]] | None = None
    #: The kind of those classes, if it is not PriorityClass.
    priority_kind: ApiKind | None = None
    #: The step that opens a stopped queue.
    open_queue: Callable[[Case, Obj], Step] | None = None
    #: Whether a step opens a queue only once a controller has acted on it. Until then new jobs are refused.
    opens_slowly: Callable[[Step], bool] = lambda _: False


def quota_trees(case: Case) -> Iterator[tuple[str, QuotaTree]]:
    """Each system's name with its tree."""
    return ((system.name, system.quotas.tree(case)) for system in case.systems if system.quotas)
