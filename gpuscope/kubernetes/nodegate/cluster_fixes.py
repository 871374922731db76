"""Changes to the cluster that would let a job pass the node gate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, count, islice

import numpy as np

from gpuscope.core.fixes import Candidate, Fix, FixKind, Spared, Step, create, evict, set_fields
from gpuscope.core.memo import memoized
from gpuscope.core.objects import Json, Obj
from gpuscope.core.quantities import format_units
from gpuscope.core.refs import Ref, Target
from gpuscope.core.wording import listed
from gpuscope.engine.sharing import sharing_marks
from gpuscope.engine.state import Ints, Mask
from gpuscope.engine.system import keys_of
from gpuscope.kubernetes.cluster import ClusterUsage, Taint
from gpuscope.kubernetes.cluster.labels import Requirement
from gpuscope.kubernetes.cluster.nodes import HOSTNAME
from gpuscope.kubernetes.cluster.taints import NODE_CONDITION_TAINT, is_tolerable
from gpuscope.kubernetes.cycle import how_many
from gpuscope.kubernetes.dra.holdings import holdings
from gpuscope.kubernetes.fit import FilterResult
from gpuscope.kubernetes.fit.placement import CORDON, untolerated
from gpuscope.kubernetes.fit.pod_info import PodInfo, Supply
from gpuscope.kubernetes.fit.resources import port_holders, wanted_ports
from gpuscope.kubernetes.fit.result import ROOM_CHECKS
from gpuscope.kubernetes.fit.topology import own_terms
from gpuscope.kubernetes.nodegate.edits import Changes
from gpuscope.kubernetes.nodegate.job_fixes import best_nodes
from gpuscope.kubernetes.nodegate.podset_fit import PodSetFit

_NODES_SEARCHED = 16
_SETS_SEARCHED = 500
MOST_STEPS = 64


def unplaced(pod_fit: PodSetFit) -> int:
    return max(pod_fit.pods.count - how_many(pod_fit, upper_bound=False), 1)


def one_to_a_node(pod_fit: PodSetFit) -> bool:
    pod_info = pod_fit.fit.pod_info
    terms = () if pod_fit.fit.is_malformed else own_terms(pod_info, "podAntiAffinity")
    apart = any(term.selects(pod_info) for term in terms)
    return apart or bool(wanted_ports(pod_info)) or pod_fit.pods.per_node


def healthy_nodes(pod_fit: PodSetFit) -> Mask:
    """Those whose taints a toleration or an uncordon may get the pod past."""
    lists = untolerated(pod_fit.fit.pod_info)
    healthy = [all(t.key == CORDON.key or is_tolerable(pod_fit.case, t) for t in taints) for taints in lists]
    found: Mask = np.array(healthy, np.bool_)[pod_fit.nodes.taint_lists[0]]
    if pod_fit.nodes.cordoned.any():
        for key, value in keys_of(pod_fit.case.systems).under_repair:
            found &= ~(
                pod_fit.nodes.cordoned & pod_fit.nodes.labels.meeting(Requirement(key, "In", (value,)))
            )
    return found


def uncordon(pod_fit: PodSetFit) -> Iterator[Candidate]:
    nodes, lists = pod_fit.nodes, untolerated(pod_fit.fit.pod_info)
    cordoned = nodes.cordoned & healthy_nodes(pod_fit)
    # The further choices include nodes that another rule excludes too.
    choices = (best & cordoned for best in best_nodes(pod_fit, "node-taint")[:3])
    chosen = next((choice for choice in choices if choice.any()), None)
    if chosen is None:
        return
    fewest_taints_first = sorted(
        np.flatnonzero(chosen).tolist(), key=lambda at: len(lists[nodes.taint_lists[0][at]])
    )
    wanted = min(unplaced(pod_fit), MOST_STEPS)
    steps = [uncordoned(nodes.objects[node]) for node in fewest_taints_first[:wanted]]
    summary = f"Uncordon {listed(step.target.name for step in steps)}"
    yield Candidate(Fix(summary, steps, "cluster admin", kind="edit-node"))


def uncordoned(node: Obj) -> Step:
    taints = node.get("spec", "taints", default=[])
    kept = [taint for taint in taints if taint.get("key") != CORDON.key]
    untainted: Changes = {("spec", "taints"): kept or None} if kept != taints else {}
    return set_fields(node, {("spec", "unschedulable"): None, **untainted})


def stays(cluster: ClusterUsage, pod: int) -> bool:
    """A DaemonSet's or static pod would come straight back, and the cluster needs its own pods."""
    return _is_tied_to_node(cluster, pod) or cluster.pods.objects[pod].namespace == "kube-system"


