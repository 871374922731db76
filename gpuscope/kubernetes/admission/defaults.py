"""What the API server adds to a pod as it is created."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from gpuscope.core.memo import memoized
from gpuscope.core.objects import Json, Obj, dig
from gpuscope.core.quantities import format_units
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_extended
from gpuscope.engine.case import Case, derived, original
from gpuscope.kubernetes.cluster import nodes
from gpuscope.kubernetes.requests import container_requests, pod_requests
from gpuscope.kubernetes.versions import behaviour
from gpuscope.kubernetes.workloads.fields import containers, mapping, records
from gpuscope.kubernetes.workloads.owners import owners

SYSTEM_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
#: These services run the ExtendedResourceToleration plugin, which is otherwise off.
_MANAGED_LABELS = ("cloud.google.com/gke-", "eks.amazonaws.com/", "kubernetes.azure.com/")


@derived()
def implied_namespace(case: Case) -> str:
    """Where a manifest that names none goes: `default`, unless it was pasted with one namespace's policy."""
    named = {obj.namespace for kind in ("ResourceQuota", "LimitRange") for obj in case.objects.of(kind)}
    if len(named) != 1 or case.facts.covers("Node") or (only := named.pop()) in (None, "default"):
        return "default"
    case.note(f"Objects that name no namespace are taken to be in {only}, whose policy the input shows.")
    return str(only)


def in_namespace(case: Case, kind: str, namespace: str | None) -> Sequence[Obj]:
    """The objects of a kind that govern a namespace."""
    if not case.objects.of(kind):
        return ()
    governing = _by_namespace(case, kind)
    return governing.get(namespace or implied_namespace(case), governing[None])


@memoized
def _by_namespace(case: Case, kind: str) -> dict[str | None, list[Obj]]:
    """An object that names no namespace is in each."""
    if case.before and case.unchanged(kind):
        return _by_namespace(case.before, kind)
    objects = case.objects.of(kind)
    found: dict[str | None, list[Obj]] = {None: [], **{obj.namespace: [] for obj in objects}}
    for obj in objects:
        for own in found.values() if obj.namespace is None else [found[obj.namespace]]:
            own.append(obj)
    return found


def with_defaults(case: Case, pod: Json) -> Json:
    """A copy of a pod that is yet to be created, as the API server would store it."""
    pod = msgspec.json.decode(msgspec.json.encode(pod, enc_hook=str), type=Json)  # YAML anchors share maps
    spec = pod["spec"] = mapping(pod, "spec")
    pod["metadata"] = mapping(pod, "metadata")
    for field in ("containers", "initContainers", "tolerations", "volumes"):
        if field in spec:
            spec[field] = records(spec, field)
    ranges = in_namespace(case, "LimitRange", pod["metadata"].get("namespace"))
    if spec.get("resources") and drops_pod_resources(case):
        del spec["resources"]
    _default_pod_requests(pod)
    for _, container in containers(pod):
        _default_resources(container, ranges)
        if spec.get("hostNetwork") is True:
            for port in records(container, "ports"):
                port["hostPort"] = port.get("hostPort") or port.get("containerPort")
    add_priority(case, spec)
    _add_runtime_class(case, spec)
    spec["tolerations"] = [*spec.get("tolerations", ()), *_tolerations(case, pod)]
    return pod


@derived()
def drops_pod_resources(case: Case) -> bool:
    """A pod that was stored with them shows that the cluster has the feature gate on."""
    version = case.facts.versions.get("kubernetes")
    if behaviour(version).keeps_pod_resources:
        return False
    if any(not pod.proposal and pod.passing().get("spec", "resources") for pod in case.objects.of("Pod")):
        return False
    case.note(f"Pod-level resources of new pods are not counted: Kubernetes {version} drops them.")
    return True


def range_defaults(limit_range: Obj) -> tuple[Json, Json]:
    """The limits and requests that it gives a container. `max` and `min` stand in for absent ones."""
    limits: Json = {}
    requests: Json = {}
    for item in records(limit_range.body, "spec", "limits"):
        if item.get("type") == "Container":
            default = mapping(item, "max") | mapping(item, "default")
            limits |= default
            requests |= mapping(item, "min") | default | mapping(item, "defaultRequest")
    return limits, requests


def _default_resources(container: Json, ranges: Sequence[Obj]) -> None:
    limits = mapping(container, "resources", "limits")
    requests = limits | mapping(container, "resources", "requests")
    for default_limits, default_requests in map(range_defaults, ranges):
        limits, requests = default_limits | limits, default_requests | requests
    container["resources"] = mapping(container, "resources") | {"limits": limits, "requests": requests}


