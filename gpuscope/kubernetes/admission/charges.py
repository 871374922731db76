"""What a ResourceQuota charges a pod, and which pods its scopes select."""

from __future__ import annotations

from difflib import get_close_matches

from gpuscope.core.objects import Json
from gpuscope.core.quantities import scale
from gpuscope.core.resources import is_extended
from gpuscope.core.vectors import added
from gpuscope.engine.quotas import Cell, Charge
from gpuscope.kubernetes.amounts import SIDES, pod_total, quantities
from gpuscope.kubernetes.workloads.fields import mapping, records

#: One whole unit. Charges are in thousandths, which is as fine as the API server keeps a quantity.
ONE = 1000
COMPUTE = ("cpu", "memory", "ephemeral-storage")


def is_ignored(key: str) -> bool:
    """The API server accepts `nvidia.com/gpu` and `limits.nvidia.com/gpu`, and counts nothing for them."""
    return is_extended(key) and not key.startswith("count/") and ".k8s.io/" not in key


def cell_for(key: str) -> Cell:
    """The keys `cpu` and `requests.cpu` ration one thing, and `limits.cpu` another."""
    if not is_ignored(key):
        return Cell(key.removeprefix("requests."))
    prefix, _, rest = key.partition(".")
    is_prefixed = is_extended(rest) and get_close_matches(prefix.lower(), ("requests", "limits"), cutoff=0.7)
    return Cell(rest if is_prefixed else key)


def pod_charge(pod: Json) -> Charge:
    charge = {Cell("pods"): ONE, Cell("count/pods"): ONE}
    for resource, units in pod_total(pod, "requests", overhead=True).items():
        if resource in COMPUTE or resource.startswith("hugepages-") or is_extended(resource):
            charge[Cell(resource)] = units * ONE // scale(resource)
    for resource, units in pod_total(pod, "limits", overhead=True).items():
        if resource in COMPUTE:
            charge[Cell(f"limits.{resource}")] = units * ONE // scale(resource)
    return charge


def claims_charge(pod: Json) -> Charge:
    """For the claims that are created along with a pod."""
    specs = (
        mapping(each, "ephemeral", "volumeClaimTemplate", "spec") for each in records(pod, "spec", "volumes")
    )
    return added(map(claim_charge, filter(None, specs)))


def claim_charge(spec: Json) -> Charge:
    size = int(quantities(spec, "resources", "requests").get("storage", 0) * ONE)
    charge: dict[Cell, float] = {}
    for prefix in ("", f"{spec.get('storageClassName')}.storageclass.storage.k8s.io/"):
        charge |= {
            cell_for(f"{prefix}persistentvolumeclaims"): ONE,
            cell_for(f"{prefix}requests.storage"): size,
        }
    return charge | {Cell("count/persistentvolumeclaims"): ONE}


def in_scope(pod: Json, scope: Json) -> bool:
    name, spec = str(scope.get("scopeName")), mapping(pod, "spec")
    if name in ("Terminating", "NotTerminating"):
        return (spec.get("activeDeadlineSeconds") is not None) == (name == "Terminating")
    if name in ("BestEffort", "NotBestEffort"):
        sums = [pod_total(pod, side, overhead=False) for side in SIDES]
        asks_for_any = any(each.get("cpu") or each.get("memory") for each in sums)
        return asks_for_any == (name == "NotBestEffort")
    if name == "PriorityClass":
        own, operator = spec.get("priorityClassName"), scope.get("operator", "Exists")
        holds = bool(own) if operator in ("Exists", "DoesNotExist") else own in (scope.get("values") or ())
        return holds == (operator in ("Exists", "In"))
    return name == "CrossNamespacePodAffinity" and _reaches_other_namespaces(spec)


def _reaches_other_namespaces(spec: Json) -> bool:
    for kind in ("podAffinity", "podAntiAffinity"):
        for when in mapping(spec, "affinity", kind):
            for entry in records(spec, "affinity", kind, when):
                term = mapping(entry, "podAffinityTerm") or entry
                if term.get("namespaces") or term.get("namespaceSelector") is not None:
                    return True
    return False
