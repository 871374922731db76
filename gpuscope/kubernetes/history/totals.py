"""GPU-hours that jobs spent waiting, and those that they lost by being stopped, by queue and cause."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gpuscope.core.log_tables import GPU_HOURS
from gpuscope.engine.case import Case
from gpuscope.kubernetes.history.columns import (
    among,
    first_given,
    paths,
    split_paths,
)
from gpuscope.kubernetes.history.episodes import waits
from gpuscope.kubernetes.history.event_verdicts import timeline_of_waits
from gpuscope.kubernetes.history.losses import losses


def _jobs_of(case: Case, units: pd.Series[Any]) -> pd.Series[Any]:
    """The pods of one job wait apart, and count as one job."""
    found, past = waits(case), timeline_of_waits(case)
    if found.empty or past is None:
        return units
    own = found.loc[among(found["kind"], "Pod"), ["kind", "unit"]].drop_duplicates()
    namespaces, names = split_paths(own["unit"])
    named = past.names.added_to(own.assign(namespace=namespaces, object=names))
    jobs = paths(namespaces, named["job"]).set_axis(pd.Index(own["unit"]))
    return first_given(jobs.reindex(units, fill_value="").set_axis(units.index), units)


def gpu_hours_table(case: Case, episodes: pd.DataFrame) -> pd.DataFrame:
    waited = episodes[["queue", "code", "job", "seconds"]].assign(waiting=episodes["gpu_hours"], lost=0.0)
    waited["job"] = _jobs_of(case, waited["job"])
    parts = [part for part in (waited, losses(case).assign(waiting=0.0)) if len(part)]
    if not parts:
        return GPU_HOURS.empty()
    rows = pd.concat(parts, ignore_index=True)
    rows["unmeasured"] = rows["waiting"].isna() | rows["lost"].isna()
    groups = rows.groupby(["queue", "code"], dropna=False)
    sums = groups[["seconds", "waiting", "lost", "unmeasured"]].sum(min_count=1)
    sums = sums.assign(jobs=groups["job"].nunique(), count=groups.size()).reset_index()
    largest = sums.assign(total=sums["waiting"] + sums["lost"]).sort_values(
        ["total", "seconds"], ascending=False
    )
    return GPU_HOURS.from_columns({name: largest[name].array for name in GPU_HOURS.columns})
