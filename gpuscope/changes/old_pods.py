"""The pods that a Deployment's rolling update has to replace."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuscope.changes.lifecycle import wanting_pods
from gpuscope.changes.patches import sets_more
from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, original
from gpuscope.kubernetes.workloads.fields import PLACING, mapping, number
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.pod_metadata import PodMetadata
from gpuscope.kubernetes.workloads.roles import OUTGOING, Role, roles

#: The API server fills in none of these, so a template without one has had it taken out.
_NEVER_DEFAULTED = (*PLACING, "topologySpreadConstraints", "priorityClassName", "runtimeClassName")


class OldPods(NamedTuple):
    deployment: Obj
    running: Sequence[Obj]
    #: Old replicas without a node. They hold quota, and are the first to be stopped.
    unplaced: Sequence[Obj]
    #: What a queue holds for each pod, by the pod's name.
    entries: dict[str, list[Obj]]
    #: The running pods that have the new template already.
    updated: Sequence[Obj]
    #: False if the template may be the one that the pods have.
    is_certain: bool
    #: The input shows the update, and no what-if started it.
    is_under_way: bool

    @property
    def pods(self) -> list[Obj]:
        return [*self.unplaced, *self.running]


def old_pods(case: Case, ref: Ref, *, is_applied: bool = False) -> OldPods | None:
    """None unless pods of an earlier template run. A manifest that `is_applied` may always be new."""
    now, first = _role(case, ref), _role(original(case), ref)
    if now is None or first is None or first.workload.proposal:
        return None
    is_new = is_applied or now.workload.proposal or _template(now.workload) != _template(first.workload)
    before = _last_with_old_pods(case, first)
    then = _role(before, ref) or first
    newest = _newest_revision(original(case), first)
    if not (is_new or newest):
        return None
    old = [pod for pod in then.pods if is_new or pod.owner != newest]
    running = [pod.obj for pod in old if pod.node]
    if not running:
        return None
    # A new count of replicas goes to the old ReplicaSet first, unless an update is under way already.
    sets = (before.objects.get(each) for each in wanting_pods(before, then.workload) if each != newest)
    wanted = sum(number(each.body, "spec", "replicas") for each in sets if each) if newest else now.wanted
    unplaced = [pod.obj for pod in old if not pod.node]
    unplaced += [_another(running[0], n) for n in range(min(wanted, now.wanted) - len(old))]
    entries = {pod.name: _entries(before, pod) for pod in running}
    updated = [] if is_new else [pod.obj for pod in now.pods if pod.node and pod.owner == newest]
    # A return to the template of an earlier ReplicaSet keeps that one's pods.
    makers = {before.objects.get(pod.owner or ref) or first.workload for pod in old if pod.node}
    is_certain = not is_new or all(surely_differs(_template(now.workload), _template(m)) for m in makers)
    return OldPods(now.workload, running, unplaced, entries, updated, is_certain, not is_new)


def _role(case: Case, ref: Ref) -> Role | None:
    return next(iter(roles(case).get(ref, ())), None) if ref.kind == "Deployment" else None


def _template(workload: Obj) -> Json:
    return mapping(workload.body, "spec", "template")


def _last_with_old_pods(case: Case, first: Role) -> Case:
    """A what-if may have moved or ended some of them before it changed the template."""
    while case.before:
        role = _role(case, first.workload.ref)
        is_same = (
            role and not role.workload.proposal and _template(role.workload) == _template(first.workload)
        )
        if is_same and role and role.pods and not role.outgoing:
            break
        case = case.before
    return case


def _newest_revision(case: Case, role: Role) -> Ref | None:
    """The ReplicaSet that an update under way is filling. A rollback fills one that is not the youngest."""
    by_owner: dict[Ref, list[PodMetadata]] = {ref: [] for ref in wanting_pods(case, role.workload)}
    for pod in role.pods:
        by_owner.setdefault(pod.owner or role.workload.ref, []).append(pod)

    def likelihood(ref: Ref) -> tuple[bool, bool, str]:
        obj, pods = case.objects.get(ref), by_owner[ref]
        matches = obj is None or not surely_differs(_template(role.workload), _template(obj))
        times = (str(pod.obj.get("metadata", "creationTimestamp", default="")) for pod in pods)
        return matches, not pods or not all(pod.node for pod in pods), max(times, default="")

    return max(by_owner, key=likelihood) if len(by_owner) > 1 else None


def _another(pod: Obj, index: int) -> Obj:
    unbound = pod.body | {"spec": pod.body["spec"] | {"nodeName": None}, "status": {"phase": "Pending"}}
    return pod.with_body(unbound).with_metadata({"name": f"{pod.name}-{index}"})


def _entries(case: Case, pod: Obj) -> list[Obj]:
    return list(filter(None, map(case.objects.get, owners(case).groups(pod.ref))))


def surely_differs(new: Json, old: Json) -> bool:
    """Of two pod templates. False proves nothing, since values such as arguments are not kept."""
    dropped = any(dig(old, "spec", field) and not dig(new, "spec", field) for field in _NEVER_DEFAULTED)
    return dropped or sets_more(new, old)


def with_old_pods(case: Case, updates: Sequence[OldPods], only: Iterable[Ref] | None = None) -> Case:
    """The state as these updates begin: every old pod is there, marked as outgoing, and no new one waits."""
    gone: list[Obj | None] = []
    back: list[Obj] = []
    for old in updates:
        present = (pod.obj for pod in owners(case).pods(old.deployment.ref) if not pod.terminating)
        for pod in (pod for pod in present if pod not in old.updated):
            gone += [pod, *_entries(case, pod)]
        back += [_outgoing(pod, old.deployment) for pod in old.pods]
        back += [entry for entries in old.entries.values() for entry in entries]
    gone += [case.objects.get(obj.ref, obj.group) for obj in back]
    objects = case.objects.changed(filter(None, gone), back)
    return Case(replace(case.facts, objects=objects, hypothetical=True), case.systems, case, only)


def _outgoing(pod: Obj, deployment: Obj) -> Obj:
    owner = {"apiVersion": deployment.api_version, "kind": deployment.kind, "name": deployment.name}
    labels = mapping(pod.body, "metadata", "labels") | {OUTGOING: "true"}
    return pod.with_metadata({"labels": labels, "ownerReferences": [owner | {"controller": True}]})
