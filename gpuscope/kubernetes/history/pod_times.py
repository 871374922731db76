"""The times of one pod, in microseconds."""

from __future__ import annotations

from gpuscope.core.objects import Obj, dig
from gpuscope.core.resources import is_gpu
from gpuscope.core.times import parse_time
from gpuscope.inputs.logs.clock import to_micros
from gpuscope.kubernetes.history.columns import UNKNOWN
from gpuscope.kubernetes.workloads.fields import condition, mapping, records

_ENDED = ("Succeeded", "Failed")


def _micros(text: str | None) -> int:
    return to_micros(time) if (time := parse_time(text)) else UNKNOWN


def created_at(pod: Obj) -> int:
    return _micros(pod.passing().get("metadata", "creationTimestamp"))


def placed_at(pod: Obj) -> int | None:
    """None unless it still holds its node, and shows since when."""
    body = pod.passing().body
    if dig(body, "status", "phase") in _ENDED or dig(body, "metadata", "deletionTimestamp"):
        return None
    time = dig(condition(body, "PodScheduled"), "lastTransitionTime") or dig(body, "status", "startTime")
    return _micros(time) or None


def ended_at(pod: Obj) -> int | None:
    body = pod.passing().body
    if dig(body, "status", "phase") not in _ENDED:
        return None
    statuses = records(body, "status", "containerStatuses")
    return (
        max((_micros(dig(each, "state", "terminated", "finishedAt")) for each in statuses), default=0) or None
    )


def last_started(pod: Obj, before: int) -> int:
    """Since when its containers with GPUs had run at that time. A sidecar's restart loses no work."""
    body = pod.passing().body
    containers = records(body, "spec", "containers")
    working = [each for each in containers if any(map(is_gpu, mapping(each, "resources", "limits")))]
    names = {each.get("name") for each in working or containers}
    latest = []
    for status in records(body, "status", "containerStatuses"):
        if status.get("name") in names:
            runs = (run for key in ("state", "lastState") for run in mapping(status, key).values())
            starts = (_micros(dig(run, "startedAt")) for run in runs)
            latest.append(max((start for start in starts if start < before), default=UNKNOWN))
    return min(latest, default=UNKNOWN)
