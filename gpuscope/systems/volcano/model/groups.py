"""PodGroups: those in the input, and those that a controller would make for a workload without one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.reasons import Focus, Reason
from gpuscope.core.records import replace
from gpuscope.core.refs import Evidence, Ref
from gpuscope.core.resources import is_gpu
from gpuscope.core.vectors import added, plus, times
from gpuscope.engine.case import Case, derived, original
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.topologies import groups_in
from gpuscope.kubernetes.waiting import has_same_waiting, waiting
from gpuscope.kubernetes.workloads.fields import created_at, mapping, number, records
from gpuscope.kubernetes.workloads.owners import owners, pod_group
from gpuscope.kubernetes.workloads.roles import roles
from gpuscope.systems.volcano import names
from gpuscope.systems.volcano.model import jobs, vectors
from gpuscope.systems.volcano.model.releases import Release, known_releases, release_named
from gpuscope.systems.volcano.model.usage import GroupUsage, pod_usage
from gpuscope.systems.volcano.model.vectors import Vector

#: Volcano groups the pods of these itself, one member at a time. Other operators make a gang of all.
_PLAIN_GROUPS = ("", "apps", "batch")
_QUEUE_GATE = "scheduling.volcano.sh/queue-allocation-gate"
_NO_PODS = GroupUsage()
KUBEFLOW_CLASS = ("spec", "runPolicy", "schedulingPolicy", "priorityClass")


@dataclass(eq=False)
class Group:
    """`groups` fills it in, and it never changes afterwards. So what follows from its fields is kept."""

    ref: Ref
    #: What the user knows it by: the top owner, or the PodGroup itself.
    subject: Ref
    #: The object that it was read or derived from.
    origin: Obj | None = None
    job: Obj | None = None
    #: None, here and below, where a fragment does not say.
    queue: str | None = None
    phase: str | None = None
    min_member: int | None = None
    min_resources: Vector | None = None
    usage: GroupUsage = _NO_PODS
    waiting: list[PodSet] = field(default_factory=list)
    related: set[Ref] = field(default_factory=set)
    #: By role, the pods that its operator counts into minMember.
    least: dict[str, int] = field(default_factory=dict)

    @cached_property
    def exists(self) -> bool:
        """Whether the PodGroup is itself in the input."""
        return self.origin is not None and self.origin.kind == "PodGroup"

    @property
    def is_proposal(self) -> bool:
        return self.origin is not None and self.origin.proposal

    @cached_property
    def name(self) -> str:
        return (names.job_of(self.subject) or self.subject).name or "the job"

    @property
    def needed(self) -> int:
        """Members still to be placed before the gang may start."""
        return max((self.min_member or 0) - self.usage.placed - self.usage.succeeded, 0)

    @cached_property
    def waiting_pods(self) -> int:
        return sum(pods.count for pods in self.waiting)

    @cached_property
    def is_waiting(self) -> bool:
        if self.job and not jobs.is_active(self.job):
            return False
        unstarted = self.phase == "Pending" or (self.phase == "Inqueue" and self.needed > 0)
        return unstarted or bool(self.waiting)

    @cached_property
    def is_elastic(self) -> bool:
        """Whether it is a gang yet to start, which may do so without some of its pods."""
        is_gang = self.job is not None or bool(self.least) or (self.min_member or 0) > 1
        return is_gang and 0 < self.needed < self.waiting_pods

    @cached_property
    def affected(self) -> int:
        return self.waiting_pods or self.needed or 1

    @cached_property
    def created(self) -> str:
        """Sorts by age, with what is not yet submitted last."""
        return created_at(self.origin) or "later"

    @property
    def priority_class(self) -> str | None:
        """A Job's controller keeps its PodGroup's class the same as its own."""
        source = self.job if self.job and not self.job.partial else self.origin
        name = source and (source.get("spec", "priorityClassName") or source.get(*KUBEFLOW_CLASS))
        return str(name) if name else None

    def evidence(self) -> list[Evidence]:
        if self.origin and self.exists:
            return [self.origin.evidence("spec", "minResources" if self.min_resources else "minMember")]
        if self.waiting:
            return [pods.evidence("containers", 0, "resources") for pods in self.waiting[:2]]
        return [self.origin.evidence()] if self.origin else []

    @cached_property
    def all_requests(self) -> Vector:
        """What its waiting pods ask for together."""
        return added(times(pod_request(pods), pods.count) for pods in self.waiting)

    @cached_property
    def least_requests(self) -> Vector:
        return added(times(pod_request(pods), count) for pods, count in first_members(self))

    @cached_property
    def uncreated_requests(self) -> Vector:
        """What pods that do not exist yet will add to their queue's request, and so to its share."""
        further = vectors.excess(self.all_requests, self.usage.pending)
        return further if any(further.values()) else {}

    @cached_property
    def gated_requests(self) -> Vector:
        """Of its pods that wait at a scheduling gate, other than Volcano's own for queues."""
        return added(
            times(pod_request(pods), len(pods.members))
            for pods in self.waiting
            if any(gate.get("name") != _QUEUE_GATE for gate in records(pods.pod, "spec", "schedulingGates"))
        )

    def less_gated(self, amounts: Vector, release: Release) -> Vector:
        if release.has("reserves nothing for gated pods") and self.gated_requests:
            return vectors.excess(amounts, self.gated_requests)
        return amounts

    def focus(self, queue: str | None = None) -> Focus:
        return replace(self._focus, queue=queue) if queue and queue != self.queue else self._focus

    @cached_property
    def _focus(self) -> Focus:
        asked = vectors.to_natural(self.min_resources or {})
        gpus_by_pod = {pods.ref: pods.gpus for pods in self.waiting}
        gpus = sum(gpus_by_pod.values()) or sum(amount for name, amount in asked.items() if is_gpu(name))
        largest = max(gpus_by_pod, key=gpus_by_pod.__getitem__, default=None)
        return Focus(names.SCHEDULER, self.refs, largest, self.queue, asked, gpus)

    def reason(self, code: str, rule: str, **parts: Any) -> Reason:
        """A reason about the whole group. `parts` are those of `Reason`."""
        fields = {"job": self.name, **parts.pop("fields", {})}
        parts = {"affected": self.affected, "focus": self.focus(), **parts}
        return Reason(code, rule, self.subject, fields=fields, **parts)

    @cached_property
    def refs(self) -> frozenset[Ref]:
        return frozenset((self.ref, self.subject, *self.related)).union(*(p.related for p in self.waiting))


