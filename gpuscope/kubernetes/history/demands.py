"""What a job or a pod asked for, and from which queue, as far as the input still shows it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.objects import Obj
from gpuscope.core.quantities import to_natural
from gpuscope.core.refs import Ref
from gpuscope.core.resources import is_gpu
from gpuscope.core.vectors import times
from gpuscope.engine.state import Ints
from gpuscope.kubernetes.cluster import pods
from gpuscope.kubernetes.history.columns import SECOND, among, distinct_rows
from gpuscope.kubernetes.history.happenings import Timeline
from gpuscope.kubernetes.history.pod_times import created_at, placed_at
from gpuscope.kubernetes.history.verdict_rows import LATE_NEWS
from gpuscope.kubernetes.requests import Amounts, amounts, pod_requests
from gpuscope.kubernetes.workloads.fields import mapping, number, records
from gpuscope.kubernetes.workloads.owners import owners
from gpuscope.kubernetes.workloads.roles import roles


@lru_cache(maxsize=1024)
def logged_amounts(written: str) -> Amounts:
    """Of `cpu=2,nvidia.com/gpu=8`, where a name may repeat, or of an admission's pod sets as JSON."""
    total: Counter[str] = Counter()
    for part in re.findall(r'"resourceUsage": ?\{([^}]*)', written) if "{" in written else [written]:
        for name, value in re.findall(r'([\w./-]+)(?:=|": ?")([\w.]+)', part):
            total.update(amounts({name: value}))
    return dict(total)


def _gpus_in(asked: Amounts | None) -> float:
    if asked is None:
        return float("nan")
    return sum(to_natural(resource, units) for resource, units in asked.items() if is_gpu(resource))


def ref_of_unit(kind: str, unit: str) -> Ref:
    namespace, _, name = unit.rpartition("/")
    return Ref(kind, namespace or None, name)


