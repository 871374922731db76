"""The work that jobs lost by being preempted or evicted."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gpuscope.engine.case import Case
from gpuscope.engine.state import Mask
from gpuscope.kubernetes.history.columns import (
    UNKNOWN,
    among,
    changes,
    first_given,
    first_in_group,
    is_dated,
    mapped,
    nearest_among,
    or_missing,
    paths,
    seconds_between,
)
from gpuscope.kubernetes.history.demands import Demands
from gpuscope.kubernetes.history.happenings import ADMITTED, GRACE, PLACED, STARTED, STOPPED, timeline
from gpuscope.kubernetes.history.pod_times import last_started
from gpuscope.kubernetes.history.records import RecordOrigin
from gpuscope.kubernetes.history.reservations import RESERVED
from gpuscope.kubernetes.history.verdicts import verdicts


def _with_pods_that_fell_too(found: pd.DataFrame) -> pd.DataFrame:
    """A job that fails for the loss of a pod loses the work of its other pods as well."""
    job, stage, at = (found[name].to_numpy() for name in ("job_number", "stage", "at"))
    is_pod, has_failed = (found["pod"] != "").to_numpy(bool), among(found["what"], "failed")
    if not (has_failed & ~is_pod).any():
        return found
    is_turn = is_pod & np.isin(stage, (PLACED, STOPPED)) & is_dated(at)
    cause = nearest_among(job, at, has_failed & ~is_pod, is_turn, GRACE, "backward")
    is_fall = (cause >= 0) & (stage[cause] == STOPPED)
    is_last = np.roll(changes(found["subject"].to_numpy()), -1)
    was_running = is_pod & is_last & np.isin(stage, (PLACED, STARTED))
    fall = nearest_among(job, at, was_running, is_fall, direction="forward")
    ended_with = nearest_among(job, at, is_pod & has_failed, is_fall, GRACE)
    fall = np.where((ended_with >= 0) & (at >= at[cause[ended_with]]), ended_with, fall)
    rows, fall = np.flatnonzero(fall >= 0), fall[fall >= 0]
    fallen = found.iloc[rows].assign(
        stage=STOPPED,
        shown=True,
        what=found["what"].array.take(cause[fall]),
        at=np.where(has_failed[rows], at[rows], at[fall]),
    )
    return pd.concat([found, fallen]).sort_index(kind="stable", ignore_index=True)


class _Starts:
    """Since when what was stopped had run. A container may have restarted, and a job's pods differ in age."""

    def __init__(self, demands: Demands, found: pd.DataFrame, is_start: Mask) -> None:
        self._demands = demands
        # A start holds until the next thing that happens to its pod.
        is_last = np.roll(changes(found["subject"].to_numpy()), -1)
        starts = found[["job_number", "unit", "at"]].assign(
            until=np.where(is_last, np.inf, np.roll(found["at"], -1))
        )
        self._starts = starts[is_start & among(found["kind"], "Pod")].sort_values("at", ascending=False)
        self._of_job: dict[Any, Any] = self._starts.groupby("job_number").indices
        self._job_stopped: dict[int, int] = {}

    def of_pod(self, unit: str, start: int, stop: int) -> int:
        pod = self._demands.pod_at(unit, stop)
        return max(start, last_started(pod, stop) if pod else UNKNOWN)

    def of_job(self, job: int, gpus: float, start: int, stop: int) -> int:
        """The mean over its GPUs. `start` is the last of all, and its stops must come in order."""
        since, self._job_stopped[job] = self._job_stopped.get(job, UNKNOWN), stop
        left, shift = gpus, 0.0
        # Events do not show that a pod has ended, so only the newest that make up the job count.
        for _, unit, at, until in self._starts.take(self._of_job.get(job, [])).to_numpy().tolist():
            if since <= at <= stop <= until and left > 0 and (size := self._demands.gpus("Pod", unit)) > 0:
                shift += min(size, left) / gpus * (self.of_pod(unit, at, stop) - start)
                left -= size
        return start + round(shift)


def losses(case: Case) -> pd.DataFrame:
    """A row for each pod or job that was stopped, with the time for which it had run."""
    past = timeline(case)
    found = _with_pods_that_fell_too(past.happenings)
    job, subject, stage, at = (found[name].to_numpy() for name in ("job_number", "subject", "stage", "at"))
    is_stop, is_pod = (stage == STOPPED) & found["shown"].to_numpy(), (found["pod"] != "").to_numpy(bool)
    if not is_stop.any():
        return pd.DataFrame()
    # A stop with no start since the one before it has run for an unknown time.
    is_start = (stage >= ADMITTED) & (stage <= STARTED) & (at > UNKNOWN) & ~among(found["type"], RESERVED)
    own = nearest_among(subject, at, is_stop & is_pod, is_start, direction="backward")
    start = np.where(is_pod, own, nearest_among(job, at, is_stop, is_start, direction="backward"))[is_stop]
    began = np.where((start >= 0) & changes(subject[is_stop], start), at[start], UNKNOWN)
    stops = found.assign(queue=first_given(found["queue"], first_in_group(found["queue"], job)))[is_stop]
    ended = np.where(stops["origin"] == RecordOrigin.RECALLED, UNKNOWN, stops["at"])

    demands, logged = Demands(past), verdicts(case).query("verdict == 'bound'").dropna(subset="gpus")
    # A log tells what it gave a job, which is what the job loses if it is stopped whole.
    asked = verdicts(case).query("verdict != 'bound'").dropna(subset="gpus")
    stated = {**logged.set_index("unit")["gpus"].to_dict(), **asked.set_index("unit")["gpus"].to_dict()}
    gpus = demands.gpus_at(stops, stops["at"].to_numpy())
    gpus = np.where(np.isnan(gpus), stops["unit"].map(stated).to_numpy(float), gpus)
    starts = _Starts(demands, found, is_start)
    for row, (kind, unit, number, stop) in enumerate(
        stops[["kind", "unit", "job_number", "at"]].to_numpy().tolist()
    ):
        if is_dated(began[row]) and kind == "Pod":
            began[row] = starts.of_pod(unit, began[row], stop)
        elif is_dated(began[row]) and gpus[row] > 0:
            began[row] = starts.of_job(number, gpus[row], began[row], stop)
    queue = first_given(stops["queue"], mapped(stops, ("kind", "unit"), demands.queue))
    seconds = seconds_between(began, ended)
    return pd.DataFrame(
        {
            "queue": or_missing(queue),
            "code": stops["what"].array,
            "job": paths(stops["namespace"], stops["job"]).array,
            "seconds": seconds,
            "lost": gpus * seconds / 3600,
        }
    )
