"""Small pieces of English that findings share."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from functools import lru_cache

from gpuscope.core.quantities import format_amount, format_number
from gpuscope.core.resources import base_name, is_bytes

_NOUNS = {
    "nvidia.com/gpu": "GPU",
    "gpu.nvidia.com": "GPU",
    "GPU": "GPU",
    "cpu": "CPU",
    "CPU": "CPU",
    "pods": "pod",
}
#: The kinds of Dynamic Resource Allocation, which older clusters do not serve.
DRA_RESOURCES = ("deviceclasses", "resourceslices", "resourceclaims", "resourceclaimtemplates")


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """`1 node`, `3 nodes`."""
    return f"{format_number(count)} {noun if count == 1 else plural or noun + 's'}"


def amount_of(resource: str, value: float) -> str:
    """`2 GPUs`, `8Gi of memory`, `4 rdma/hca`."""
    name = base_name(resource)
    if name in _NOUNS:
        return counted(value, _NOUNS[name])
    return f"{format_amount(name, value)} {'of ' if is_bytes(name) else ''}{name}"


def listed(items: Iterable[str], most: int = 4, word: str = "and") -> str:
    """`a, b and c`; past `most` items, `a, b and 7 more`."""
    names = list(items)
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)


def duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 360_000 else f"{seconds / 86_400:.0f} days"


def capitalised(name: str) -> str:
    """`Each pod of train`, but `train-0`: a single word is an object's name, and keeps its case."""
    return name[0].upper() + name[1:] if " " in name else name


def excerpt(message: str, most: int = 300) -> str:
    """A message as part of a sentence."""
    text = " ".join(message.split()).rstrip(".")
    return text if len(text) <= most else f"{text[:most]} ..."


def without_uid(name: str) -> str:
    """A job's name, from that of a group that is named `<job>-<uid>`."""
    return re.sub("-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "", name)


@lru_cache(maxsize=1024)
def kubectl(*arguments: str, namespace: str | None = None) -> str:
    """A kubectl command line in which every name stays one word. An unknown name is left out."""
    return shlex.join(["kubectl", *(("-n", namespace) if namespace else ()), *filter(None, arguments)])


def dump_command(*more_resources: str) -> str:
    """Lists what placement and its fixes depend on, in every namespace."""
    workloads = ("deployments", "replicasets", "statefulsets", "jobs")
    resources = (
        "nodes",
        "pods",
        "events",
        *workloads,
        "resourcequotas",
        "limitranges",
        "pdb",
        *more_resources,
    )
    command = kubectl("get", ",".join(dict.fromkeys((*resources, *DRA_RESOURCES))), "-A", "-o", "yaml")
    return f"{command}  # before Kubernetes 1.34, drop the last four kinds"