class Demands:
    """A `unit` is as in `JobNames.added_to`. Its `kind` is Pod, PodGroup, or any other for a whole job."""

    def __init__(self, past: Timeline) -> None:
        self._past, self._case = past, past.case
        self._alike: dict[Ref, Amounts | None] = {}
        self._lives: dict[str, list[tuple[int, Obj]]] = {}
        self._running_pods: dict[Ref, list[tuple[float, int]]] = {}

    @cached_property
    def _workloads(self) -> dict[str, Obj]:
        objects, names = self._case.objects, self._past.names
        older = (obj for obj in objects.superseded if obj.kind == "Workload")
        every = (*older, *objects.of("Workload"))
        return {obj.ref._replace(name=names.unit(obj.ref)).path: obj for obj in every}

    @cached_property
    def _logged(self) -> dict[str, str]:
        found = self._past.happenings
        found = found[found["amounts"] != ""]
        return dict(zip(found["unit"].tolist(), found["amounts"].tolist(), strict=True))

    def has_workload(self, unit: str) -> bool:
        workload = self._workloads.get(unit)
        return workload is not None and self._case.objects.get(workload.ref) is workload

    def gpus_at(self, rows: pd.DataFrame, times: Ints) -> Any:
        """Of each `kind` and `unit` at its time, since a pod's name may have gone to one of another size."""
        numbers, units = distinct_rows(rows, ("kind", "unit"))
        gpus = np.array([self.gpus(*unit) for unit in units], float)[numbers]
        has_past = among(rows["kind"], "Pod") & among(rows["unit"], *self._earlier_pods)
        for row in np.flatnonzero(has_past).tolist():
            if pod := self.pod_at(units[numbers[row]][1], times[row]):
                gpus[row] = _gpus_in(self._requests(pod))
        return gpus

    def gpus_lacking(self, waits: pd.DataFrame) -> Any:
        """A job does not wait for the GPUs of its pods that ran throughout. It lacks one pod at the least."""
        gpus = self.gpus_at(waits, waits["start"].to_numpy())
        may_run_in_part = ~among(waits["kind"], "Pod", "Workload") & (gpus > 0)
        own = waits.loc[may_run_in_part, ["kind", "unit", "start", "end", "ongoing"]].to_numpy().tolist()
        for row, (kind, unit, start, end, ongoing) in zip(np.flatnonzero(may_run_in_part), own, strict=True):
            # The pods that fit may be placed a moment after the first refusal of the others.
            by = start + LATE_NEWS if ongoing or end - start > 2 * LATE_NEWS else start - SECOND
            if held := [size for size, at in self._running(ref_of_unit(kind, unit)) if at <= by]:
                gpus[row] = max(gpus[row] - sum(held), min(held))
        return gpus

    def _running(self, ref: Ref) -> list[tuple[float, int]]:
        """The GPUs of each pod of its job that holds some, and when that was placed."""
        job = self._past.names.top(ref)
        if job not in self._running_pods:
            own = (pod.obj for pod in owners(self._case).pods(job))
            sizes = ((_gpus_in(self._requests(pod)), placed_at(pod)) for pod in own)
            self._running_pods[job] = [(size, at) for size, at in sizes if size > 0 and at is not None]
        return self._running_pods[job]

    @cached_property
    def _earlier_pods(self) -> dict[str, list[Obj]]:
        found: dict[str, list[Obj]] = {}
        for obj in self._case.objects.superseded:
            if obj.kind == "Pod" and not obj.proposal:
                found.setdefault(obj.ref.path, []).append(obj)
        return found

    def pod_at(self, unit: str, at: int) -> Obj | None:
        """The last revision of the pod that had this name at that time."""
        if unit not in self._lives:
            revisions = (*self._earlier_pods.get(unit, ()), self._case.objects.get(ref_of_unit("Pod", unit)))
            self._lives[unit] = sorted(
                ((created_at(pod), pod) for pod in revisions if pod), key=itemgetter(0)
            )
        later = bisect_right(self._lives[unit], at, key=itemgetter(0))
        return self._lives[unit][later - 1][1] if later else None

    def gpus(self, kind: str, unit: str) -> float:
        ref = ref_of_unit(kind, unit)
        if kind == "Pod":
            return _gpus_in(self._of_pod(ref) or self.of_admission(unit))
        names = self._past.names
        asked = self.of_admission(unit) or self._of_job(
            names.top(names.with_its_kind(ref) if kind == "Workload" else ref)
        )
        group = self._case.objects.get(ref) if kind == "PodGroup" else None
        return _gpus_in(asked or (group and amounts(group.get("spec", "minResources"))) or None)

    def of_admission(self, unit: str) -> Amounts | None:
        if logged := logged_amounts(self._logged.get(unit, "")):
            return logged
        workload = self._workloads.get(unit)
        total: Counter[str] = Counter()
        if workload is not None:
            for assigned in records(workload.body, "status", "admission", "podSetAssignments"):
                total.update(amounts(assigned.get("resourceUsage")))
            for own in records(workload.body, "spec", "podSets") if not total else ():
                total.update(times(pod_requests(mapping(own, "template")), number(own, "count", default=1)))
        return dict(total) or None

    def reclaimed(self, unit: str) -> list[Amounts]:
        """What each pod gave back that has finished, and that its admitted job needs no other for."""
        workload = self._workloads.get(unit)
        if workload is None:
            return []
        body = workload.body
        wanted = {
            own.get("name"): number(own, "count", default=1) for own in records(body, "spec", "podSets")
        }
        done = {own.get("name"): number(own, "count") for own in records(body, "status", "reclaimablePods")}
        given_back = []
        for assigned in records(body, "status", "admission", "podSetAssignments") if done else ():
            name = assigned.get("name")
            admitted = number(assigned, "count") or wanted.get(name) or 1
            each = {
                resource: units // admitted
                for resource, units in amounts(assigned.get("resourceUsage")).items()
            }
            given_back += [each] * min(done.get(name, 0), admitted - wanted.get(name, 0) + done.get(name, 0))
        return given_back

    def _of_pod(self, ref: Ref) -> Amounts | None:
        """One that is gone asked for what its siblings ask for, if they are all alike."""
        if pod := self._case.objects.get(ref):
            return self._requests(pod)
        job = self._past.names.top(ref)
        if job not in self._alike:
            asked = self._of_pods(job) or [asked for asked, _ in self._of_roles(job)]
            are_alike = asked and len(set(map(_gpus_in, asked))) == 1
            self._alike[job] = asked[0] if are_alike else None
        return self._alike[job]

    def _requests(self, pod: Obj) -> Amounts | None:
        """Part of a pod proves no zero."""
        position = self._positions.get(id(pod))
        asked = pod_requests(pod.body) if position is None else pods(self._case).requests_of(position)
        return None if pod.partial and not _gpus_in(asked) else asked or {"pods": 1}

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {id(pod): at for at, pod in enumerate(pods(self._case).objects)}

    def _of_pods(self, job: Ref) -> list[Any]:
        if not self._case.objects.of("Pod"):
            return []
        asked = [self._requests(pod.obj) for pod in owners(self._case).pods(job)]
        return [] if None in asked else asked

    def _of_roles(self, job: Ref) -> list[tuple[Amounts, int]]:
        own = roles(self._case).get(job, []) if self._case.objects.get(job) else []
        if any(role.partial for role in own):
            return []
        return [(pod_requests(role.template.pod) or {"pods": 1}, role.wanted) for role in own]

    def _of_job(self, job: Ref) -> Amounts | None:
        total: Counter[str] = Counter()
        for asked, count in self._of_roles(job) or [(asked, 1) for asked in self._of_pods(job)]:
            total.update(times(asked, count))
        return dict(+total) or None

    def queue(self, kind: str, unit: str) -> str:
        objects, ref = self._case.objects, ref_of_unit(kind, unit)
        job = self._past.names.top(ref) if self._workloads else None
        if workload := self._workloads.get(unit) or (job and self._workloads.get(job.path)):
            local = objects.get(
                Ref("LocalQueue", workload.namespace, workload.get("spec", "queueName") or "")
            )
            named = workload.get("status", "admission", "clusterQueue")
            return str(named or (local and local.get("spec", "clusterQueue")) or "")
        obj = objects.get(ref)
        if obj and kind == "Pod":
            index = pods(self._case)
            route = index.pools.routes.meanings[index.route[self._positions[id(obj)]]]
            obj = objects.get(Ref("PodGroup", obj.namespace, route.group or ""))
            if route.queue or obj is None:
                return route.queue or ""
        return str(obj.get("spec", "queue", default="")) if obj else ""
