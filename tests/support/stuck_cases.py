"""Random stuck jobs, each with nodes and a namespace of its own, which are named by its token."""

import random
from dataclasses import dataclass, field

from tests.support.build import deployment, job, node, pod_spec
from tests.support.stuck_causes import ZONE, causes_for

KINDS = ("Pod", "Deployment", "Job", "StatefulSet", "Pod", "Deployment", "Job", "ReplicaSet")
CLASSES = [
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "batch"},
        "value": 0,
    },
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "sandbox"},
        "handler": "sandbox",
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": {"nodeSelector": {"sandbox": "yes"}},
    },
]


def workload(kind, name, namespace, replicas, spec):
    spec = spec | {"terminationGracePeriodSeconds": 0}
    metadata = {"name": name, "namespace": namespace, "labels": {"app": name, "revision": "1"}}
    if kind == "Pod":
        return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
    made = (job if kind == "Job" else deployment)(name, replicas, namespace=namespace) | {"kind": kind}
    restart = {"restartPolicy": "Never"} if kind == "Job" else {}
    made["spec"]["template"] = {"metadata": {"labels": metadata["labels"]}, "spec": spec | restart}
    if kind == "StatefulSet":
        made["spec"] |= {"serviceName": name, "podManagementPolicy": "Parallel"}
    return made


@dataclass
class StuckCase:
    token: str
    kind: str
    replicas: int
    gpus: int
    spec: dict
    nodes: list = field(default_factory=list)
    causes: list = field(default_factory=list)
    policies: list = field(default_factory=list)
    others: list = field(default_factory=list)
    #: More fields for the workload's spec, and a patch that it gets once its pods are stuck.
    options: dict = field(default_factory=dict)
    later: dict | None = None

    @property
    def job(self):
        made = workload(self.kind, "train", self.token, self.replicas, self.spec)
        return made | {"spec": made["spec"] | self.options}

    def node(self, name, gpus, labels, **spec):
        return node(f"{self.token}-{name}", gpus, labels={"case": self.token, **labels}, **spec)

    def ask(self, resource, amount):
        for side in self.spec["containers"][0]["resources"].values():
            side[resource] = str(amount)

    def hold(self, on, gpus, *, controlled=False, port=None, **fields):
        name, spec = f"holder{len(self.others)}", pod_spec(gpus, **fields)
        if port:
            spec["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port}]
        placed = spec | ({"nodeName": on["metadata"]["name"]} if on else {})
        self.others.append(workload("Pod", name, self.token, 1, placed))
        if controlled:  # it adopts the pod
            self.others.append(workload("ReplicaSet", name, self.token, 1, spec))


def _cluster(case, rng):
    """GPU nodes of one or two sizes, and perhaps some that are of no use to the job."""
    sizes = rng.choice([[8], [8], [8, 4]])
    for number in range(rng.choice([2, 2, 3])):
        labels = {"model": "a100", "sandbox": "yes", ZONE: f"z{number % 2}"}
        case.nodes.append(case.node(f"n{number}", sizes[number % len(sizes)], labels))
    down = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    useless = [case.node("cpu", 0, {ZONE: "z0"}), case.node("down", 8, {"model": "a100"}, taints=[down])]
    case.others += [each for each in useless if rng.random() < 0.25]


def _pod(case, rng):
    case.spec |= rng.choice([{}, {}, {"priorityClassName": "batch"}, {"runtimeClassName": "sandbox"}])
    helper = {"name": "helper", "image": "x", "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}}}
    shape = rng.choice(["plain", "plain", "second", "init", "sidecar"])
    if shape == "second":
        case.spec["containers"].append(helper)
    elif shape != "plain":
        case.spec["initContainers"] = [helper | ({"restartPolicy": "Always"} if shape == "sidecar" else {})]


def _updating(case, rng):
    surge_only = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    ways = {
        "Deployment": [{}, {}, {"strategy": {"type": "Recreate"}}, {"strategy": surge_only}],
        "StatefulSet": [{}, {"podManagementPolicy": "OrderedReady"}],
    }
    case.options |= rng.choice(ways.get(case.kind, [{}]))


def stuck_case(seed, token):
    rng = random.Random(seed)
    kind, gpus = KINDS[seed % len(KINDS)], rng.choice([1, 2, 4])
    replicas = 1 if kind == "Pod" else rng.choice([1, 2, 3])
    case = StuckCase(token, kind, replicas, gpus, pod_spec(gpus, 2))
    for part in (_cluster, _pod, _updating):
        part(case, rng)
    groups = causes_for(kind)
    for group in sorted(rng.sample(groups, rng.choice([1, 1, 2, 2, 3])), key=groups.index):
        cause = rng.choice(group)
        cause(case, rng)
        case.causes.append(cause.__name__)
    return case
