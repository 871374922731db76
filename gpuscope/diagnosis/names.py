"""From what a user calls something to the object, or the waiting pods, that they mean."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from gpuscope.core.errors import InputError, Note
from gpuscope.core.objects import Obj
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.core.wording import listed
from gpuscope.diagnosis.jobs import is_named
from gpuscope.engine.case import Case, derived
from gpuscope.engine.system import allow_list_of
from gpuscope.inputs.objects import as_dict, to_object
from gpuscope.kubernetes.podsets import PodSet
from gpuscope.kubernetes.waiting import pod_set_of, waiting
from gpuscope.kubernetes.workloads.owners import owners


def suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name.rpartition("/")[2], sorted(set(known)), n=3, cutoff=0.6)
    return f" Did you mean {listed(close, word='or')}?" if close else ""


def objects_named(case: Case, name: str, kind: str | None = None) -> list[Obj]:
    kinds = [each for each in ([kind] if kind else case.objects.by_kind) if each != "Event"]
    named = (obj for each in kinds for bare in _spellings(name) for obj in case.objects.named(each, bare))
    return [obj for obj in named if is_named(obj.ref, name)]


def _spellings(name: str) -> Iterable[str]:
    """The last part, and the whole: a name that is not Kubernetes' may hold a slash itself."""
    return dict.fromkeys((name.rpartition("/")[2], name))


def object_named(case: Case, name: str, kind: str | None = None) -> Obj:
    """The one object of that name. A workload wins over what it owns under the same name."""
    found = objects_named(case, name, kind)
    refs = {obj.ref for obj in found}
    found = [obj for obj in found if refs.isdisjoint(owners(case).chain(obj.ref)[1:])]
    if not found:
        known = (obj.name for obj in (case.objects.of(kind) if kind else case.objects) if obj.kind != "Event")
        raise InputError(f"The input has no {kind or 'object'} named {name}.{suggestion(name, known)}")
    if len(found) > 1:
        choices = listed(sorted(f"{obj.kind}/{obj.ref.path}" for obj in found), word="or")
        raise InputError(f"{name} could mean {choices}. Name one of these.")
    return found[0]


@derived()
def _waiting_by_name(case: Case) -> dict[str, list[tuple[Ref, PodSet]]]:
    index: dict[str, list[tuple[Ref, PodSet]]] = {}
    for pods in waiting(case):
        for ref in (pods.ref, *pods.related):
            index.setdefault(ref.name, []).append((ref, pods))
    return index


def waiting_named(case: Case, name: str) -> list[PodSet]:
    """The waiting pods of one job, those that ask for the most GPUs first."""
    entries = (entry for bare in _spellings(name) for entry in _waiting_by_name(case).get(bare, ()))
    found = dict.fromkeys(pods for ref, pods in entries if is_named(ref, name))
    subjects = {pods.subject for pods in found}
    if len(subjects) > 1:
        choices = listed(sorted(f"{ref.kind}/{ref.path}" for ref in subjects), word="or")
        raise InputError(f"{name} could mean {choices}. Name one of these.")
    return sorted(found, key=lambda pods: -pods.focus().gpus)


def pod_meant(case: Case, pod: Any) -> PodSet:
    """A pod by name or as a dict. For a workload's name, its pod that waits, or else one that runs."""
    if not isinstance(pod, str):
        return _pod_from_dict(case, as_dict(pod))
    if stuck := waiting_named(case, pod):
        own = (member for pods in stuck for member in pods.members if member.name == pod.rpartition("/")[2])
        member = next(own, None)
        return pod_set_of(case, member) if member else stuck[0]
    obj = object_named(case, pod)
    running = [obj] if obj.kind == "Pod" else [head.obj for head in owners(case).pods(obj.ref)]
    if not running:
        raise InputError(f"{obj.ref} has no pod in the input, and wants none.")
    return max((pod_set_of(case, each) for each in running[:100]), key=lambda pods: pods.focus().gpus)


def _pod_from_dict(case: Case, body: Any) -> PodSet:
    is_pod = isinstance(body, dict) and body.get("kind", "Pod") == "Pod"
    if not is_pod or not isinstance(body.get("spec"), dict):
        raise InputError(
            "Give a pod's name, or a Pod as a dict with a spec. For a workload, use gs.check(...)."
        )
    notes: list[Note] = []
    obj = to_object(
        {"apiVersion": "v1", "kind": "Pod", **body}, allow_list_of(case.systems), "<pod>", notes=notes
    )
    if obj is None:
        raise InputError("The pod cannot be read.", notes)
    case.notes.update(dict.fromkeys(notes))
    return pod_set_of(case, obj)


def main_resource(pods: PodSet) -> str:
    return next(
        (
            resource
            for resource, units in {**pods.requests, **pods.claimed}.items()
            if units and is_gpu(resource)
        ),
        "nvidia.com/gpu",
    )
