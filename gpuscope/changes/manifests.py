"""Read what a user is about to submit, and add it to a case."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from gpuscope.changes.old_pods import surely_differs
from gpuscope.changes.steps import apply_steps
from gpuscope.core.fixes import Step, set_fields
from gpuscope.core.objects import Json, Obj, ObjectStore
from gpuscope.core.records import replace
from gpuscope.core.refs import Ref
from gpuscope.engine.case import Case
from gpuscope.engine.workloads import workload_kinds
from gpuscope.inputs.read import Source
from gpuscope.kubernetes.workloads.fields import mapping
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.store.opening import open_objects, open_sources, open_text

Manifest = Source | Json | Iterable[Source] | Iterable[Json]
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation")


def read_manifest(manifest: Manifest) -> Case:
    """The objects as `kubectl apply` would send them."""
    read = _open(manifest)
    # Objects that share a generateName were read as revisions of one, and are not.
    names = GeneratedNames()
    earlier = filter(is_generated, read.objects.superseded)
    objects = [names.numbered(as_submitted(read, obj, "default")) for obj in (*earlier, *read.objects)]
    revisions = [obj for obj in read.objects.superseded if not is_generated(obj)]
    store = ObjectStore.from_objects(objects, revisions)
    return Case(replace(read.facts, objects=store, listed=frozenset(), testimony={}), read.systems)


def is_generated(obj: Obj) -> bool:
    return bool(obj.get("metadata", "generateName")) and not obj.get("metadata", "name")


class GeneratedNames:
    """The server gives each object with a generateName a name of its own. These are `x-`, `x-2` and so on."""

    def __init__(self) -> None:
        self._seen: Counter[Ref] = Counter()

    def numbered(self, obj: Obj) -> Obj:
        if not is_generated(obj):
            return obj
        self._seen[obj.ref] += 1
        number = self._seen[obj.ref]
        return obj if number == 1 else msgspec.structs.replace(obj, name=f"{obj.name}{number}")


def _open(manifest: Any) -> Case:
    if is_text(manifest):
        return open_text(manifest).case
    items = items_of(manifest)
    if are_sources(items):
        return open_sources(items).case
    return open_objects(items, None, complete=False).case


def is_text(manifest: Any) -> bool:
    return isinstance(manifest, str) and ("\n" in manifest or manifest.lstrip().startswith("{"))


def items_of(manifest: Any) -> list[Any]:
    """One source or dict, or several, as a list."""
    many = isinstance(manifest, Iterable) and not (_is_source(manifest) or isinstance(manifest, Mapping))
    return list(manifest) if many else [manifest]


def are_sources(items: Sequence[Any]) -> bool:
    return bool(items) and all(map(_is_source, items))


def _is_source(item: Any) -> bool:
    return isinstance(item, str | bytes | os.PathLike) or hasattr(item, "read")


def submitted_kinds(case: Case) -> set[tuple[str, str]]:
    return {("", "Pod"), *workload_kinds(case)}


def as_submitted(case: Case, obj: Obj, namespace: str) -> Obj:
    kinds = (kind for system in case.systems for kind in system.kinds if kind.namespaced)
    if (obj.group, obj.kind) not in {(kind.group, kind.kind) for kind in kinds} | submitted_kinds(case):
        return obj
    home = obj.namespace or (namespace if obj.in_kubernetes else None)
    metadata = mapping(obj.body, "metadata") | ({"namespace": home} if home else {})
    if obj.partial or (obj.group, obj.kind) not in submitted_kinds(case):
        return msgspec.structs.replace(obj, namespace=home, content=obj.body | {"metadata": metadata})
    # A workload that was saved from a cluster is submitted afresh.
    body = {key: value for key, value in obj.body.items() if key != "status"}
    body["metadata"] = {key: value for key, value in metadata.items() if key not in _SET_BY_THE_SERVER}
    return msgspec.structs.replace(obj, namespace=home, content=body, proposal=True)


def with_manifest(case: Case, manifest: Case, afresh: Collection[Obj] = ()) -> Case:
    """As `kubectl apply` would: an object of the same name is updated, and keeps its identity and status.

    A pod, or one of `afresh`, takes the place of its namesake and of all that this owns. So does
    a workload with a new template that the case shows only by its pods.
    """
    steps, added, applied = [], [], []
    for new in manifest.objects:
        old = case.objects.get(new.ref, new.group)
        if old and not (new.kind == "Pod" or new in afresh):
            steps.append(_update(old, new))
            applied.append(new)
        else:
            if old:
                steps.append(Step("delete", old.target))
            elif new.kind != "Pod" and (new in afresh or _replaces_its_pods(case, new)):
                owned = filter(None, map(case.objects.get, owners(case).owned(new.ref)))
                steps += [Step("delete", obj.target) for obj in owned]
            added.append(new)
    changed = apply_steps(case, steps)
    objects = changed.objects.changed(added=added)
    # The manifests of updated objects are kept as revisions, for diffs.
    objects = ObjectStore(objects.by_kind, [*objects.superseded, *applied])
    notes = (*case.facts.notes, *manifest.facts.notes)
    return Case(replace(changed.facts, objects=objects, notes=notes), case.systems, before=changed)


def _replaces_its_pods(case: Case, new: Obj) -> bool:
    template = {"spec": mapping(new.body, "spec", "template", "spec")}
    pods = owners(case).pods(new.ref) if new.group == "apps" else ()
    return any(surely_differs(template, pod.obj.body) for pod in pods)


def _update(old: Obj, new: Obj) -> Step:
    fields: dict[tuple[str | int, ...], object] = {
        (key,): value for key, value in new.body.items() if key not in ("metadata", "status")
    }
    fields |= {
        ("metadata", part, key): value
        for part in ("labels", "annotations")
        for key, value in mapping(new.body, "metadata", part).items()
    }
    return set_fields(old, fields)
