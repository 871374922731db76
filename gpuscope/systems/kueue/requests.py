"""What each pending Workload asks of its ClusterQueue."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gpuscope.core.memo import memoized
from gpuscope.core.objects import Obj
from gpuscope.core.quantities import to_natural
from gpuscope.core.reasons import Focus, Reason, Remark, Shortfall
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.resources import gpus_first, is_gpu
from gpuscope.core.vectors import times
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.preemption import Preemption, Victim, without_victims
from gpuscope.engine.quotas import (
    Admission,
    Assumed,
    Breach,
    Cell,
    Charge,
    Gap,
    QuotaRequest,
    QuotaTree,
    cell_of,
)
from gpuscope.engine.state import ClusterState, Mask
from gpuscope.kubernetes.cluster import cluster, nodes
from gpuscope.kubernetes.cluster.labels import equalities
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.systems.kueue.assignment import FlavorAssignment, assign_copies, assign_flavors, share_missing
from gpuscope.systems.kueue.config import configuration
from gpuscope.systems.kueue.devices import refused_claims
from gpuscope.systems.kueue.flavors import flavor_named, mismatches, node_labels, ruled_out
from gpuscope.systems.kueue.holds import admission_blocked, out_of_queue
from gpuscope.systems.kueue.ledger import Ledger
from gpuscope.systems.kueue.model import KueueQuota
from gpuscope.systems.kueue.nomination import Nomination, PodSetNeed, nominate
from gpuscope.systems.kueue.preemption import PreemptionTarget, Preemptor, depends_on_a_tie, find_targets
from gpuscope.systems.kueue.queues import admitted_workloads, cluster_queues, seconds
from gpuscope.systems.kueue.reclaiming import evict, standing_of, victim_of, why_not
from gpuscope.systems.kueue.refusals import refused_under
from gpuscope.systems.kueue.route import QueueRoute, unproven
from gpuscope.systems.kueue.workloads import PendingWorkload, pending_workloads

_MOST_ALTERNATIVES = 4
#: Each is tried with a search of the racks.
_MOST_CANDIDATES = 200


class KueueRequest(QuotaRequest):
    """Each part is worked out when it is first read, since a trial of one job reads few of the others'."""

    held_unplaced = counts_siblings = True

    def __init__(self, case: Case, pending: PendingWorkload) -> None:
        self.case, self.pending = case, pending
        self.job, self.priority, self.created = pending.job, pending.priority, pending.created
        self.related = pending.related

    @cached_property
    def route(self) -> QueueRoute:
        route = QueueRoute(self.case, self.pending)
        if (queue := route.queue) and queue.source and not _shows_quotas(queue):
            route.lacks(f"the quotas of {queue.source.ref}", "clusterqueue", queue.name)
        _note_gaps(route, self.pending)
        return route

    @cached_property
    def quota(self) -> KueueQuota | None:  # type: ignore[override]
        return self.route.queue

    @cached_property
    def gaps(self) -> Sequence[Gap]:  # type: ignore[override]
        return self.route.gaps

    @cached_property
    def charge(self) -> Charge:  # type: ignore[override]
        return self.assignment.charge

    @cached_property
    def affected(self) -> int:  # type: ignore[override]
        pending = self.pending
        stated = sum(each.replicas for each in pending.pod_sets) * pending.copies
        return sum(pods.count for pods in pending.pods) or stated

    @cached_property
    def each(self) -> Charge | None:  # type: ignore[override]
        who = self.preemptor
        if who is None or self.pending.copies == 1:
            return None
        one = assign_flavors(who.queue.ledger({}), who, self.needs).charge
        by_resource = {cell.resource: amount for cell, amount in one.items()}
        return {cell: by_resource.get(cell.resource, 0) for cell in self.charge}

    @cached_property
    def focus(self) -> Focus | None:  # type: ignore[override]
        if self.pending.pods:
            return None
        units: Counter[str] = Counter()
        for pod_set in self.pending.pod_sets:
            units.update(times(pod_set.requests, self.pending.copies))
        asked = {name: to_natural(name, amount) for name, amount in units.items()}
        gpus = sum(amount for name, amount in asked.items() if is_gpu(name))
        return Focus("kueue", self.pending.refs, asked=asked, gpus=gpus)

    @cached_property
    def preemptor(self) -> Preemptor | None:
        """None where the input does not show the queue's quotas."""
        queue = self.quota
        return _preemptor(self.case, queue, self.pending) if queue and _shows_quotas(queue) else None

    @cached_property
    def needs(self) -> tuple[PodSetNeed, ...]:
        return _needs(self.case, self.preemptor.queue, self.pending) if self.preemptor else ()

    @cached_property
    def uncovered(self) -> Counter[str]:
        found: Counter[str] = Counter()
        if self.preemptor and not configuration(self.case).ignores_undeclared:
            covers = self.preemptor.queue.covers
            for pod_set in self.pending.pod_sets:
                found.update({name: n for name, n in pod_set.requests.items() if n > 0 and not covers(name)})
        return found

    @cached_property
    def obstacles(self) -> Sequence[Reason]:  # type: ignore[override]
        route = self.route
        refusals = [*route.obstacles, *_unassignable(route.queue, self.uncovered, self.assignment)]
        if route.is_guess:
            refusals = list(map(unproven, refusals))
        commands = [gap.command for gap in route.gaps]
        refusals = [each if each.severity == "blocker" else replace(each, next=commands) for each in refusals]
        # A Workload's status shows that Kueue has counted its claims.
        if not self.pending.source.get("status", "resourceRequests"):
            refusals += refused_claims(self.case, self.pending.pods)
        return [*out_of_queue(self.pending), *refusals, *admission_blocked(self.case)]

    @cached_property
    def blocks_queue(self) -> bool:  # type: ignore[override]
        if not (_has_strict_queue(self.case) and self.quota and self.quota.strict_order):
            return False
        return not (self.route.obstacles or list(out_of_queue(self.pending)))

    @cached_property
    def flavors(self) -> dict[PodSet, list[Obj]]:
        """Those that its pods would get if it went first."""
        return self.flavors_of_pods(self.assignment)

    @cached_property
    def assignment(self) -> FlavorAssignment:
        """What it would get if it went first."""
        return self._assigned({})

    @cached_property
    def rank(self) -> tuple[int, float]:
        return -self.pending.priority, seconds(self.pending.created, math.inf)

    def nominated(self, ledger: Ledger) -> Nomination:
        return nominate(ledger, self.preemptor, self.needs)[0] if self.preemptor else Nomination([])

    def _assigned(self, assumed: Assumed) -> FlavorAssignment:
        who = self.preemptor
        if who is None:
            return FlavorAssignment()
        if self.pending.copies == 1:
            return assign_flavors(who.queue.ledger(assumed), who, self.needs)
        return assign_copies(who.queue.ledger(assumed), who, self.needs, self.pending.copies)

    def admit(self, assumed: Assumed) -> Admission:
        """Once other jobs have taken one flavor, it may get the next."""
        assignment = self._assigned(assumed)
        breaches, who = self._breaches(assignment), self.preemptor
        fewer, counts = self.fewer_pods(assignment), {}
        if who and assignment.copies:
            assignment = assign_flavors(who.queue.ledger(assumed), who, self.needs * assignment.copies)
        for pods, at in self._positions.items():
            if at in fewer:
                counts[pods.ref] = min(pods.count, fewer[at])
                fewer[at] -= counts[pods.ref]
        return Admission(
            assignment.charge,
            breaches,
            nodes={pods.ref: self._nodes(assignment, at) for pods, at in self._positions.items()},
            flavors=[flavor for own in assignment.flavors.values() for flavor in own],
            counts=counts,
        )

    def _nodes(self, assignment: FlavorAssignment, position: int) -> Mask:
        """Those of the flavors that any copy of one pod set gets."""
        given = {tuple(own) for at, own in assignment.flavors.items() if at % len(self.needs) == position}
        return _nodes_of(self.case, frozenset(given or [()]))

    def fewer_pods(self, assignment: FlavorAssignment) -> dict[int, int]:
        """By position, the counts of the pod sets that are admitted in part."""
        if assignment.copies:
            return {at: need.replicas * assignment.copies for at, need in enumerate(self.needs)}
        counts = assignment.counts if self.pending.copies == 1 else ()
        return {at: count for at, count in enumerate(counts) if count < self.needs[at].replicas}

    def preempt(self, state: ClusterState) -> Preemption | None:
        who, assignment = self.preemptor, self._assigned(state.assumed)
        if who is None:
            return None
        ledger = who.queue.ledger(state.assumed)
        if not assignment.targets:
            return Preemption((), self._why_not(assignment, ledger), certain=not self.gaps)
        found, _ = nominate(ledger, who, self.needs * self.pending.copies)
        is_tied = depends_on_a_tie(ledger, who, found.to_make_room_for, found.short, found.targets)
        # With its targets gone Kueue chooses flavors anew, and may then want more.
        waves = []
        while assignment.targets:
            waves.append([evict(state, target) for target in assignment.targets])
            assignment = self._assigned(state.assumed)
        if not all(map(all, waves)):
            return Preemption((), [Remark("kueue.victims-unlisted")], certain=False)
        victims, *later = ([victim for victim in wave if victim] for wave in waves)
        remarks = [Remark("kueue.victims-tied")] if is_tied else []
        if further := [victim.job.path for wave in later for victim in wave]:
            remarks.append(Remark("kueue.further-victims", victims=further))
        if any(each.unlisted for each in ledger.root.subtree()):
            return Preemption(victims, [*remarks, Remark("kueue.victims-unlisted")], certain=False)
        return Preemption(victims, remarks, certain=not is_tied)

    def preempt_for_domains(
        self, state: ClusterState, fits_without: Callable[[Sequence[Victim]], bool]
    ) -> Preemption:
        """The same search as for quota, which goes on until the job has its nodes too."""
        who, assignment = self.preemptor, self._assigned(state.assumed)
        if who is None or self.gaps:
            return Preemption(certain=False)
        ledger, charge = who.queue.ledger(state.assumed), assignment.charge
        if assignment.shortfalls and not assignment.targets:
            return Preemption((), self._why_not(assignment, ledger))
        holders = (each for each in ledger.root.subtree() if not each.children)
        candidates = [target for each in holders for target in who.candidates(ledger, each, charge)]
        most = _MOST_CANDIDATES if self.pending.copies == 1 else 0
        if len(candidates) > most or not all(each.workload.source for each in candidates):
            return Preemption(certain=False)

        def has_nodes(targets: Sequence[PreemptionTarget]) -> bool:
            return fits_without([victim for each in targets if (victim := victim_of(each))])

        targets = find_targets(ledger, who, charge, charge, has_nodes) if has_nodes(candidates) else []
        if not targets:
            return without_victims([Remark("kueue.clears-no-domain")])
        is_nested = bool(who.queue.policies.fair_strategies) and ledger.root.height > 1
        victims = [victim for each in targets if (victim := evict(state, each))]
        return Preemption(victims, certain=not is_nested)

    def _why_not(self, assignment: FlavorAssignment, ledger: Ledger) -> list[Remark]:
        worst = max(assignment.shortfalls.values(), key=_scarcity, default=None)
        if self.preemptor is None or worst is None or worst.is_over_limit or self.gaps:
            return []
        return [why_not(ledger, self.preemptor, cell_of(worst), assignment.charge[cell_of(worst)])]

    def standing(self) -> Sequence[Remark]:
        """In its scarcest resource, or else in its GPUs."""
        queue, assignment = self.route.queue, self.assignment
        if not (queue and queue.parent and assignment.charge) or self.gaps:
            return ()
        worst = max(assignment.shortfalls.values(), key=_scarcity, default=None)
        cell = cell_of(worst) if worst else max(assignment.charge, key=lambda each: is_gpu(each.resource))
        return [standing_of(queue.ledger({}), queue, cell)]

    def breaches(self) -> Sequence[Breach]:
        return self._breaches(self.assignment)

    def explain(self, breach: Breach) -> Breach:
        queue = self.route.queue
        if queue is None:
            return breach
        is_alone = list(breach.shortfalls) == _worst_first(self.assignment)
        why = self._why_not(self.assignment, queue.ledger({})) if is_alone and breach.proven else []
        origin = _origin_of_limit(queue, breach.shortfalls[0])
        remarks = [*origin, *breach.remarks, *self.standing()]
        if breach.fields["victims"]:
            return breach._replace(remarks=remarks, advice=())
        if why and (queue.policies.within_queue, queue.policies.reclaim) != ("Never", "Never"):
            # Where users expect preemption, why there is none belongs with the advice.
            return breach._replace(remarks=remarks, advice=[*why, Remark("quota.can-wait")])
        return breach._replace(remarks=[*remarks, *why])

    def to_cure(self, reason: Reason) -> Sequence[Breach]:
        """Kueue's messages do not name the ClusterQueue, so only the model can size a fix."""
        return self.breaches()

    @cached_property
    def _positions(self) -> dict[PodSet, int]:
        by_name = {pod_set.name: at for at, pod_set in enumerate(self.pending.pod_sets)}
        is_named = self.pending.workload or self.pending.others
        return {
            pods: by_name.get(pods.role.lower(), 0) if is_named else position
            for position, pods in enumerate(self.pending.pods)
        }

    def flavors_of_pods(self, assignment: FlavorAssignment) -> dict[PodSet, list[Obj]]:
        return {
            pods: list(
                filter(None, (flavor_named(self.case, name) for name in assignment.flavors.get(at, ())))
            )
            for pods, at in self._positions.items()
        }

    def _breaches(self, assignment: FlavorAssignment) -> list[Breach]:
        queue = self.route.queue
        if queue is None or not assignment.shortfalls:
            return []
        shortfalls = [_at_the_most(queue, each) for each in _worst_first(assignment)]
        remarks = assignment.alternatives[:_MOST_ALTERNATIVES]
        targets = [target.workload for target in assignment.targets]
        victims = [each.job.path for each in targets] if all(each.source for each in targets) else []
        if targets and not victims:
            remarks.append(Remark("kueue.victims-unlisted"))
        cannot_borrow = any(_is_past_borrowing(queue, c, assignment.charge[c]) for c in assignment.shortfalls)
        stays_short = assignment.is_partial or not targets
        proven = (queue.lenders_known or cannot_borrow) and stays_short and not self.route.is_guess
        proven = proven and not _may_count_lost_holders(self.case, queue)
        scarcest = cell_of(shortfalls[0])
        lender = (
            queue.parent if queue.lenders_known and queue.limit(scarcest) > queue.nominal(scarcest) else None
        )
        fields = {
            "room": _room(shortfalls[0]),
            "victims": [] if stays_short else victims,
            "cohort": lender and lender.name,
        }
        fields |= {"admitted": assignment.copies or None, "copies": self.pending.copies}
        fitting = sum(self.fewer_pods(assignment).values()) if assignment.copies else 0
        return [
            Breach(
                queue,
                shortfalls,
                "queue-quota",
                "flavor-full",
                fields,
                remarks,
                proven=proven,
                fitting=fitting,
            )
        ]


