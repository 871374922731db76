"""Which pods wait for a node, and which are wanted but do not exist."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from gpuscope.core.findings import Finding
from gpuscope.core.memo import memoized
from gpuscope.core.objects import Json, Obj
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, derived, original, those_that
from gpuscope.kubernetes.admission.defaults import with_defaults
from gpuscope.kubernetes.cluster import pods as pod_index
from gpuscope.kubernetes.dra.accounts import claimed
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.workloads.fields import condition, containers, mapping, records
from gpuscope.kubernetes.workloads.injected import with_injected
from gpuscope.kubernetes.workloads.owners import owners, pod_group
from gpuscope.kubernetes.workloads.pinned import on_each_node, with_kept_claims
from gpuscope.kubernetes.workloads.pod_metadata import PodMetadata, metadata_at
from gpuscope.kubernetes.workloads.roles import OUTGOING, Role, has_same_workloads, role_index, roles
from gpuscope.kubernetes.workloads.table import queue_of

_PER_POD_FIELDS = {"hostname", "subdomain", "containers", "initContainers", "volumes", "imagePullSecrets"}
_DISKS = {"persistentVolumeClaim", "ephemeral", "csi", "gcePersistentDisk", "awsElasticBlockStore"}
_CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")
#: The kinds of object, besides its own workload, that decide what a new pod looks like.
_SHAPING_KINDS = ("LimitRange", "PriorityClass", "RuntimeClass", "PersistentVolumeClaim", *_CLAIM_KINDS)
_SCHEDULING_WORDS = ("gpu", "group", "queue", "sched")


@derived()
def waiting(case: Case) -> list[PodSet]:
    """Pods without a node, grouped by owner and shape; then the pods that workloads still lack."""
    if case.before and has_same_waiting(case):
        return waiting(case.before)
    alike: dict[object, list[PodMetadata]] = {}
    first, forest, by_workload = original(case), owners(case), roles(case)
    for pod in _unbound_pods(case):
        chain = forest.chain_of(pod)
        key = (chain[-1], _role_of(by_workload, chain, pod), _shape(first, pod.obj)) if chain else pod.obj
        alike.setdefault(key, []).append(pod)
    return [
        *(_as_before(case, pods) or _existing(case, pods) for pods in alike.values()),
        *(pods for sets in _uncreated(case).values() for pods in sets),
    ]


@derived()
def has_same_waiting(case: Case) -> bool:
    """Whether a what-if left alone all that decides which pods wait, and what they are like."""
    return has_same_workloads(case) and case.unchanged("Node", "Namespace", *_SHAPING_KINDS)


@derived()
def _uncreated(case: Case) -> dict[Role, list[PodSet]]:
    """A what-if leaves the workloads that it did not touch wanting what they did, but for a DaemonSet."""
    earlier = _uncreated(case.before) if case.before and case.unchanged(*_SHAPING_KINDS) else {}
    found = {}
    for role in (role for own in roles(case).values() for role in own if role.missing):
        sets = earlier.get(role) if role.template.replicas is not None and role.workload.namespace else None
        found[role] = sets if sets and _keeps_its_owners(case, sets[0]) else list(pods_to_come(case, role))
    return found


@derived(per_job=True)
def to_judge(case: Case) -> list[PodSet]:
    """The waiting pods, without those that a trial of one job need not look at."""
    subjects = {pods.subject for pods in waiting(case) if case.concerns(pods.related)}
    return [pods for pods in waiting(case) if pods.subject in subjects]


def pods_in_focus(case: Case, finding: Finding) -> PodSet | None:
    return next((pods for pods in waiting(case) if pods.ref == finding.focus.pod), None)


def pod_set_of(case: Case, pod: Obj) -> PodSet:
    """Any one pod as the gates see it, whether or not it is in the input or has a node."""
    body = with_defaults(case, pod.body) if pod.proposal else pod.body
    if pod.proposal and pod.partial and pod.get("spec", "tolerations") is None:
        del body["spec"]["tolerations"]  # the defaults alone would pass for the whole list
    if not mapping(body, "metadata").get("name"):
        body = body | {"metadata": mapping(body, "metadata") | {"name": pod.name}}
    related = frozenset(filter(None, (pod.ref, pod_group(case, body, pod.namespace))))
    return PodSet(
        body,
        1,
        pod.ref,
        related,
        () if pod.proposal else (pod,),
        pod,
        partial=pod.partial,
        claimed=claimed(case, body),
    )


@derived("Pod")
def _unbound_pods(case: Case) -> list[PodMetadata]:
    index = pod_index(case)
    pending = (index.node_name < 0) & ~index.terminating & ((index.phase < 0) | index.in_phase("Pending"))
    pods = {pod.obj: pod for pod in metadata_at(index, pending) if OUTGOING not in pod.labels}
    return [pods[obj] for obj in those_that(case, _is_unbound, pods)]


def _is_unbound(case: Case, pod: Obj) -> bool:
    # A table may leave out the node of a pod that has one.
    started = any(pod.get("status", field) for field in ("containerStatuses", "initContainerStatuses"))
    return not (started or condition(pod.body, "PodScheduled"))


@memoized
def _shape(case: Case, pod: Obj) -> bytes:
    """All of a pod that a scheduler reads, but for what differs between any two replicas."""
    labels = mapping(pod.body, "metadata", "labels")
    notes = mapping(pod.body, "metadata", "annotations")
    shape = (
        {k: v for k, v in mapping(pod.body, "spec").items() if k not in _PER_POD_FIELDS},
        [[c.get(k) for k in ("resources", "ports", "restartPolicy")] for _, c in containers(pod.body)],
        [v for v in records(pod.body, "spec", "volumes") if not _DISKS.isdisjoint(v)],
        {k: v for k, v in labels.items() if not k.endswith("index") and v != pod.name},
        {k: v for k, v in notes.items() if any(word in k for word in _SCHEDULING_WORDS)},
        pod.get("status", "nominatedNodeName"),
        len(records(pod.body, "status", "resourceClaimStatuses")),
        pod.partial,
    )
    return msgspec.json.encode(shape, enc_hook=str, order="sorted")


def _role_of(by_workload: Mapping[Ref, list[Role]], chain: Sequence[Ref], pod: PodMetadata) -> Role | None:
    own: list[Role] = next(filter(None, map(by_workload.get, chain)), [])
    index = role_index(pod, [role.template for role in own]) if own else None
    return None if index is None else own[index]


def _related(case: Case, refs: Iterable[Ref], subject: Ref) -> frozenset[Ref]:
    return frozenset((*refs, *owners(case).groups(subject)))


@derived(of=waiting)
def _by_members(case: Case) -> dict[tuple[Obj, ...], PodSet]:
    return {tuple(pods.members): pods for pods in waiting(case) if not pods.partial}


def _as_before(case: Case, pods: Sequence[PodMetadata]) -> PodSet | None:
    """A what-if that touched neither these pods nor their owners and groups leaves them as they were."""
    old = _by_members(case.before).get(tuple(pod.obj for pod in pods)) if case.before else None
    if old and old.claimed and not case.unchanged(*_CLAIM_KINDS):
        return None
    return old if old and _keeps_its_owners(case, old) else None


def _keeps_its_owners(case: Case, pods: PodSet) -> bool:
    return pods.related.isdisjoint(_changed_refs(case))


@derived()
def _changed_refs(case: Case) -> set[Ref]:
    """What the last what-if added, changed or removed, but for pods, with and without its namespace."""
    before, refs = (case.before or case).objects, set()
    for kind in {*case.objects.by_kind, *before.by_kind} - {"Pod"}:
        if not case.unchanged(kind):
            refs |= {obj.ref for obj in {*case.objects.of(kind)} ^ {*before.of(kind)}}
    return refs | {ref._replace(namespace=None) for ref in refs}


def _existing(case: Case, pods: Sequence[PodMetadata]) -> PodSet:
    first = pod_set_of(case, pods[0].obj)
    chain = owners(case).chain_of(pods[0])
    subject = chain[-1] if chain else first.subject
    refs = [ref for pod in pods for ref in (pod.obj.ref, *owners(case).chain_of(pod))]
    found = replace(
        first,
        count=len(pods),
        subject=subject,
        related=_related(case, (*first.related, *refs), subject),
        members=[pod.obj for pod in pods] if first.members else (),
    )
    role = _role_of(roles(case), chain, pods[0])
    if role is None:
        return found
    found = replace(found, role=role.template.role, queue=queue_of(case, role))
    if role.template.spec_path is None and not role.template.field_paths:
        return found
    if found.partial and not role.partial and not any(containers(found.pod)):
        # A row of a table says nothing of its spec, but its template does.
        found = replace(found, pod=_submitted(case, role, first.ref.name))
    return replace(
        found,
        editable=role.workload,
        spec_path=role.template.spec_path,
        replicas_path=role.template.replicas_path,
        field_paths=role.template.field_paths,
        at_once=role.template.at_once,
    )


def _submitted(case: Case, role: Role, name: str) -> Json:
    identity = {"name": name} | ({"namespace": role.workload.namespace} if role.workload.namespace else {})
    metadata = {
        k: v for k, v in mapping(role.template.pod, "metadata").items() if k != "namespace"
    } | identity
    spec = with_injected(case, role, mapping(role.template.pod, "spec"))
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    return with_defaults(case, pod)


def pods_to_come(case: Case, role: Role) -> Iterator[PodSet]:
    workload, template = role.workload, role.template
    pod = _submitted(case, role, "-".join(filter(None, (workload.name, template.role.lower()))))
    chain = owners(case).chain(workload.ref)
    named = (
        Ref("Pod", workload.namespace, pod["metadata"]["name"]),
        pod_group(case, pod, workload.namespace),
    )
    refs = (*chain, *owners(case).between(workload.ref), *filter(None, named))
    pods = PodSet(
        pod,
        role.missing or 0,
        chain[-1],
        _related(case, refs, chain[-1]),
        (),
        workload,
        template.spec_path,
        template.replicas_path,
        queue_of(case, role),
        template.suspended,
        role.partial,
        template.role,
        per_node=template.replicas is None,
        claimed=claimed(case, pod),
        field_paths=template.field_paths,
        at_once=template.at_once,
        lacks=template.lacks,
    )
    if pods.per_node:
        yield from on_each_node(case, role, pods)
    elif workload.kind == "StatefulSet":
        yield from with_kept_claims(case, role, pods)
    else:
        yield pods