def _is_tied_to_node(cluster: ClusterUsage, pod: int) -> bool:
    if owner := cluster.pods.owner_of(pod):
        return owner.kind in ("DaemonSet", "Node")
    # A table or a `describe` of a node does not show owners.
    return cluster.pods.objects[pod].partial and cluster.pods.objects[pod].namespace == "kube-system"


@memoized
def held_by_daemons(cluster: ClusterUsage, like: int) -> dict[str, int]:
    """What DaemonSets and static pods take of a new node like the one at that position."""
    if cluster.made_up[like]:
        return dict(cluster.nodes.records[like].stated_use or {})
    held: Counter[str] = Counter()
    for pod in cluster.pods_on(like).tolist():
        if _is_tied_to_node(cluster, pod) and not cluster.pods.terminating[pod]:
            held.update(cluster.held_by(pod))
    return held


def is_fixed(cluster: ClusterUsage, pod: int) -> bool:
    """Whether evicting it frees nothing. A pod whose template names its node comes straight back too."""
    owner = cluster.pods.owner_of(pod)
    workload = cluster.case.objects.get(owner) if owner else None
    return stays(cluster, pod) or bool(workload and workload.get("spec", "template", "spec", "nodeName"))


def may_move(cluster: ClusterUsage, pod: int, job: frozenset[Ref], spared: Spared | None) -> bool:
    """Whether a fix for the job with these owners and pods may evict the pod at this position."""
    if is_fixed(cluster, pod) or cluster.pods.owner_of(pod) in job:
        return False
    return not (spared and spared(cluster.pods.objects[pod]))


def fewest(held: Ints, lack: Ints) -> list[int] | None:
    """The fewest rows of `held`, and of those the smallest, that add up to what is lacking."""
    held, lack = held[:, lack > 0], lack[lack > 0]
    if (held.sum(axis=0) < lack).any():
        return None
    greedy: list[int] = []
    sizes = (held / lack).sum(axis=1)
    while ((left := np.maximum(lack - held[greedy].sum(axis=0), 0)) > 0).any():
        gain = (np.minimum(held, left) / lack).sum(axis=1)
        gain[greedy] = -1
        greedy.append(int(np.lexsort((sizes, -gain))[0]))
    # The greedy choice may not be the smallest, so try a bounded number of smaller sets.
    useful = sorted(np.flatnonzero(held.any(axis=1)).tolist(), key=lambda row: sizes[row])
    smaller = (list(rows) for size in range(1, len(greedy)) for rows in combinations(useful, size))
    return next(
        (rows for rows in islice(smaller, _SETS_SEARCHED) if (held[rows].sum(axis=0) >= lack).all()), greedy
    )


def _held(cluster: ClusterUsage, supply: Supply) -> Ints:
    """What each pod would free by leaving."""
    if supply.devices is None:
        return cluster.held(supply.resource)
    return holdings(cluster.case).by_pod(supply.devices, alone=True).astype(np.int64)