@memoized
def _nodes_of(case: Case, choices: frozenset[tuple[str, ...]]) -> Mask:
    """The nodes that have all the flavors of any one choice."""
    known, allowed = nodes(case), nodes(case).none()
    for names in choices:
        flavors = [flavor for name in names if (flavor := flavor_named(case, name))]
        allowed |= known.labels.meeting_all(equalities(node_labels(flavors)))
    return allowed


def _worst_first(assignment: FlavorAssignment) -> list[Shortfall]:
    return sorted(assignment.shortfalls.values(), key=_scarcity, reverse=True)


def _scarcity(shortfall: Shortfall) -> tuple[bool, float, bool]:
    return shortfall.is_over_limit, share_missing(shortfall), is_gpu(shortfall.resource)


def _room(shortfall: Shortfall) -> Remark:
    if shortfall.is_over_limit:
        return Remark("kueue.at-most")
    return Remark("kueue.left", left=max(0, (shortfall.limit or 0) - (shortfall.used or 0)))


def _is_past_borrowing(queue: KueueQuota, cell: Cell, requested: float) -> bool:
    most = queue.borrowing_limits.get(cell)
    return most is not None and queue.used[cell] + requested > queue.nominal(cell) + most


def _at_the_most(queue: KueueQuota, shortfall: Shortfall) -> Shortfall:
    """Where the input lacks those that lend, only its own borrowingLimit is known to bind."""
    cell = cell_of(shortfall)
    if queue.lenders_known or (borrowed := queue.borrowing_limits.get(cell)) is None:
        return shortfall
    limit, used = (
        queue.natural(cell.resource, n) for n in (queue.nominal(cell) + borrowed, queue.used[cell])
    )
    is_short = used + (shortfall.requested or 0) > limit
    return shortfall._replace(limit=limit, used=used) if is_short else shortfall