def _default_pod_requests(pod: Json) -> None:
    """With pod-level limits, the pod requests what its containers do before any LimitRange adds to them."""
    spec = pod["spec"]
    if limits := mapping(spec, "resources", "limits"):
        together = pod_requests({"spec": spec | {"resources": {}, "overhead": {}}})
        asked = {r: format_units(r, together[r]) for r in ("cpu", "memory") if r in together}
        spec["resources"]["requests"] = limits | asked | mapping(spec, "resources", "requests")


def add_priority(case: Case, spec: Json) -> None:
    name = str(spec.get("priorityClassName") or "")
    classes = case.objects.of("PriorityClass")
    if name:
        found = next((each for each in classes if each.name == name), None)
    else:
        found = next((each for each in classes if each.get("globalDefault")), None)
    if found:
        spec["priorityClassName"] = found.name
        spec.setdefault("priority", found.get("value", default=0))
        spec.setdefault("preemptionPolicy", found.get("preemptionPolicy", default="PreemptLowerPriority"))
    elif name in SYSTEM_PRIORITIES:
        spec.setdefault("priority", SYSTEM_PRIORITIES[name])


def _runtime_class(case: Case, spec: Json) -> Obj | None:
    return case.objects.get(Ref("RuntimeClass", None, str(spec.get("runtimeClassName"))))


def runtime_selector(case: Case, spec: Json) -> Json:
    """What the pod's RuntimeClass adds to its node selector."""
    found = _runtime_class(case, spec)
    return mapping(found.body, "scheduling", "nodeSelector") if found else {}


def _add_runtime_class(case: Case, spec: Json) -> None:
    found = _runtime_class(case, spec)
    if found is None:
        return
    if overhead := mapping(found.body, "overhead", "podFixed"):
        spec.setdefault("overhead", overhead)
    if selector := runtime_selector(case, spec):
        spec["nodeSelector"] = selector | mapping(spec, "nodeSelector")
    spec["tolerations"] = [*spec.get("tolerations", ()), *records(found.body, "scheduling", "tolerations")]


def _tolerations(case: Case, pod: Json) -> Iterator[Json]:
    own = records(pod, "spec", "tolerations")
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        for_key = (each for each in own if each.get("key") in (key, "", None))
        if not any(each.get("effect") in ("NoExecute", "", None) for each in for_key):
            yield {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    if _is_managed(case) or _is_seen_to_add_tolerations(original(case)):
        yield from _for_extended_resources(pod)


def _for_extended_resources(pod: Json) -> list[Json]:
    asked = {name for _, container in containers(pod) for name in container_requests(container)}
    return [
        {"key": name, "operator": "Exists", "effect": "NoSchedule"}
        for name in sorted(filter(is_extended, asked))
    ]


@derived()
def _is_seen_to_add_tolerations(case: Case) -> bool:
    """Whether some pod has the plugin's tolerations though its template has not, and none lacks them."""
    if not any(is_extended(taint.key) for record in nodes(case).records for taint in record.taints or ()):
        return False  # they would make no difference
    is_seen = False
    for template, pod in _pods_with_their_templates(case):
        added = _for_extended_resources(pod.body)
        if any(each not in records(pod.body, "spec", "tolerations") for each in added):
            return False
        # A RuntimeClass, or a queue that admits the pod by itself, adds tolerations too.
        explained = [*records(template, "spec", "tolerations"), *_runtime_tolerations(case, pod)]
        if any(each not in explained for each in added) and not owners(case).groups(pod.ref):
            is_seen = True
    return is_seen


def _runtime_tolerations(case: Case, pod: Obj) -> list[Json]:
    """An unlisted class may have given it any of its tolerations."""
    if not pod.get("spec", "runtimeClassName"):
        return []
    found = _runtime_class(case, mapping(pod.body, "spec"))
    return (
        records(found.body, "scheduling", "tolerations")
        if found
        else records(pod.body, "spec", "tolerations")
    )


def _pods_with_their_templates(case: Case) -> Iterator[tuple[Json, Obj]]:
    """One pod of each controller that is not in the middle of an update."""
    for kind in ("Job", "ReplicaSet", "StatefulSet"):
        for owner in case.objects.of(kind):
            template = mapping(owner.body, "spec", "template")
            is_updating = kind == "StatefulSet" and owner.get("status", "updatedReplicas") != owner.get(
                "status", "replicas"
            )
            if template and not (owner.partial or owner.proposal or is_updating):
                pods = (pod.obj for pod in owners(case).pods(owner.ref)[:1])
                yield from ((template, pod) for pod in pods if not (pod.partial or pod.proposal))


def _is_managed(case: Case) -> bool:
    listed = case.objects.of("Node")
    if not listed:
        return False
    version = str(dig(listed[0].body, "status", "nodeInfo", "kubeletVersion"))
    labels = mapping(listed[0].body, "metadata", "labels")
    return "-gke." in version or "-eks-" in version or any(key.startswith(_MANAGED_LABELS) for key in labels)