class _Clearing:
    """Frees room for one pod after another, each time on the node where the fewest pods must go."""

    def __init__(self, pod_fit: PodSetFit, supplies: Sequence[Supply], spared: Spared | None) -> None:
        self.spared = spared
        self.pod_fit, self.cluster = pod_fit, pod_fit.fit.cluster
        self.need = np.array([supply.need for supply in supplies])
        self.free = np.stack([supply.free for supply in supplies], axis=1)
        self.held = [_held(self.cluster, supply) for supply in supplies]
        self.in_the_way = port_holders(pod_fit.fit.pod_info)
        others = [check for check in pod_fit.fit.rejections if check not in (*ROOM_CHECKS, "NodePorts")]
        self.usable = pod_fit.capable & self.cluster.usage_known
        if others:
            self.usable &= ~pod_fit.fit.failed(*others)
        #: The pods to evict, each with its node.
        self.leaving: dict[int, int] = {}

    def _plan(self, node: int) -> list[int] | None:
        here = [pod for pod in self.cluster.pods_on(node).tolist() if pod not in self.leaving]
        forced = [pod for pod in here if self.in_the_way[pod]]
        movable = [pod for pod in here if pod not in forced and self._may_go(pod)]
        if not all(map(self._may_go, forced)):
            return None
        lack = self.need - self.free[node] - self._holdings(forced).sum(axis=0)
        rows = fewest(self._holdings(movable), lack)
        return None if rows is None else [*forced, *(movable[row] for row in rows)]

    def _may_go(self, pod: int) -> bool:
        return may_move(self.cluster, pod, self.pod_fit.pods.related, self.spared)

    def _holdings(self, pods: Sequence[int]) -> Ints:
        return np.stack([held[list(pods)] for held in self.held], axis=1)

    def place_one(self, among: Mask) -> bool:
        at = np.flatnonzero(self.usable & among)
        lack = (np.maximum(self.need - self.free[at], 0) / np.maximum(self.need, 1)).sum(axis=1)
        nearest = at[np.argsort(lack, kind="stable")[:_NODES_SEARCHED]].tolist()
        plans = [(node, plan) for node in nearest if (plan := self._plan(node)) is not None]
        if not plans:
            return False
        node, plan = min(plans, key=lambda found: (len(found[1]), self.cluster.pods.priority[found[1]].sum()))
        self.leaving |= dict.fromkeys(plan, node)
        self.free[node] += self._holdings(plan).sum(axis=0) - self.need
        self.usable[node] = not one_to_a_node(self.pod_fit)
        return True


def _fits_elsewhere(cluster: ClusterUsage, leaving: dict[int, int]) -> bool:
    """Whether the pods could run on other nodes, one beside another."""
    taken: dict[str, Ints] = {}
    for pod in leaving:
        body = cluster.pods.objects[pod].body
        found = FilterResult(PodInfo(cluster, body | {"spec": body["spec"] | {"nodeName": None}}))
        room = found.feasible.copy()
        room[list(leaving.values())] = False
        for supply in found.supplies:
            room &= supply.free - taken.get(supply.resource, 0) >= supply.need
        if not room.any():
            return False
        for supply in found.supplies:
            taken.setdefault(supply.resource, np.zeros(len(room), np.int64))[room.argmax()] += supply.need
    return True


