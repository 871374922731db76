"""Each workload's roles: how many pods it wants, which of them exist, and how many are missing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from gpuscope.core.objects import Obj, dig
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case, derived
from gpuscope.engine.workloads import PodTemplate, kind_of, templates_of, workload_kinds
from gpuscope.kubernetes.requests import pod_requests
from gpuscope.kubernetes.workloads.fields import PLACING, condition, mapping, number
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.pod_metadata import PodMetadata

_PHASE_COUNTERS = ("pending", "running", "succeeded", "failed", "terminating", "unknown")
#: The model's label on a pod of an earlier template, which a rolling update has yet to stop.
OUTGOING = "gpuscope/outgoing"


class Role(msgspec.Struct, frozen=True, eq=False):
    workload: Obj
    template: PodTemplate
    wanted: int
    #: Its pods in the input, but for those that are ending or will be replaced.
    pods: Sequence[PodMetadata]
    #: None where the input cannot tell.
    missing: int | None
    #: The input does not show the whole template.
    partial: bool
    #: How many more pods it has that are marked as `OUTGOING`.
    outgoing: int = 0


def is_finished(workload: Obj) -> bool:
    ended = condition(workload.body, "Complete", "Completed", "Succeeded", "Failed", "FailureTarget")
    is_over = workload.get("status", "applicationState", "state") in ("COMPLETED", "FAILED")
    return bool(ended or is_over or workload.get("metadata", "deletionTimestamp"))


@derived()
def roles(case: Case) -> dict[Ref, list[Role]]:
    """The roles of each workload that no other workload in the input stands above."""
    if case.before and has_same_workloads(case):
        return roles(case.before)
    expanded, forest = _expanded(case), owners(case)
    refs = {each.ref for each in expanded}
    # The workloads that such a controller has made say better what it wants now.
    refs -= {
        each.ref for each in expanded if each.on_demand and not refs.isdisjoint(forest.between(each.ref))
    }
    same = set(_expanded(case.before)) if case.before else set()
    earlier = roles(case.before) if case.before else {}
    found: dict[Ref, list[Role]] = {}
    for each in expanded:
        ref = each.ref
        if ref not in refs:
            continue
        if each in same and ref in earlier and ref not in forest.disturbed:
            found[ref] = earlier[ref]
        elif refs.isdisjoint(forest.chain(ref)[1:]):
            found.setdefault(ref, []).extend(_roles(case, each.workload, each.templates))
    return found


def has_same_workloads(case: Case) -> bool:
    """Whether a what-if left alone every workload and all below it, as one that edits a quota does."""
    kinds = workload_kinds(case).values()
    if any(kind.expand_in and case.objects.of(kind.kind, kind.group) for kind in kinds):
        return False  # its templates are in other objects
    return case.unchanged("Pod", "PodGroup", "Workload", *(kind.kind for kind in kinds))


class _Expanded:
    """A workload with its templates. A what-if that leaves it alone keeps this very object."""

    def __init__(self, workload: Obj, templates: list[PodTemplate]) -> None:
        self.workload, self.ref, self.templates = workload, workload.ref, templates
        self.on_demand = all(each.on_demand for each in templates)


@derived()
def _expanded(case: Case) -> list[_Expanded]:
    earlier = {each.workload: each for each in _expanded(case.before)} if case.before else {}
    found = []
    for kind in workload_kinds(case).values():
        for workload in case.objects.of(kind.kind, kind.group):
            if workload in earlier and not kind.expand_in:
                found.append(earlier[workload])
            elif templates := templates_of(case, workload):
                found.append(_Expanded(workload, templates))
    return found


def _roles(case: Case, workload: Obj, templates: list[PodTemplate]) -> Iterator[Role]:
    replaced = ("Succeeded", "Failed") if _counters(case, workload) else ()
    pods = [p for p in owners(case).pods(workload.ref) if not p.terminating and p.phase not in replaced]
    shares: list[list[PodMetadata]] = [[] for _ in templates]
    strays = 0
    outgoing = sum(OUTGOING in pod.labels for pod in pods)
    for pod in (pod for pod in pods if OUTGOING not in pod.labels):
        index = role_index(pod, templates)
        if index is None:
            strays += 1
        else:
            shares[index].append(pod)
    for template, own in zip(templates, shares, strict=True):
        wanted = _wanted(workload, template)
        missing = 0 if is_finished(workload) else _missing(case, workload, template, wanted, len(own))
        if outgoing:
            missing = max(0, ready_to_go_on(workload, wanted, outgoing) - len(own))
        partial = (
            workload.partial or bool(template.lacks) or not mapping(template.pod, "spec").get("containers")
        )
        # A pod whose role does not show may be one of those that seem to be missing.
        doubtful = missing and missing <= strays and not case.facts.hypothetical
        yield Role(workload, template, wanted, own, None if doubtful else missing, partial, outgoing)


def role_index(pod: PodMetadata, templates: Sequence[PodTemplate]) -> int | None:
    """Which template a pod was made from: by its labels, or else by its name."""
    if len(templates) == 1 and not templates[0].selector:
        return 0
    for index, template in enumerate(templates):
        if template.selector and all(
            pod.labels.get(key) == value for key, value in template.selector.items()
        ):
            return index
    # The job's own name may hold a role's too, so the match that ends last wins.
    name, words = f"{pod.obj.name}-", [f"-{template.role.lower()}-" for template in templates]
    ends = [(name.rfind(word) + len(word), len(word), at) for at, word in enumerate(words) if word in name]
    if ends:
        return max(ends)[-1]
    shows_labels = len(pod.labels) > 1  # the index of pods adds one, for the namespace
    return next((at for at, each in enumerate(templates) if shows_labels and not each.selector), None)


def _wanted(workload: Obj, template: PodTemplate) -> int:
    if template.stage != "first":
        return 0
    if template.replicas is not None:
        return template.replicas
    return number(workload.body, "status", "desiredNumberScheduled", default=int(workload.proposal))


def _missing(case: Case, workload: Obj, template: PodTemplate, wanted: int, seen: int) -> int | None:
    if (earlier := _earlier(case, workload, template)) is not None:
        if earlier.outgoing:
            return max(0, wanted - seen)
        # Status counters are stale after a what-if: carry the shortfall over, by what has changed.
        carried = (earlier.missing or 0) + wanted - earlier.wanted + len(earlier.pods) - seen
        if workload.kind == "Deployment":  # its pods may have included a surge
            surge = 1 if seen and keeps_old_pods(workload, wanted) else 0
            carried = min(carried, wanted + surge - seen)
        return max(carried, int(_must_surge(workload, wanted, earlier.template, template)))
    covered = case.facts.covers("Pod", workload.namespace)
    if workload.proposal:
        return max(0, wanted - seen) if covered or not seen or case.facts.hypothetical else None
    if template.on_demand and not (template.suspended and not owners(case).pods(workload.ref)):
        return 0
    counted = None if case.facts.hypothetical else status_count(case, workload, "created")
    rollout = _rollout_shortfall(case, workload)
    if counted is None and not (covered or template.suspended or case.facts.hypothetical):
        return rollout or (0 if seen >= wanted else None)
    return max(wanted - max(seen, counted or 0), rollout, 0)


def keeps_old_pods(workload: Obj, wanted: int) -> bool:
    """Whether a changed Deployment has to start a new pod before it may stop an old one."""
    return workload.kind == "Deployment" and wanted > 0 and most_unavailable(workload, wanted) == 0


def most_unavailable(deployment: Obj, wanted: int) -> int:
    """How many of its replicas an update may do without."""
    if deployment.get("spec", "strategy", "type") == "Recreate":
        return wanted

    def pods(field: str) -> float:
        given = str(deployment.get("spec", "strategy", "rollingUpdate", field, default="25%"))
        return number(given.removesuffix("%")) * wanted / 100 if given.endswith("%") else number(given)

    # With no surge either, the controller allows one, or the update could not begin.
    return min(math.floor(pods("maxUnavailable")) or int(not pods("maxSurge")), wanted)


def ready_to_go_on(deployment: Obj, wanted: int, old: int) -> int:
    """How many new pods must run before an update may stop one of so many old ones."""
    return min(max(wanted - most_unavailable(deployment, wanted) - old + 1, 1), wanted)


def _must_surge(workload: Obj, wanted: int, old: PodTemplate, new: PodTemplate) -> bool:
    moved = any(dig(old.pod, "spec", field) != dig(new.pod, "spec", field) for field in PLACING)
    return keeps_old_pods(workload, wanted) and (moved or pod_requests(old.pod) != pod_requests(new.pod))


def _earlier(case: Case, workload: Obj, template: PodTemplate) -> Role | None:
    before = roles(case.before).get(workload.ref, ()) if case.before else ()
    return next((role for role in before if role.template.role == template.role), None)


def _counters(case: Case, workload: Obj) -> tuple[str, str] | None:
    kind = kind_of(case, workload)
    return kind.counters if kind else None


def status_count(case: Case, workload: Obj, which: Literal["created", "ready"]) -> int | None:
    """How many such pods its status counts, or None if it does not say. A status leaves out a zero."""
    if workload.get("status", "state", "phase") == "Pending" and not workload.partial:
        # A batch job that waits for its queue counts its pods by phase, over all its roles.
        return None if any(workload.get("status", phase) for phase in _PHASE_COUNTERS) else 0
    fields = _counters(case, workload)
    if fields is None or workload.proposal:
        return None
    created, ready = fields
    field = created if which == "created" else ready
    if workload.get("status", field) is None and (workload.partial or "status" not in workload.body):
        return None
    return number(workload.body, "status", field)


def _rollout_shortfall(case: Case, workload: Obj) -> int:
    """In a rollout the old pods make up the number, while the new ReplicaSet may lack its own."""
    if workload.kind != "Deployment":
        return 0
    total = 0
    for ref in owners(case).between(workload.ref):
        child = case.objects.get(ref)
        if child and (counted := status_count(case, child, "created")) is not None:
            total += max(
                0, number(child.body, "spec", "replicas") - max(counted, len(owners(case).pods(ref)))
            )
    # A table of Deployments does not count their pods, but it shows when none is up to date.
    none_new = workload.get("status", "updatedReplicas") == 0 and not workload.get("spec", "paused")
    return total or (min(1, number(workload.body, "spec", "replicas")) if none_new else 0)
