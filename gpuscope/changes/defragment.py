"""The fewest moves that leave whole GPU nodes free, and that lose nobody's work."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuscope.changes.commands import command_for
from gpuscope.changes.contention import is_held, submitted_jobs
from gpuscope.changes.drain_plan import Move, job_of, moves_table
from gpuscope.changes.harm import harms_of_evicting
from gpuscope.changes.lifecycle import may_linger
from gpuscope.changes.unlisted import budgets_are_unlisted
from gpuscope.core.errors import InputError
from gpuscope.core.fixes import evict
from gpuscope.core.records import replace
from gpuscope.core.resources import is_gpu
from gpuscope.core.tables import PHYSICAL_GPUS
from gpuscope.core.wording import counted, dump_command, kubectl, listed
from gpuscope.diagnosis.names import object_named
from gpuscope.engine.case import Case
from gpuscope.engine.cycle import Workload, schedule
from gpuscope.engine.orders import fits_in_any_order
from gpuscope.engine.state import Ints, Mask, PodShape
from gpuscope.kubernetes.cluster import cluster
from gpuscope.kubernetes.cluster.nodes import flags, gpu_model
from gpuscope.kubernetes.cluster.taints import is_transient
from gpuscope.kubernetes.cycle import new_state
from gpuscope.kubernetes.fit import FilterResult
from gpuscope.kubernetes.fit.pod_info import PodInfo
from gpuscope.kubernetes.nodegate.cluster_fixes import is_fixed
from gpuscope.kubernetes.pod_rules import shape_of
from gpuscope.kubernetes.preemption import gpus_of, is_kube_schedulers
from gpuscope.kubernetes.workloads.pod_metadata import metadata_at

#: Sets of nodes that are tried, beyond one for each node to free.
_MOST_TRIALS = 300
_MOST_RIVALS = 32
_MOST_OBSTACLES = 3


@dataclass(frozen=True)
class DefragmentationPlan:
    """`nodes` are freed by the evictions in `moves`. They are fewer than asked for if no more can be."""

    nodes: Sequence[str]
    summary: str
    #: Every moved pod finds a node, wherever the scheduler puts the others.
    verified: bool = False
    command: str | None = None
    _moves: Sequence[Move] = ()

    @property
    def moves(self) -> pd.DataFrame:
        """A row for each pod to evict, with a node that has room for it."""
        return moves_table(self._moves)


class _Packing(NamedTuple):
    nodes: Sequence[int]
    #: For each pod to move, its shape and its new node.
    pods: dict[int, tuple[PodShape, int]]


class _Search:
    """Nodes with the fewest GPU pods first. If some nodes cannot be freed, no more of them can."""

    def __init__(self, case: Case, among: Mask, restart_jobs: bool) -> None:
        self.case, self.usage = case, cluster(case)
        self.tolerated = {"loses-local-data", *(["loses-progress"] if restart_jobs else [])}
        resources = list(filter(is_gpu, self.usage.resources))
        self.held: Ints = sum(
            (self.usage.held(name) for name in resources), np.zeros(len(self.usage.pods), np.int64)
        )
        size = sum((self.usage.allocatable(name) for name in resources), np.zeros(len(among), np.int64))
        self.counts, self.used = (
            self.usage.per_node(self.held > 0),
            self.usage.per_node(self.held > 0, self.held),
        )
        is_down = flags(
            any(is_transient(case, taint) for taint in own.taints or ()) for own in self.usage.nodes.records
        )
        nodes = self.usage.nodes
        usable = (size > 0) & ~nodes.cordoned & ~is_down & ~nodes.down & ~nodes.failing
        physical = case.table(PHYSICAL_GPUS).groupby("node")[["advertised", "missing"]].sum()
        physical = physical.reindex(nodes.names).astype(float)
        #: How much of a card one GPU of each node's count is.
        self.share = np.nan_to_num(physical["advertised"].to_numpy() / size.clip(1), nan=1.0).round(6)
        #: The scheduler may choose these, and pods do not start there.
        self.faulty: Mask = (nodes.down | nodes.failing) & ~nodes.cordoned
        self.idle: Mask = usable & (self.counts == 0)
        self.free: Ints = (size - self.used).clip(0) * (usable & ~self.idle)
        partly = np.flatnonzero(usable & among & ~self.idle).tolist()
        self.candidates = sorted(partly, key=lambda node: (self.counts[node], self.used[node]))
        lacking = physical["missing"].to_numpy() > 0
        self.obstacles = {at: "Some of its GPUs are missing" for at in self.candidates if lacking[at]}
        self.best = _Packing([], {})
        self.trials = 0

    def _gpu_pods(self, nodes: Sequence[int]) -> Ints:
        pods = np.concatenate([self.usage.pods_on(node) for node in nodes])
        holding: Ints = pods[self.held[pods] > 0]
        return holding

    def kept_off(self, nodes: Sequence[int]) -> Mask:
        """Where the pods of these nodes must not go. A share of a card does not replace a whole one."""
        found: Mask = self.idle | self.faulty | (self.share < self.share[nodes].max())
        return found

    def _obstacle(self, pods: Ints) -> str | None:
        for position, pod in zip(pods.tolist(), metadata_at(self.usage.pods, pods), strict=True):
            if is_fixed(self.usage, position) or may_linger(self.case, pod.obj):
                return f"{pod.obj.ref.path} would not leave"
            if not is_kube_schedulers(PodInfo(self.usage, pod.obj.body)) or pod.obj.get(
                "spec", "resourceClaims"
            ):
                return f"Where {pod.obj.ref.path} would go is not modelled"
        harms = harms_of_evicting(self.case, metadata_at(self.usage.pods, pods))
        return next((harm.text for harm in harms if harm.kind not in self.tolerated), None)

    def _packing(self, nodes: Sequence[int]) -> _Packing | str:
        """Or what is in the way."""
        if self.used[nodes].sum() > self.free.sum() - self.free[nodes].sum():
            return "The other nodes in use have too few GPUs free"
        pods = self._gpu_pods(nodes)
        if obstacle := self._obstacle(pods):
            return obstacle
        self.trials += 1
        closed, rest = self.kept_off(nodes), self.usage.without(pods)
        closed[nodes] = True
        alike: dict[object, list[int]] = {}
        for pod in pods.tolist():
            # Replicas differ by their volumes only in a StatefulSet, whose pods have labels of their own.
            alike.setdefault(tuple(self.usage.pods.columns[3:8, pod]), []).append(pod)
        shapes = {}
        for own in alike.values():
            body = self.usage.pods.objects[own[0]].body
            fit = FilterResult(PodInfo(rest, body | {"spec": body["spec"] | {"nodeName": None}}))
            shape = shape_of(
                fit, len(own), may_be_repelled=bool((self.usage.pods.anti_affinity[pods] >= 0).any())
            )
            shapes[replace(shape, allowed=shape.allowed & ~closed)] = own
        state = new_state(self.case)
        if not schedule(state, Workload(self.usage.pods.objects[pods[0]].ref, list(shapes))).starts:
            return "No other node in use has room for its pods"
        places = {
            shape: zip(own, state.placed[shape].elements(), strict=True) for shape, own in shapes.items()
        }
        return _Packing(nodes, {pod: (shape, node) for shape, own in places.items() for pod, node in own})

    def run(self, wanted: int) -> bool:
        """Whether every better choice was ruled out."""
        sums = np.append(0, self.counts[self.candidates].cumsum())
        chosen: list[int] = []
        place = 0
        while self.trials < _MOST_TRIALS + wanted:
            nodes = [self.candidates[at] for at in chosen]
            most = min(wanted, len(chosen) + len(self.candidates) - place)
            fewest = self.counts[nodes].sum() + sums[place + most - len(chosen)] - sums[place]
            if most > len(chosen) and (-most, fewest) < (-len(self.best.nodes), len(self.best.pods)):
                node = self.candidates[place]
                found = self.obstacles.get(node) or self._packing([*nodes, node])
                if isinstance(found, _Packing):
                    chosen.append(place)
                    self.best = min(self.best, found, key=lambda each: (-len(each.nodes), len(each.pods)))
                elif not chosen or self._obstacle(self._gpu_pods([node])):
                    self.obstacles[node] = found
                else:
                    self.trials += 1
                place += 1
            elif chosen:
                place = chosen.pop() + 1
            else:
                return True
        return False


def _like(case: Case, name: str | None) -> Mask:
    """The nodes with the same model and number of GPUs."""
    usage = cluster(case)
    same = ~usage.nodes.none()
    if name is not None:
        at = usage.nodes.position[object_named(case, name, "Node").name]
        models = [gpu_model(case, record.labels) for record in usage.nodes.records]
        same = flags(model == models[at] for model in models)
        for sizes in map(usage.allocatable, filter(is_gpu, usage.resources)):
            same &= sizes == sizes[at]
    return same


def defragment(case: Case, wanted: int, like: str | None, restart_jobs: bool) -> DefragmentationPlan:
    if isinstance(wanted, bool) or not hasattr(wanted, "__index__") or wanted < 1:
        raise InputError(f"{wanted!r} is not a number of nodes to free: give a whole number, 1 or more.")
    usage = cluster(case)
    if not (len(usage.nodes) and usage.pods_known):
        raise InputError(f"A plan needs the Kubernetes nodes and all their pods. Run: {dump_command()}")
    among = _like(case, like)
    search = _Search(case, among, restart_jobs)
    is_fewest = search.run(int(wanted))
    best, said = search.best, []
    names = [usage.names[node] for node in best.nodes]
    if names:
        said.append(f"Moving {counted(len(best.pods), 'pod')} frees {listed(names)}.")
    if len(names) < wanted:
        verb = "free" if is_fewest else "were found that free"
        said.append(f"No safe moves {verb} {'more' if names else 'a node'}.")
        blocked = islice(search.obstacles.items(), _MOST_OBSTACLES)
        said += [f"{usage.names[node]}: {why}." for node, why in blocked]
    elif not is_fewest:
        said.append("Fewer moves may do, since not every choice of nodes was tried.")
    if already := usage.nodes.names_of(search.idle & among):
        said.append(f"Free already: {listed(already)}.")
    if not names:
        return DefragmentationPlan([], " ".join(said))
    doubt = _doubt(case, best)
    return DefragmentationPlan(
        names, " ".join(filter(None, [*said, doubt])), not doubt, _command(case, search), _moves(case, best)
    )


def _doubt(case: Case, packing: _Packing) -> str | None:
    shapes = list(dict.fromkeys(shape for shape, _ in packing.pods.values()))
    rivals = (job for job in submitted_jobs(case) if job.may_start and not is_held(case, job))
    ahead = list(islice((shape for job in rivals for shape in job.decision_alone.fitting), _MOST_RIVALS + 1))
    if budgets_are_unlisted(case, {cluster(case).pods.objects[pod].namespace for pod in packing.pods}):
        return "The input does not list the disruption budgets, which could forbid it."
    if not fits_in_any_order(new_state(case), shapes):
        return "The scheduler may choose other nodes for the pods, and leave one without room."
    if ahead and (len(ahead) > _MOST_RIVALS or not fits_in_any_order(new_state(case), shapes, ahead)):
        return "Waiting jobs may take the room first."
    return None


def _moves(case: Case, packing: _Packing) -> list[Move]:
    usage, positions = cluster(case), np.array(list(packing.pods))
    moves = []
    for at, pod in zip(packing.pods, metadata_at(usage.pods, positions), strict=True):
        why = next((f"{harm.text}." for harm in harms_of_evicting(case, [pod])), None)
        to = usage.names[packing.pods[at][1]]
        moves.append(
            Move(pod.obj.ref, job_of(case, pod), str(pod.node), gpus_of(case, [at]), "moves", to, why)
        )
    return moves


def _command(case: Case, search: _Search) -> str | None:
    """Nodes that the scheduler could choose against the plan, such as empty ones, are closed meanwhile."""
    usage, tempting = search.usage, search.usage.nodes.none()
    for shape, _ in search.best.pods.values():
        tempting |= shape.pods.possible
    tempting &= search.kept_off(search.best.nodes)
    tempting[search.best.nodes] = False
    evictions = command_for(case, [evict(usage.pods.objects[pod]) for pod in search.best.pods])
    if not (evictions and tempting.any()):
        return evictions
    options, names = case.facts.kubectl_options, usage.nodes.names_of(tempting)
    undo = shlex.quote(kubectl(*options, "uncordon", *names))
    return f"(trap {undo} EXIT;\n{kubectl(*options, 'cordon', *names)} &&\n{evictions})"
