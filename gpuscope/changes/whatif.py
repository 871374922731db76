"""Changes that a user can try on the model, each as steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from gpuscope.changes.resource_names import check_demanded, check_requested
from gpuscope.changes.steps import apply_steps, unbound
from gpuscope.core.errors import InputError, Note
from gpuscope.core.findings import Finding
from gpuscope.core.fixes import Step, set_fields
from gpuscope.core.objects import Obj
from gpuscope.core.quantities import to_natural
from gpuscope.core.records import replace
from gpuscope.core.resources import is_extended
from gpuscope.core.tables import QUOTAS
from gpuscope.core.wording import listed
from gpuscope.diagnosis.names import object_named, objects_named, waiting_named
from gpuscope.engine.case import Case
from gpuscope.engine.own_cluster import OwnCluster, owner_of_node, owner_of_work
from gpuscope.engine.quotas import QuotaChange
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.dra.edits import set_device_count
from gpuscope.kubernetes.fit import fit
from gpuscope.kubernetes.nodegate.cluster_fixes import node_copies, uncordoned
from gpuscope.kubernetes.nodegate.edits import drop_constraint, set_request
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import pods_in_focus, waiting
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import Role, roles

_MOST_NEW_NODES = 10_000


def quota_step(case: Case, change: QuotaChange) -> Step | None:
    for policy in (system.quotas for system in case.systems if system.quotas):
        if policy.tree(case).named(change.queue, change.namespace) and (made := policy.edit(case, [change])):
            return made[0]
    return None


def change_quotas(case: Case, changes: Iterable[QuotaChange]) -> Case:
    for change in changes:
        step = quota_step(case, change)
        if step is None:
            raise InputError(_why_not_set(case, change))
        case = apply_steps(case, [step])
    return case


def _why_not_set(case: Case, change: QuotaChange) -> str:
    table = case.table(QUOTAS)
    own = table[table["queue"] == change.queue]
    own = own[own["namespace"] == change.namespace] if change.namespace else own
    if own.empty:
        name, known = "/".join(filter(None, (change.namespace, change.queue))), _quota_names(table)
        return f"The input has no queue or quota {name}." + (f" It has {listed(known, 8)}." if known else "")
    if len(choices := _quota_names(own)) > 1:
        return f"{change.queue} could mean {listed(choices, word='or')}. Name one of these."
    what = " in ".join(filter(None, (change.resource, change.flavor)))
    return f"{change.queue} has no {change.column}{what and f' of {what}'} in the input that can be set."


def _quota_names(quotas: pd.DataFrame) -> list[str]:
    pairs = quotas[["namespace", "queue"]].drop_duplicates().fillna("").itertuples(index=False)
    return sorted(f"{namespace}/{queue}".lstrip("/") for namespace, queue in pairs if queue)


def droppable_checks(case: Case, pods: PodSet) -> list[str]:
    """The filters that refuse some node, and that the pods' own spec decides."""
    refusing = fit(case, pods.pod, partial=pods.partial).rejections
    return [check for check in refusing if drop_constraint(case, pods, check)]


def pods_after(changed: Case, pods: PodSet) -> PodSet:
    """The same waiting pods after a what-if, which may have made them anew from their template."""
    same = (
        new
        for new in waiting(changed)
        if (new.editable.ref, new.spec_path) == (pods.editable.ref, pods.spec_path)
    )
    return next(same, pods)


def change_pods(case: Case, pods: PodSet, requests: Mapping[str, float], dropped: Sequence[str] = ()) -> Case:
    """Give waiting pods new requests, in natural units, and free them from filters."""
    if pods.spec_path is None:
        raise InputError(f"The input does not have the template of {pods.subject}, so it cannot be changed.")
    _check_whole(requests)
    for check in dropped:
        case = apply_steps(case, _for_each_member(pods, drop_constraint(case, pods, check)))
        pods = pods_after(case, pods)
    claims = {name: set_device_count(case, pods, name, math.ceil(n)) for name, n in requests.items()}
    plain = {name: amount for name, amount in requests.items() if not claims[name]}
    return apply_steps(
        case, [*_for_each_member(pods, set_request(pods, plain)), *filter(None, claims.values())]
    )


def _for_each_member(pods: PodSet, step: Step | None) -> list[Step]:
    """Without their template in the input, replicas are changed one by one."""
    if step is None:
        return []
    if pods.editable.kind != "Pod" or not pods.members:
        return [step]
    return [Step("patch", member.target, step.patch) for member in pods.members]