def volcano_objects(case: Case, kind: str) -> list[Obj]:
    return list(case.objects.of(kind, names.BATCH if kind == "Job" else names.SCHEDULING))


def _controller(case: Case) -> Release:
    """As stated, else the newest. The inferred release cannot be used, since it depends on the groups."""
    return release_named(case.facts.versions.get("volcano") or "") or known_releases()[0]


@derived()
def groups(case: Case) -> list[Group]:
    # Only a PodGroup that is not in the input is read differently after the first what-if.
    if case.before and has_same_waiting(case) and (case.before.before or _are_all_declared(case.before)):
        return groups(case.before)
    as_read = _as_first_read(case)
    declared = [as_read.get(obj) or _declared(case, obj) for obj in volcano_objects(case, "PodGroup")]
    with_group = {group.job for group in declared}
    priorities = {obj.name: number(obj.body, "value") for obj in case.objects.of("PriorityClass")}
    unmade = [job for job in volcano_objects(case, "Job") if job not in with_group and jobs.is_active(job)]
    index = GroupIndex([*declared, *(_for_job(case, job, priorities) for job in unmade)])
    members: dict[Group, list[PodSet]] = {}
    for pods in waiting(case):
        if not pods.suspended and (group := _group_of(case, index, pods)):
            members.setdefault(group, []).append(pods)
    if not index.groups:
        return []
    used: dict[Group, GroupUsage] = {}
    for ref, usage in pod_usage(case).items():
        group = index.find(ref) or _outgoing(case, index, ref) or _unlisted(case, index, ref, usage)
        if group:
            used[group] = used.get(group, _NO_PODS).joined(usage)
    return [_with_pods(case, each, members.get(each, []), used.get(each, _NO_PODS)) for each in index.groups]


