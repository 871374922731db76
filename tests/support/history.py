"""Events and statuses that tell a past."""

from itertools import count

import gpuscope as gs

FULL = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
NO_GROWTH = "pod didn't trigger scale-up: 1 max node group size reached"
UID = "0b9f6f0e-5a53-4e0b-9d0c-2f1f3f6f8a11"
_numbers = count()


def at(time):
    return f"2026-03-02T{time}{':00' * (len(time) == 5)}Z"


def event(time, about, reason, message="", by="default-scheduler", last=None, uid=None, **more):
    """`about` is like `Pod/train`."""
    kind, name = about.split("/")
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{name}.{next(_numbers):x}", "namespace": "ml", "uid": "e"},
        "involvedObject": {"kind": kind, "namespace": "ml", "name": name, "uid": uid},
        "type": "Warning" if reason.startswith(("Failed", "Unsched", "Pending")) else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": by},
        "firstTimestamp": at(time),
        "lastTimestamp": at(last or time),
        **more,
    }


def placed(time, pod, node="gpu-1", **more):
    return event(time, f"Pod/{pod}", "Scheduled", f"Successfully assigned ml/{pod} to {node}", **more)


def started(time, pod):
    return event(time, f"Pod/{pod}", "Started", "Started container main", "kubelet")


def refused(time, pod, message=FULL, **more):
    return event(time, f"Pod/{pod}", "FailedScheduling", message, **more)


def created(time, job, pod):
    return event(time, f"Job/{job}", "SuccessfulCreate", f"Created pod: {pod}", "job-controller")


def pod(name, since, gpus=4, node=None, **status):
    scheduled = {"type": "PodScheduled", "status": str(bool(node)), "lastTransitionTime": at(since)}
    scheduled |= {} if node else {"reason": "Unschedulable", "message": FULL}
    container = {"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    conditions = [scheduled, *status.pop("conditions", ())]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "ml", "uid": name, "creationTimestamp": at(since)},
        "spec": {"containers": [container], "nodeName": node},
        "status": {"phase": "Running" if node else "Pending", "conditions": conditions, **status},
    }


def scope_of(*objects):
    return gs.from_objects(objects, complete=False)


def rows(table, columns):
    """With None for what is missing."""
    own = table[columns.split()].astype(object)
    return [tuple(row) for row in own.where(own.notna(), None).to_numpy()]


def preempted_and_back():
    return [
        created("09:00", "train", "train-aaaaa"),
        placed("09:00", "train-aaaaa", "gpu-12"),
        started("09:00", "train-aaaaa"),
        created("09:52", "hotfix", "hotfix-ccccc"),
        event("09:52", "Pod/train-aaaaa", "Preempted", f"Preempted by pod {UID} on node gpu-12"),
        placed("09:53", "hotfix-ccccc", "gpu-12", uid=UID),
        created("09:52:30", "train", "train-bbbbb"),
        refused("09:52:30", "train-bbbbb"),
        placed("10:06", "train-bbbbb", "gpu-3"),
        started("10:06", "train-bbbbb"),
    ]