class Adjustable(NamedTuple):
    """What can be changed of the work that a finding is about, without changing its shape."""

    #: What each member asks for, in natural units.
    asked: Mapping[str, float]
    #: Its pods that wait, or all its members outside Kubernetes. None if their number is fixed.
    members: int | None
    #: Of these, those that have a place.
    placed: int = 0
    noun: str = "pod"


def adjustable(case: Case, finding: Finding) -> Adjustable | None:
    """None if the input does not have the waiting request itself."""
    if pods := pods_in_focus(case, finding):
        if pods.spec_path is None or pods.partial:
            return None
        asked = {name: to_natural(name, units) for name, units in pods.requests.items()} | dict(pods.claimed)
        scales = any(role.template.replicas_path for role in roles(case).get(pods.editable.ref, ()))
        return Adjustable(asked, pods.count if scales else None)
    work = case.objects.get(finding.focus.pod or finding.subject)
    if work is None or owner_of_work(case, work.name) is None:
        return None
    if bundles := work.get("spec", "bundles"):
        if len(bundles) > 1:
            return Adjustable(finding.focus.asked, None, noun="bundle")
        return Adjustable(bundles[0]["resources"], bundles[0].get("count", 1), noun="bundle")
    placed = work.get("status", "placed", default=0)
    return Adjustable(finding.focus.asked, work.get("spec", "count"), placed, "request")


def change_demand(case: Case, finding: Finding, requests: Mapping[str, float], count: int | None) -> Case:
    """Give the work that a finding is about a new request, and a new `Adjustable.members`."""
    pods = pods_in_focus(case, finding)
    if pods is None:
        name = (finding.focus.pod or finding.subject).name
        owner = owner_of_work(case, name)
        if owner is None:
            raise InputError("The input does not have the waiting request itself, so it cannot be changed.")
        return apply_steps(case, owner.set_demand(name, requests, count))
    case = change_pods(case, pods, requests)
    if count is None:
        return case
    role = _scalable_role(case, pods.editable, pods.role)
    return _scaled(case, role, role.wanted - pods.count + count)


def _check_whole(requests: Mapping[str, float]) -> None:
    for resource, amount in requests.items():
        if is_extended(resource) and amount % 1:
            raise InputError(f"Kubernetes takes only whole numbers of {resource}, not {amount:g}.")


def change_requests(case: Case, name: str, requests: Mapping[str, float]) -> Case:
    if owner := owner_of_work(case, name):
        check_demanded(owner, requests)
        return apply_steps(case, owner.set_demand(name, requests, None))
    running = None if waiting_named(case, name) else object_named(case, name)
    check_requested(case, requests)
    _check_whole(requests)
    restarted = _restarted(case, running) if running else case
    found = waiting_named(restarted, name)
    if not found:
        raise InputError(f"{name} has no pods whose request could change.")
    # Of a head and its workers, the user means the role that asks for the resource already.
    asking = [pods for pods in found if requests.keys() <= {*pods.requests, *pods.claimed}]
    pods = (asking or found)[0]
    # A Deployment's pods run on until its update stops them. A change to a claim starts no update.
    rolls = pods.editable.kind == "Deployment" and requests.keys().isdisjoint(pods.claimed)
    return change_pods(case if rolls else restarted, pods, requests)


def change_replicas(case: Case, name: str, replicas: int) -> Case:
    if owner := owner_of_work(case, name):
        return apply_steps(case, owner.set_demand(name, {}, replicas))
    stuck = waiting_named(case, name)
    workload = stuck[0].editable if stuck else object_named(case, name)
    return _scaled(case, _scalable_role(case, workload, stuck[0].role if stuck else None), replicas)


def _scalable_role(case: Case, workload: Obj, name: str | None) -> Role:
    scalable = [role for role in roles(case).get(workload.ref, ()) if role.template.replicas_path]
    if not scalable:
        raise InputError(f"{workload.ref} has no replica count in the input that could change.")
    return max(scalable, key=lambda role: (role.template.role == name, role.wanted))


def _scaled(case: Case, role: Role, replicas: int) -> Case:
    workload, path = role.workload, role.template.replicas_path or ()
    values = {path: replicas}
    # Bounds beside the count follow it where they would otherwise undo the change, or make the spec invalid.
    for field, bound in (("minReplicas", min), ("maxReplicas", max), ("minAvailable", min)):
        if isinstance(old := workload.get(*path[:-1], field), int):
            whole_gang = field == "minAvailable" and old == role.wanted
            values[*path[:-1], field] = replicas if whole_gang else bound(old, replicas)
    total = sum(other.wanted for other in roles(case)[workload.ref])
    if isinstance(gang := workload.get("spec", "minAvailable"), int):
        new_total = total - role.wanted + replicas
        values["spec", "minAvailable"] = new_total if gang == total else min(gang, new_total)
    surplus = [pod.obj for pod in role.pods if pod.node][replicas:]
    return apply_steps(case, [set_fields(workload, values), *(Step("delete", pod.target) for pod in surplus)])