def _origin_of_limit(queue: KueueQuota, shortfall: Shortfall) -> Iterator[Remark]:
    if queue.parent:
        cell = cell_of(shortfall)
        borrowed, why = queue.limit(cell) - queue.nominal(cell), "all-that-is-lent"
        if borrowed == queue.borrowing_limits.get(cell):
            why = "borrowing-limit"
        elif shortfall.limit != queue.natural(cell.resource, queue.limit(cell)):
            borrowed, why = queue.borrowing_limits.get(cell, borrowed), "at-the-most"
        elif not queue.lenders_known:
            why = "all-that-is-seen"
        yield Remark(
            "kueue.origin-of-limit",
            nominal=queue.natural(cell.resource, queue.nominal(cell)),
            borrowed=queue.natural(cell.resource, borrowed),
            cohort=queue.parent.name,
            why=Remark(f"kueue.{why}"),
        )


@derived()
def quota_tree(case: Case) -> QuotaTree:
    queues = cluster_queues(case)
    roots = dict.fromkeys(queue.root for queue in queues.values())
    unlisted = [
        KueueQuota(name, admitted=workloads)
        for name, workloads in admitted_workloads(case).items()
        if name and name not in queues
    ]
    return QuotaTree([quota for root in roots for quota in root.subtree()], kueue_requests(case), unlisted)


