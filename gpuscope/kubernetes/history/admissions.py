"""`quota_history` for a queue that admits whole jobs: the sum of the admissions that the input shows."""

from __future__ import annotations

from collections import Counter
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.coded import plain
from gpuscope.core.quantities import to_natural
from gpuscope.core.tables import QUOTA_HISTORY
from gpuscope.core.wording import counted, listed
from gpuscope.engine.case import Case, derived, original
from gpuscope.kubernetes.history.columns import (
    among,
    as_times,
    changes,
    first_given,
    first_in_group,
    is_dated,
    numbered,
    paths,
    stacked,
)
from gpuscope.kubernetes.history.demands import Demands
from gpuscope.kubernetes.history.event_verdicts import timeline_of_waits
from gpuscope.kubernetes.history.happenings import ADMITTED, ENDED, STOPPED
from gpuscope.kubernetes.history.records import RecordOrigin, said
from gpuscope.kubernetes.history.verdicts import logged_verdicts

#: Counted in a queue where the size of some admitted job is not known.
_JOBS = "workloads"
_AT_LEAST = (
    "The use of a queue is summed from its admissions, and is a lower bound: "
    "it leaves out jobs that were admitted before the input begins."
)
STEP_COLUMNS = ["queue", "resource", "job", "units", "at", "source", "line"]
Step = tuple[Any, ...]


def quota_history_table(case: Case) -> pd.DataFrame:
    return QUOTA_HISTORY.concat([case.testimony(QUOTA_HISTORY), _from_admissions(original(case))])


@derived()
def admission_steps(case: Case) -> tuple[list[Step], dict[str, int]]:
    """What each job took of its queue and gave back, and each queue's admissions of unknown size."""
    records = said(case)
    is_told = (records["kind"] == "Workload") | (records["reason"] == "CreatedWorkload")
    may_show_any = is_told.any() or case.objects.of("Workload")
    past = timeline_of_waits(case) if may_show_any else None
    if past is None or not (past.records["what"] == "admitted").any():
        return [], {}
    found, demands = past.happenings, Demands(past)
    is_turn = (found["stage"] == ADMITTED) | (found["stage"] >= STOPPED)
    found = found[is_turn & is_dated(found["at"]) & (found["origin"] != RecordOrigin.RECALLED)]
    # Only a log tells when a job was deleted.
    logged = logged_verdicts(case)
    deleted = plain(logged[among(logged["verdict"], "deleted") & among(logged["kind"], "Workload")])
    deleted = deleted.assign(at=deleted["first"], stage=ENDED, namespace="")
    columns = ["unit", "namespace", "queue", "stage", "at", "source", "line", "origin"]
    found = stacked([found[columns], deleted.loc[is_dated(deleted["at"]), columns]])
    found = found.assign(number=numbered(found["unit"])).sort_values(["number", "at", "stage"])
    found["queue"] = first_given(found["queue"], first_in_group(found["queue"], found["number"].to_numpy()))
    turns = found[columns[:-1]].to_numpy().tolist()
    is_last = np.roll(changes(found["number"]), -1).tolist()
    listed_at = max(found["at"][found["origin"] == RecordOrigin.STATUS], default=0)
    last_admissions = {turn[0]: at for at, turn in enumerate(turns) if turn[3] == ADMITTED}
    finishes = _finishes_of_pods(past.happenings)
    steps: list[Step] = []
    unsized: dict[str, int] = {}
    for at, (unit, namespace, queue, stage, *when) in enumerate(turns):
        # A job that is gone gave its quota back, and nothing tells when.
        is_gone = is_last[at] and case.facts.covers("Workload", namespace) and not demands.has_workload(unit)
        queue = queue or demands.queue("Workload", unit)
        if stage != ADMITTED or not queue or (is_gone and when[0] <= listed_at):
            continue
        asked = demands.of_admission(unit)
        if asked is None:
            unsized[queue] = unsized.get(queue, 0) + 1
        held = Counter({**(asked or {}), _JOBS: 1})
        steps += ((queue, resource, unit, units, *when) for resource, units in held.items())
        until = None if is_last[at] else turns[at + 1][4:]
        if asked and last_admissions[unit] == at:
            # The job's last pods to finish gave these back. What no pod dates counts as never held.
            for freed, finish in zip(
                demands.reclaimed(unit), chain(finishes.get(unit, ()), repeat(when)), strict=False
            ):
                freed_when = max(when, min(finish, until or finish))
                steps += ((queue, resource, unit, -units, *freed_when) for resource, units in freed.items())
                held.subtract(freed)
        if until:
            steps += ((queue, resource, unit, -units, *until) for resource, units in held.items())
    return steps, unsized


def _finishes_of_pods(found: pd.DataFrame) -> dict[str, list[list[Any]]]:
    """By job, the last first."""
    found = found[among(found["what"], "finished") & among(found["kind"], "Pod")]
    found = found.assign(job=paths(found["namespace"], found["job"])).sort_values("at", ascending=False)
    finishes: dict[str, list[list[Any]]] = {}
    for job, *when in found[["job", "at", "source", "line"]].to_numpy().tolist():
        finishes.setdefault(job, []).append(when)
    return finishes


@derived()
def _from_admissions(case: Case) -> pd.DataFrame:
    steps, unsized = admission_steps(case)
    table = _summed([step for step in steps if step[1] != _JOBS or step[0] in unsized])
    if partly := sorted(unsized.keys() & set(table["queue"][table["resource"] != _JOBS])):
        count = counted(sum(unsized[queue] for queue in partly), "admission")
        case.note(f"The amounts in quota_history of {listed(partly)} leave out {count} of unknown size.")
    if len(table) and _may_miss_admissions(case):
        case.note(_AT_LEAST)
    return table


def _may_miss_admissions(case: Case) -> bool:
    """Only a list of Workloads shows a job that ran throughout, and not even that one which has gone."""
    if not case.facts.covers("Workload"):
        return True
    past = timeline_of_waits(case)
    if past is None:
        return False
    found, demands = past.happenings, Demands(past)
    admitted = found[
        (found["stage"] == ADMITTED) & is_dated(found["at"]) & (found["origin"] != RecordOrigin.RECALLED)
    ]
    stopped = found[found["stage"] >= STOPPED]
    stopped = stopped[(stopped["queue"] != "") | stopped["unit"].map(demands.has_workload).astype(bool)]
    first_admitted = admitted.groupby("unit")["at"].min().reindex(stopped["unit"])
    return not (first_admitted.to_numpy() <= stopped["at"].to_numpy()).all()


def _summed(steps: list[Step]) -> pd.DataFrame:
    if not steps:
        return QUOTA_HISTORY.empty()
    rows = pd.DataFrame(steps, columns=STEP_COLUMNS)
    rows = rows.sort_values("at", kind="stable")
    rows["units"] = rows["units"].astype(float).groupby([rows["queue"], rows["resource"]]).cumsum()
    rows = rows.drop_duplicates(["queue", "resource", "at"], keep="last")
    rows = rows[rows.groupby(["queue", "resource"])["units"].diff() != 0]
    return QUOTA_HISTORY.from_columns(
        {name: rows[name].array for name in ("queue", "resource", "source")}
        | {"time": as_times(rows["at"]), "measure": "allocated", "line": rows["line"].mask(rows["line"] == 0)}
        | {"value": list(map(to_natural, rows["resource"], rows["units"]))}
    )