def _restarted(case: Case, obj: Obj) -> Case:
    running = [obj] if obj.kind == "Pod" else [pod.obj for pod in owners(case).pods(obj.ref) if pod.node]
    return apply_steps(case, [unbound(pod) for pod in running if pod.get("status", "phase") != "Succeeded"])


def add_nodes(case: Case, like: str, how_many: int) -> Case:
    if not 0 <= how_many <= _MOST_NEW_NODES:
        raise InputError(f"The number of nodes to add must be from 0 to {_MOST_NEW_NODES}, not {how_many}.")
    if owner := _owner_outside_kubernetes(case, like):
        return apply_steps(case, owner.add_nodes(like, how_many))
    state, model = cluster(case), object_named(case, like, "Node")
    position = state.nodes.position[model.name]
    return apply_steps(case, node_copies(state, position, how_many, with_devices=True))


def _owner_outside_kubernetes(case: Case, node: str) -> OwnCluster | None:
    """A Kubernetes node of the same name comes first."""
    return None if objects_named(case, node, "Node") else owner_of_node(case, node)


def set_cordon(case: Case, name: str, cordoned: bool) -> Case:
    if _owner_outside_kubernetes(case, name):
        raise InputError(f"{name} is no Kubernetes node, so it has no cordon. It can be drained or removed.")
    node = object_named(case, name, "Node")
    step = set_fields(node, {("spec", "unschedulable"): True}) if cordoned else uncordoned(node)
    return apply_steps(case, [step])


def drain(case: Case, name: str) -> Case:
    """Cordon the node. Its pods wait for another, but for a DaemonSet's and static ones, which stay."""
    if own := _owner_outside_kubernetes(case, name):
        return apply_steps(case, own.remove_node(name))
    case = set_cordon(case, name, True)
    if doubt := _pods_left_out(case):
        case = Case(replace(case.facts, notes=(*case.facts.notes, Note(doubt))), case.systems, case)
    state = cluster(case)
    here = state.pods_on(state.nodes.position[object_named(case, name, "Node").name]).tolist()
    owned = ((state.pods.objects[pod], state.pods.owner_of(pod)) for pod in here)
    return apply_steps(
        case, [unbound(pod) for pod, owner in owned if not owner or owner.kind not in ("DaemonSet", "Node")]
    )


def _pods_left_out(case: Case) -> str | None:
    if not case.facts.covers("Pod"):
        return "The input does not list every namespace's pods, so the drain may take off more than these."
    namespaces = {pod.namespace for pod in case.objects.of("Pod")}
    if len(namespaces) == 1 and not case.facts.whole_cluster:
        return f"The input has pods of namespace {namespaces.pop()} only. A drain takes off others' pods too."
    return None


def remove(case: Case, name: str) -> Case:
    """Delete an object with all that it owns. A node's pods are drained first."""
    if own := _owner_outside_kubernetes(case, name):
        return apply_steps(case, own.remove_node(name))
    top = next((ref for pods in waiting_named(case, name) if (ref := pods.subject).name == name), None)
    if top and case.objects.get(top) is None:
        owned = filter(None, map(case.objects.get, owners(case).owned(top)))
        return apply_steps(case, [Step("delete", obj.target) for obj in owned])
    obj = object_named(case, name)
    if obj.kind == "Node":
        return _without_drained_node(drain(case, name), obj)
    return apply_steps(case, [Step("delete", obj.target)])


def _without_drained_node(case: Case, node: Obj) -> Case:
    """The pods that a drain leaves go with it, and their DaemonSets want one fewer."""
    state, wanted = cluster(case), ("status", "desiredNumberScheduled")
    here = state.pods_on(state.nodes.position[node.name]).tolist()
    steps = [Step("delete", obj.target) for obj in (node, *(state.pods.objects[pod] for pod in here))]
    daemon_sets = filter(None, map(case.objects.get, filter(None, map(state.pods.owner_of, here))))
    fewer = (set_fields(obj, {wanted: obj.get(*wanted) - 1}) for obj in daemon_sets if obj.get(*wanted))
    return apply_steps(case, [*steps, *fewer])