def _as_first_read(case: Case) -> dict[Obj | None, Group]:
    """By PodGroup, the groups from before any what-if whose Job is still the same."""
    if case.before is None or not volcano_objects(case, "PodGroup"):
        return {}
    first = original(case)
    same: set[Obj | None] = set(volcano_objects(case, "Job"))
    if same.issubset(volcano_objects(first, "Job")):
        same.add(None)
    return {group.origin: group for group in groups(first) if group.job in same and group.exists}


def _with_pods(case: Case, group: Group, members: list[PodSet], usage: GroupUsage) -> Group:
    """One that a what-if has left as it was stays the same object, with all that was worked out for it."""
    if (group.waiting, group.usage) != (members, usage):
        group = replace(group, waiting=members, usage=usage)
    if not group.exists:
        _complete(case, group)
    return group


@derived()
def _are_all_declared(case: Case) -> bool:
    return all(group.exists for group in groups(case))


class GroupIndex:
    """Finds a group by its own name or its owner's, with or without the namespace."""

    def __init__(self, known: list[Group]) -> None:
        self.groups: list[Group] = []
        self._by_name: dict[tuple[str, str], dict[str | None, Group]] = {}
        for group in known:
            self.add(group)

    def add(self, group: Group) -> Group:
        self.groups.append(group)
        for ref in (group.ref, group.subject, *group.related):
            named = self._by_name.setdefault((ref.kind, ref.name), {})
            if ref.namespace not in named or group.phase != "Completed":
                named[ref.namespace] = group
        return group

    def find(self, ref: Ref) -> Group | None:
        """A PodGroup that is not in the input leads to its Job's group, if that has no other."""
        if found := self._named(ref):
            return found
        job = names.job_of(ref) if ref.kind == "PodGroup" else None
        found = self._named(job) if job else None
        return found if found and not found.exists else None

    def _named(self, ref: Ref) -> Group | None:
        named = self._by_name.get((ref.kind, ref.name), {})
        if ref.namespace is None and len(named) == 1:
            return next(iter(named.values()))
        return named.get(ref.namespace) or named.get(None)


def _declared(case: Case, obj: Obj) -> Group:
    own = obj.ref
    chain, by_name = owners(case).chain(own), names.job_of(own)
    candidates = (ref for ref in (*chain, by_name) if ref and ref.kind == "Job")
    job = next(filter(None, (case.objects.get(ref, names.BATCH) for ref in candidates)), None)
    written = obj.get("spec", "minResources")
    shows_minimum = not obj.partial or obj.get("spec", "minMember") is not None
    queue = str(obj.get("spec", "queue") or "") or (None if obj.partial else names.DEFAULT_QUEUE)
    minimum: Vector | None = None if written is None else vectors.from_quantities(written)
    if job and queue is None and job.get("spec", "tasks"):
        # A table's row shows neither, and the controller takes both from the Job.
        made = _for_job(case, job, {})
        queue, minimum = made.queue, minimum or made.min_resources
    return Group(
        own,
        owners(case).top(job.ref) if job else chain[-1],
        obj,
        job,
        queue,
        str(obj.get("status", "phase") or "") or (None if obj.partial else "Pending"),
        number(obj.body, "spec", "minMember") if shows_minimum else None,
        minimum,
        related={*chain, *filter(None, [job.ref if job else by_name])},
    )


