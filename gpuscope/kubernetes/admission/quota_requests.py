"""What pods that are yet to be created ask of ResourceQuotas. The API server admits them one by one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpuscope.core.fixes import Candidate
from gpuscope.core.memo import memoized
from gpuscope.core.objects import Obj
from gpuscope.core.reasons import Reason, Remark, Shortfall
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.core.vectors import added, plus, times
from gpuscope.core.wording import kubectl
from gpuscope.engine.case import Case, derived, original
from gpuscope.engine.quotas import (
    Admission,
    Assumed,
    Breach,
    Cell,
    Charge,
    QuotaPolicy,
    QuotaRequest,
    QuotaTree,
    cell_of,
)
from gpuscope.kubernetes.admission.charges import ONE, claims_charge, pod_charge
from gpuscope.kubernetes.admission.device_charges import charge_of_manifests, charge_to_come
from gpuscope.kubernetes.admission.model import applying_quotas, faces_admission, roles_of
from gpuscope.kubernetes.admission.quotas import NamedResourceQuota, ResourceQuota, edit_quotas, quotas
from gpuscope.kubernetes.admission.refusals import amount_evidence, quota_rule
from gpuscope.kubernetes.admission.setup import quota_setup
from gpuscope.kubernetes.admission.volume_charges import charge_of, is_surely_new, submitted_claims
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import waiting


@dataclass(eq=False, kw_only=True)
class PodsRequest(QuotaRequest):
    """Of one role of a job."""

    quota: ResourceQuota
    each: Charge
    pods: PodSet
    #: For the workload itself, where the quota counts such objects, and for the claims that come with it.
    once: Charge
    #: What the job's earlier roles take of the quota.
    ahead: Charge
    #: The requests of all the job's roles to this quota.
    of_job: Sequence[PodsRequest]

    @cached_property
    def _room(self) -> dict[Cell, int]:
        """By cell, how many of the pods it admits."""
        room = {}
        for cell, limit in self.quota.caps.items():
            if self.each.get(cell):
                left = limit - self.quota.in_use(cell, {self.quota: plus(self.ahead, self.once)})
                room[cell] = max(0, int(left // self.each[cell]))
        return room

    @property
    def admitted(self) -> int:
        return min([self.pods.count, *self._room.values()])

    @property
    def is_refused(self) -> bool:
        return self.admitted < self.pods.count or bool(self.quota.shortfalls(self.once, {}))

    def admit(self, assumed: Assumed) -> Admission:
        taken = plus(assumed.get(self.quota, {}), self.ahead)
        return Admission(self.charge, self._breach(self.quota.shortfalls(self.charge, {self.quota: taken})))

    def _breach(self, shortfalls: Sequence[Shortfall]) -> list[Breach]:
        return [Breach(self.quota, shortfalls, "namespace-quota")] if shortfalls else []

    def breaches(self) -> Sequence[Breach]:
        """With the numbers that the API server gives for the first pod that it refuses."""
        quota = self.quota
        shortfalls = quota.shortfalls(self.once, {})
        for cell, room in sorted(self._room.items(), key=lambda pair: pair[1]):
            if room < self.pods.count:
                taken = plus(self.ahead, self.once, times(self.each, room))
                shortfalls += quota.shortfalls({cell: self.each[cell]}, {quota: taken})
        if not shortfalls:
            return []
        first = shortfalls[0]
        in_use = min(first.used or 0, quota.in_use(cell_of(first), {}) / ONE)
        fields = {
            "role": self.pods.role,
            "pods": self.pods,
            "in_limits": first.resource.startswith("limits."),
            "in_use": in_use,
            "how_many": self._how_many(after_other_roles=(first.used or 0) > in_use),
        }
        further = [item for short in shortfalls[1:] for item in quota.evidence(cell_of(short))]
        breach = Breach(
            quota,
            shortfalls,
            "namespace-quota",
            quota_rule(first),
            fields,
            evidence=[*further, amount_evidence(self.pods, ("containers", 0), "requests", first.resource)],
            # Nobody reads a trial's details, and its holders would be counted anew.
            holders=[] if quota.case.facts.hypothetical else None,
            advice=list(wait_advice(quota.case, first, self.pods)),
            fitting=self.admitted if self.admitted < self.pods.count else 0,
        )
        return [breach]

    def _how_many(self, *, after_other_roles: bool) -> Remark | None:
        count, admitted = self.pods.count, self.admitted
        if 0 < admitted < count:
            return Remark(
                "resource-quota.some-pods", count=count, admitted=admitted, refused=count - admitted
            )
        if after_other_roles:
            return Remark("resource-quota.other-roles")
        return Remark("resource-quota.no-pods", count=count) if count > 1 else None

    def to_cure(self, reason: Reason) -> Sequence[Breach] | None:
        """What admits every pod of the job. The request of its first role answers for all its roles."""
        if self is not self.of_job[0] or self.quota.name != reason.focus.queue:
            return None
        # A pod that is created again is part of the quota's use already.
        needed = added(request.charge for request in self.of_job if not request.pods.members)
        for request in self.of_job:
            if request.pods.members:
                needed = {cell: 0 for cell, amount in request.charge.items() if amount} | needed
                needed = plus(needed, times(_devices_charge(self.quota, request.pods), request.pods.count))
        if reason.said and not self.pods.members:  # the pod may have had more than its template shows
            for short in reason.shortfalls:
                asked = round((short.requested or 0) * ONE)
                needed[cell_of(short)] = max(needed.get(cell_of(short), 0), asked)
        return self._breach(self.quota.shortfalls_once_changed(needed)) or None


def wait_advice(case: Case, short: Shortfall, pods: PodSet | None) -> Iterator[Remark]:
    each, limit = short.requested or 0, short.limit or 0
    wanted = sum(role.wanted for role in roles_of(case, pods)) if pods else 0
    if each > limit:
        yield Remark("quota.never", **short._asdict())
    elif wanted * each > limit:
        yield Remark("resource-quota.never-all", wanted=wanted, need=wanted * each)
    else:
        yield Remark("resource-quota.held-until-end")
        yield Remark("resource-quota.once-others-end")


def charge_to(quota: ResourceQuota, pods: PodSet) -> Charge:
    """Of one pod. A quota with scopes counts pods alone, and not the claims that are made for them."""
    return plus(_own_charge(quota, pods), _devices_charge(quota, pods))


def _own_charge(quota: ResourceQuota, pods: PodSet) -> Charge:
    if not faces_admission(quota.case, pods):
        return {}
    return _charge_of_spec(original(quota.case), pods, with_claims=not quota.scopes)


@memoized
def _charge_of_spec(case: Case, pods: PodSet, *, with_claims: bool) -> Charge:
    return plus(pod_charge(pods.pod), claims_charge(pods.pod) if with_claims else {})


def _devices_charge(quota: ResourceQuota, pods: PodSet) -> Charge:
    """A pod that exists waits for its claims, if the quota refuses them."""
    return {} if quota.scopes or (pods.members and pods.partial) else charge_to_come(quota.case, pods.pod)


def _request(
    pods: PodSet, quota: ResourceQuota, of_job: Sequence[PodsRequest], charged: set[tuple[ResourceQuota, Obj]]
) -> PodsRequest:
    each = charge_to(quota, pods)
    workload = pods.editable
    is_new = workload.proposal and all(other.pods.editable is not workload for other in of_job)
    once: Charge = {Cell(f"count/{workload.kind.lower()}s.{workload.group}"): ONE} if is_new else {}
    if not (of_job or quota.scopes):
        once = {**once, **charge_of_manifests(quota.case, pods.pod)}
    # Each job needs the claims that it mounts, but a cycle charges a shared one only to the first.
    mounted = (
        claim for each in (*(other.pods for other in of_job), pods) for claim in submitted_claims(quota, each)
    )
    claims = [claim for claim in dict.fromkeys(mounted) if is_surely_new(quota, claim)]
    first_to_mount = charge_of(claim for claim in claims if (quota, claim) not in charged)
    charged.update((quota, claim) for claim in claims)
    ahead = added(times(other.each, other.admitted) for other in of_job)
    for again in (*(other.pods for other in of_job), pods):
        if again.members:  # the quota's use counts them already
            ahead = plus(ahead, times(_own_charge(quota, again), -again.count))
    return PodsRequest(
        job=pods.subject,
        quota=quota,
        charge=plus(times(each, pods.count), once, first_to_mount),
        related=pods.related,
        each=each,
        held_unplaced=True,
        focus=pods.focus(),
        affected=pods.count,
        pods=pods,
        once=plus(once, charge_of(claims)),
        ahead=ahead,
        of_job=of_job,
    )


@derived()
def quota_requests(case: Case) -> list[PodsRequest]:
    """Of every job, even in a case that is about one: the others compete with it."""
    if not case.objects.of("ResourceQuota"):
        return []
    by_job: dict[tuple[Ref, ResourceQuota], list[PodsRequest]] = {}
    charged: set[tuple[ResourceQuota, Obj]] = set()
    for pods in waiting(case):
        if not (faces_admission(case, pods) or charge_to_come(case, pods.pod)):
            continue
        for quota in applying_quotas(case, pods):
            of_job = by_job.setdefault((pods.subject, quota), [])
            of_job.append(_request(pods, quota, of_job, charged))
    return [request for of_job in by_job.values() for request in of_job]


@derived()
def _quota_tree(case: Case) -> QuotaTree:
    return QuotaTree(quotas(case), quota_requests(case))


def _say_how_far_it_goes(case: Case, candidate: Candidate) -> Candidate:
    """Without the quota in the input, the new limit comes from a message about one pod."""
    if candidate.fix.steps:
        return candidate
    summary = f"{candidate.fix.summary} to admit one more pod"
    return replace(candidate, fix=replace(candidate.fix, summary=summary))


QUOTA_POLICY = QuotaPolicy(
    _quota_tree,
    edit_quotas,
    {"limit": "spec.hard"},
    kubectl("get", "resourcequota", "--all-namespaces", "-o", "yaml"),
    gate="admission",
    namespaced=True,
    setup=quota_setup,
    amend=_say_how_far_it_goes,
    quota_type=lambda name: NamedResourceQuota(name, "ResourceQuota"),
    queue_kind="ResourceQuota",
)