@derived()
def kueue_requests(case: Case) -> list[KueueRequest]:
    return [KueueRequest(case, pending) for pending in pending_workloads(case)]


def requests_to_judge(case: Case) -> list[KueueRequest]:
    return [request for request in kueue_requests(case) if case.concerns(request.pending.refs)]


@derived()
def request_by_pods(case: Case) -> dict[PodSet, KueueRequest]:
    return {pods: request for request in kueue_requests(case) for pods in request.pending.pods}


@derived()
def request_by_job(case: Case) -> dict[Ref, KueueRequest]:
    return {request.job: request for request in reversed(kueue_requests(case))}


@derived()
def _has_strict_queue(case: Case) -> bool:
    return any(queue.strict_order for queue in cluster_queues(case).values())


def _shows_quotas(queue: KueueQuota) -> bool:
    return not (queue.source and queue.source.partial and not queue.groups)


def _needs(case: Case, queue: KueueQuota, pending: PendingWorkload) -> tuple[PodSetNeed, ...]:
    return tuple(
        PodSetNeed(
            tuple(each.requests.items()), each.replicas, each.least, mismatches(case, queue, each.spec)
        )
        for each in pending.pod_sets
    )


def _preemptor(case: Case, queue: KueueQuota, pending: PendingWorkload) -> Preemptor:
    """Its time is rounded up to that of a running Workload, so that more of those that wait are alike."""
    if queue.policies.within_queue != "LowerOrNewerEqualPriority":
        return Preemptor(queue, pending.priority)
    times = _queueing_times(case, queue)
    later = bisect_right(times, seconds(pending.created, math.inf))
    return Preemptor(queue, pending.priority, times[later] if later < len(times) else math.inf)