def _for_job(case: Case, job: Obj, priorities: Mapping[str, int]) -> Group:
    return Group(
        Ref("PodGroup", job.namespace, job.name),
        owners(case).top(job.ref),
        job,
        job,
        jobs.queue_of(job),
        min_member=jobs.min_available(job) or None,
        min_resources=jobs.min_resources(job, priorities, _controller(case)) or None,
        related={job.ref},
    )


def _group_of(case: Case, index: GroupIndex, pods: PodSet) -> Group | None:
    ours = pods.scheduler == names.SCHEDULER or pods.editable.group == names.BATCH
    if not ours and (not index.groups or (pods.scheduler == "default-scheduler" and not pods.partial)):
        return None
    named = _named_group(case, pods)
    found = (named and index.find(named)) or index.find(pods.editable.ref) or index.find(pods.subject)
    if found or not ours:
        return found
    ref = named or Ref("PodGroup", pods.subject.namespace, pods.subject.name)
    return index.add(Group(ref, pods.subject, pods.editable, queue=_queue_marked(pods, named)))


def _named_group(case: Case, pods: PodSet) -> Ref | None:
    """A pod that a what-if creates again gets a new PodGroup, in place of the one that it owned."""
    named = pod_group(case, pods.pod, pods.ref.namespace)
    if named and case.before and not case.objects.get(named, names.SCHEDULING):
        return None if pods.ref in owners(original(case)).chain(named) else named
    return named


@derived()
def _by_ref(case: Case) -> dict[Ref, Group]:
    return {group.ref: group for group in groups(case)}


def _outgoing(case: Case, index: GroupIndex, ref: Ref) -> Group | None:
    """The pods that a changed workload still runs keep their old PodGroup, and so their quota."""
    old = _by_ref(original(case)).get(ref) if case.before else None
    if old is None or not old.exists or old.subject == old.ref or not case.objects.get(old.subject):
        return None
    if not pod_usage(case)[ref].placed:
        return None
    return index.add(replace(old, subject=ref, phase="Running", related=set()))


def _unlisted(case: Case, index: GroupIndex, ref: Ref, usage: GroupUsage) -> Group | None:
    """Pods whose PodGroup is not in the input still hold quota, if it exists and they name its queue."""
    if usage.first is None or case.facts.covers("PodGroup", ref.namespace, names.SCHEDULING):
        return None
    queue = _queue_in(usage.first.body)
    return index.add(Group(ref, owners(case).top(usage.first.ref), queue=queue)) if queue else None


def marks(body: Json) -> Json:
    return mapping(body, "metadata", "labels") | mapping(body, "metadata", "annotations")


def _queue_in(body: Json) -> str | None:
    marked = marks(body)
    return str(marked.get(names.QUEUE_ANNOTATION) or marked.get(names.QUEUE_LABEL) or "") or None


def _queue_named(pods: PodSet, group: Ref | None) -> object:
    bodies = (pods.pod, pods.editable.body)
    if group is None and pods.editable.group in ("", "apps", "batch"):
        # Volcano itself makes the group of such pods, and reads only the annotation.
        return next(
            filter(None, (dig(body, "metadata", "annotations", names.QUEUE_ANNOTATION) for body in bodies)),
            None,
        )
    return next(filter(None, map(_queue_in, bodies)), None) or _scheduling_policy(pods.editable).get("queue")


def _scheduling_policy(workload: Obj) -> Json:
    return mapping(workload.body, "spec", "runPolicy", "schedulingPolicy")


def _queue_marked(pods: PodSet, group: Ref | None) -> str | None:
    if named := _queue_named(pods, group):
        return str(named)
    # A bare pod's queue may be in a field, or in a PodGroup, that the input does not show.
    is_unshown = pods.editable.kind == "Pod" and (pods.partial or group)
    return None if is_unshown else names.DEFAULT_QUEUE


