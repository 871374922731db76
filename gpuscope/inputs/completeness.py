"""Which kinds a list proves complete. Too bold, and full nodes look idle; too shy, and nothing fits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gpuscope.core.facts import Listed
from gpuscope.core.objects import Obj, api_group
from gpuscope.inputs.commands import Kubectl, parse_kubectl
from gpuscope.inputs.documents import ObjectsDocument
from gpuscope.inputs.kinds import ApiKind

# Most ConfigMaps are dropped, so one that is absent may well exist.
_NEVER_COMPLETE = ("ConfigMap", "Secret")
_IN_ALL = (("", "Pod"), ("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"),
           ("apps", "DaemonSet"), ("batch", "Job"), ("batch", "CronJob"))  # fmt: skip
# Every cluster has at least this many namespaces, and two of them hold no pods.
_BUILT_IN_NAMESPACES = 4


def listed_by(document: ObjectsDocument, kinds: Sequence[ApiKind]) -> set[Listed]:
    if document.listed is not None:
        return set(document.listed)
    if document.list_kind is None:
        return set()
    command = parse_kubectl(document.command)
    if command and command.verb == "get":
        claims = _by_command(command, document.objects, kinds) if command.lists_all else set()
    else:
        claims = _by_content(document.objects)
    return {claim for claim in claims if claim.kind not in _NEVER_COMPLETE}


def _present(objects: Sequence[Obj]) -> set[Listed]:
    distinct = {(obj.api_version, obj.kind, obj.namespace) for obj in objects}
    return {Listed(api_group(version), kind, namespace) for version, kind, namespace in distinct}


def _everywhere(claims: set[Listed]) -> set[Listed]:
    return {claim._replace(namespace=None) for claim in claims}


def _by_content(objects: Sequence[Obj]) -> set[Listed]:
    if all(obj.proposal for obj in objects):  # manifests, wrapped in a List to be applied
        return set()
    present = _present(objects)
    kinds = {claim.kind for claim in present}
    if "Node" not in kinds and _only_waiting_pods(objects):
        present = {claim for claim in present if claim.kind != "Pod"}
    namespaces = {claim.namespace for claim in present} - {None}
    return _everywhere(present) if len(namespaces) > 1 or {"Node", "Pod"} <= kinds else present


def _only_waiting_pods(objects: Sequence[Obj]) -> bool:
    """Pending pods from several namespaces, and no others, were picked by a field selector."""
    namespaces = set()
    for obj in objects:
        if obj.kind == "Pod":
            if obj.get("status", "phase", default="Pending") != "Pending":
                return False
            namespaces.add(obj.namespace)
    return len(namespaces) > 1


def _by_command(command: Kubectl, objects: Sequence[Obj], kinds: Sequence[ApiKind]) -> set[Listed]:
    present = _present(objects)
    asked = [kind for resource in command.resources for kind in kinds_named(resource, kinds)]
    asked = [kind for kind in asked if not _was_refused(kind, command, present, objects)]
    namespaces = {claim.namespace for claim in present} - {None}
    if command.all_namespaces or len(namespaces) > 1:
        return _everywhere(present) | {Listed(kind.group, kind.kind) for kind in asked}
    namespace = next(iter(namespaces), command.namespace)
    return present | {
        Listed(kind.group, kind.kind, namespace if kind.namespaced else None)
        for kind in asked
        if namespace or not kind.namespaced
    }


def _was_refused(kind: ApiKind, command: Kubectl, present: set[Listed], objects: Sequence[Obj]) -> bool:
    """kubectl prints the other kinds if one is forbidden. Those may show that it is not empty."""
    if any(claim.kind == kind.kind for claim in present):
        return False
    if kind.kind == "Node":
        return any(obj.kind == "Pod" and obj.get("spec", "nodeName") for obj in objects)
    if kind.kind == "Pod" and command.all_namespaces:
        return any(obj.kind == "Event" and obj.get("involvedObject", "kind") == "Pod" for obj in objects)
    return False


def kinds_named(resource: str, kinds: Sequence[ApiKind]) -> list[ApiKind]:
    """What kubectl takes `po`, `all` or `queues.scheduling.volcano.sh` for. None, if that is ambiguous."""
    if resource == "all":
        return [kind for kind in kinds if (kind.group, kind.kind) in _IN_ALL]
    name, _, group = resource.lower().partition(".")
    found = {
        (kind.group, kind.kind): kind
        for kind in kinds
        if name in (kind.plural, kind.kind.lower(), *kind.short_names)
        and (group in (kind.group, f"{kind.version}.{kind.group}") if group else not kind.needs_group)
    }
    built_in = [kind for kind in found.values() if "." not in kind.group]
    return built_in[:1] or (list(found.values()) if len(found) == 1 else [])


def is_dump_of_all_namespaces(lists: Sequence[ObjectsDocument]) -> bool:
    """Whether these are the lists of `kubectl cluster-info dump -A`, with none of them lost.

    Without -A it takes two namespaces. An empty list does not name its own, but can be counted.
    """
    counts = Counter(document.list_kind for document in lists)
    empty = sum(document.list_kind == "PodList" and not document.objects for document in lists)
    # A support bundle lists the namespaces, and then the pods of each.
    namespaces = [len(document.objects) for document in lists if document.list_kind == "NamespaceList"]
    if counts["NodeList"] == 1 and namespaces == [counts["PodList"]]:
        return counts["PodList"] >= _BUILT_IN_NAMESPACES
    return (
        counts["NodeList"] == 1
        and counts["PodList"] >= _BUILT_IN_NAMESPACES
        and counts["PodList"] == counts["EventList"] == counts["DeploymentList"]
        and empty >= 2
    )


def listed_by_dump(lists: Sequence[ObjectsDocument], kinds: Sequence[ApiKind]) -> set[Listed]:
    counts = Counter(document.list_kind for document in lists)
    whole = {str(name).removesuffix("List") for name, count in counts.items() if count >= counts["PodList"]}
    return {
        Listed(kind.group, kind.kind)
        for kind in kinds
        if kind.kind in {*whole, "Node"} and kind.group in ("", "apps")
    }