@memoized
def _queueing_times(case: Case, queue: KueueQuota) -> list[float]:
    return sorted(each.queued for each in queue.admitted)


@memoized
def _may_count_lost_holders(case: Case, queue: KueueQuota) -> bool:
    """A status does not say whose usage it counts, so a what-if cannot take that of a stopped job off it."""
    if not (case.facts.hypothetical and any(each.unlisted for each in queue.root.subtree())):
        return False
    return len(cluster(case).bound) < len(cluster(original(case)).bound)


def _note_gaps(route: QueueRoute, pending: PendingWorkload) -> None:
    queue = route.queue
    if queue and not (queue.lenders_known and queue.root.subtree_usage_known):
        route.lacks(
            "what other workloads reserve", "clusterqueues,cohorts" if queue.parent else "clusterqueues"
        )
    if queue and _may_count_lost_holders(route.case, queue):
        route.lacks("the Workloads that hold its quota", "workloads")
    for refused in refused_under(route.case, queue.root) if queue else ():
        route.gaps.append(Gap(f"a {refused.kind} {refused.name} that Kueue accepts", "gpuscope audit"))
    has_bare_row = any(pods.partial and not pods.requests for pods in pending.pods)
    if not pending.pod_sets or (has_bare_row and not pending.workload):
        route.lacks("what the pods request", "workloads", namespace=route.namespace)


def _unassignable(
    queue: KueueQuota | None, uncovered: Counter[str], assignment: FlavorAssignment
) -> Iterator[Reason]:
    """What no amount of free quota would change."""
    if queue is None or queue.source is None or not (uncovered or assignment.mismatches):
        return
    evidence, focus = [queue.source.evidence("spec", "resourceGroups")], Focus(queue=queue.name)
    if uncovered:
        resources = gpus_first(sorted(uncovered))
        asked = {name: to_natural(name, uncovered[name]) for name in resources}
        covered = [name for group in queue.groups for name in group.resources]
        yield Reason(
            "queue-quota",
            "not-covered",
            resources=resources,
            numbers={"requested": asked[resources[0]], "limit": 0, "used": 0},
            fields={"asked": [Remark("kueue.amount", resource=name, amount=n) for name, n in asked.items()]},
            remarks=[Remark("kueue.covers", covered=covered or "nothing")],
            evidence=evidence,
            focus=focus,
        )
    if assignment.mismatches:
        first, *others = dict.fromkeys(assignment.mismatches)
        fields, remarks = {"flavor": first.flavor, "why": first.why}, list(map(ruled_out, others))
        yield Reason(first.code, "no-flavor", fields=fields, remarks=remarks, evidence=evidence, focus=focus)