def _complete(case: Case, group: Group) -> None:
    """Give a group that is not in the input what its controller would."""
    if group.job is None and group.origin and group.waiting:
        _size_for_workload(case, group, group.origin)
    stated = jobs.phase(group.job) if group.job and not case.facts.hypothetical else None
    has_all_pods = group.job and not group.waiting and owners(case).pods(group.job.ref)
    if group.usage.placed or stated == "Running" or has_all_pods:
        group.phase = "Running"
    elif case.facts.hypothetical or case.facts.covers("PodGroup", group.ref.namespace, names.SCHEDULING):
        group.phase = "Pending"
    elif any(pods.members for pods in group.waiting):
        # Only a Volcano Job waits for the queue before it makes pods.
        group.phase = "Inqueue" if group.job else None
    elif group.origin and (group.origin.proposal or stated == "Pending"):
        group.phase = "Pending"


def _size_for_workload(case: Case, group: Group, workload: Obj) -> None:
    first = group.waiting[0]
    if workload.kind == "Pod" and _named_group(case, first):
        return  # somebody else writes this PodGroup
    if workload.group in _PLAIN_GROUPS:
        marked = marks(workload.body) if _controller(case).has("reads group-min-member") else {}
        group.min_member = number(marked, names.MIN_MEMBER_ANNOTATION, default=1)
        group.min_resources = times(pod_request(first), group.min_member)
        return
    policy = _scheduling_policy(workload)
    everyone = group.usage.placed + group.waiting_pods
    templates = [role.template for role in roles(case).get(workload.ref, ())]
    group.least = {t.role: t.least for t in templates if t.least is not None}
    if (copies := groups_in(group.waiting)) > 1:  # each has a PodGroup of its own
        for pods in group.waiting:
            group.least[pods.role] = group.least.get(pods.role, 0) + pods.count // copies
    group.min_member = number(policy, "minAvailable", default=sum(group.least.values()) or everyone)
    parts = [group.least_requests]
    # KubeRay reserves room for a RayJob's submitter, which is no member of the gang.
    parts += [jobs.pod_vector(t.pod) for t in templates if t.role == "submitter" and t.least == 0]
    written = vectors.from_quantities(policy.get("minResources"))
    group.min_resources = written or plus(group.usage.allocated, *parts)


def required_counts(group: Group) -> list[int]:
    """How many of each waiting PodSet the gang cannot start without, by their tasks' own minimums."""
    if group.least and not group.usage.placed:
        return [min(pods.count, group.least.get(pods.role, 0)) for pods in group.waiting]
    tasks = {task.name: task for task in jobs.tasks(group.job)} if group.job else {}
    if not tasks or (group.min_member or 0) < sum(task.minimum for task in tasks.values()):
        return [0] * len(group.waiting)
    spare = {name: task.replicas - task.minimum for name, task in tasks.items()}
    counts = []
    for pods in group.waiting:
        optional = min(spare.get(pods.role, pods.count), pods.count)
        spare[pods.role] = spare.get(pods.role, pods.count) - optional
        counts.append(pods.count - optional)
    return counts


def first_members(group: Group) -> Iterator[tuple[PodSet, int]]:
    """The least that starts the gang: each task's minimum, then the smallest pods. At least one pod."""
    required = required_counts(group)
    left = max(group.needed, 1) - sum(required)
    by_size = sorted(zip(group.waiting, required, strict=True), key=lambda pair: _size(pair[0]))
    for pods, count in by_size:
        further = max(min(pods.count - count, left), 0)
        left -= further
        if count + further:
            yield pods, count + further


def _size(pods: PodSet) -> tuple[int, int, int]:
    gpus = sum(amount for resource, amount in pods.requests.items() if is_gpu(resource))
    return gpus, pods.requests.get("cpu", 0), pods.requests.get("memory", 0)


def pod_request(pods: PodSet) -> Vector:
    return vectors.from_units({**pods.requests, "pods": 1})