def make_room(
    pod_fit: PodSetFit, spared: Spared | None = None, within: Sequence[tuple[Mask, int]] = ()
) -> Iterator[Candidate]:
    """For all the pods, or for so many of them on each set of nodes in `within`."""
    wanted = within or [(~pod_fit.nodes.none(), pod_fit.pods.count)]
    if sum(pods for _, pods in wanted) > MOST_STEPS:
        return
    clearing = _Clearing(pod_fit, pod_fit.fit.supplies, spared)
    all_placed = all(clearing.place_one(nodes) for nodes, pods in wanted for _ in range(pods))
    if not all_placed or not 0 < len(clearing.leaving) <= MOST_STEPS:
        return
    cluster = pod_fit.fit.cluster
    pods = [cluster.pods.objects[pod] for pod in clearing.leaving]
    names = [pod.ref.path for pod in pods]
    where = listed(dict.fromkeys(cluster.names[node] for node in clearing.leaving.values()))
    if cluster.pods.terminating[list(clearing.leaving)].all():
        # Deleting a pod again changes nothing, so this is advice.
        summary = f"Wait for terminating {listed(names)} to go from {where}; if stuck, check finalizers"
        yield Candidate(Fix(summary, actor="cluster admin", kind="wait"))
        return
    kind: FixKind
    if all(cluster.pods.owner_of(pod) is None for pod in clearing.leaving):
        summary, kind = f"Stop {listed(names)} on {where}", "stop-work"
    elif _fits_elsewhere(cluster, clearing.leaving):
        summary, kind = f"Move {listed(names)} off {where}; other nodes have room", "move-pods"
    else:
        summary, kind = f"Stop {listed(names)} on {where}; no other node has room", "stop-work"
    steps = [evict(pod) for pod in pods]
    yield Candidate(
        Fix(summary, steps, "cluster admin", names, kind=kind),
        sparing=partial(make_room, pod_fit, within=within),
    )


def node_copies(cluster: ClusterUsage, like: int, wanted: int, *, with_devices: bool) -> list[Step]:
    """New nodes like the one at that position, and then their ResourceSlices."""
    names = new_node_names(cluster, like, wanted)
    steps = [new_node(cluster, like, name) for name in names]
    if with_devices:
        steps += [step for name in names for step in slices_for(cluster, like, name)]
    return steps


def new_node_names(cluster: ClusterUsage, like: int, wanted: int) -> list[str]:
    stem = cluster.names[like][:50] or "node"
    names = (f"{stem}-new-{n}" for n in count(1))
    return list(islice((name for name in names if name not in cluster.nodes.position), wanted))


def new_node(
    cluster: ClusterUsage,
    like: int,
    name: str,
    sizes: dict[str, int] | None = None,
    labels: Mapping[str, str | None] | None = None,
    without: Sequence[Taint] = (),
) -> Step:
    """A ready node with the labels, taints, size, cards and daemons of the one at that position."""
    record = cluster.nodes.records[like]
    amounts = {"pods": int(cluster.allocatable("pods")[like])} | record.listed | (sizes or {})
    allocatable = {r: format_units(r, units) for r, units in amounts.items()}
    lasting = (t for t in record.taints or () if not t.key.startswith(NODE_CONDITION_TAINT))
    taints = [taint._asdict() for taint in lasting if taint not in without]
    marks = {**record.labels, **(labels or {}), HOSTNAME: name}
    status: Json = {
        "capacity": allocatable,
        "allocatable": allocatable,
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    if (held := held_by_daemons(cluster, like)) or not cluster.case.facts.covers("Pod"):
        status["requested"] = {r: format_units(r, units) for r, units in held.items()}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {key: value for key, value in marks.items() if value is not None},
            **(
                {"annotations": cards}
                if (cards := sharing_marks(cluster.case, cluster.nodes.objects[like]))
                else {}
            ),
        },
        "spec": {"taints": taints},
        "status": status,
    }
    return Step("create", Target("v1", "Node", None, name), object=node)


def slices_for(cluster: ClusterUsage, like: int, name: str) -> Iterator[Step]:
    """What DRA drivers would publish for a new node like the one at that position."""
    for obj in cluster.case.objects.of("ResourceSlice"):
        if obj.get("spec", "nodeName") == cluster.names[like]:
            pool = obj.get("spec", "pool", default={})
            spec = obj.body["spec"] | {
                "nodeName": name,
                "pool": pool | {"name": f"{name}/{pool.get('name')}"},
            }
            metadata = {"name": f"{name}-{obj.name}"}
            yield create(
                {"apiVersion": obj.api_version, "kind": obj.kind, "metadata": metadata, "spec": spec}
            )
