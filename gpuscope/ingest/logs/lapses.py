"""Which of a log's complaints a later line, or a long silence, has ended."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuscope.core.coded import as_plain, plain
from gpuscope.core.log_tables import LAPSES, LOG_FILES, VERDICTS
from gpuscope.engine.log_frames import time_column
from gpuscope.ingest.logs.matching import log_entries
from gpuscope.inputs.logs.clock import NO_TIME, SECOND, to_datetime
from gpuscope.kubernetes.statements.record import STATEMENTS
from gpuscope.messages.log_catalog import LogEntry

#: Releases order the lines of one round differently, so a line clears nothing that was said just before it.
ONE_ROUND = 2 * SECOND


def lapses_in(
    clearings: Mapping[str, Any], programs: Collection[str | None], end: int | None
) -> pd.DataFrame:
    """A verdict ends with a line that clears it, or when its program no longer repeats it."""
    entries = log_entries()
    found: list[tuple[LogEntry, str, int]] = []
    for number in np.unique(clearings.get("entry", [])).tolist():
        line, own = entries[number], (clearings["entry"] == number) & (clearings["last_seen"] != NO_TIME)
        cleared = [each for each in entries if each.system == line.system and each.verdict in line.clears]
        for job, time in zip(
            clearings["job"].filter(own).to_pylist(), clearings["last_seen"][own].tolist(), strict=True
        ):
            found += ((each, job, time - ONE_ROUND) for each in cleared)
    if end is not None:
        found += (
            (each, "", end - each.repeats * SECOND)
            for each in entries
            if each.repeats and each.system in programs
        )
    rows = dict.fromkeys(
        (each.system, each.verdict, each.event, job, to_datetime(at)) for each, job, at in found
    )
    return LAPSES.from_rows(dict(zip(LAPSES.columns, row, strict=True)) for row in rows)


def _have_lapsed(lapses: pd.DataFrame, said: pd.DataFrame, by: str) -> Any:
    """`lapses` is as `LAPSES`. `said` has its `system` and `job`, a `time`, and the column `by`."""
    found = np.zeros(len(said), bool)
    for (system, words), own in lapses.groupby(["system", by]):
        rows = ((said["system"] == system) & (said[by] == words)).to_numpy(bool, na_value=False)
        if rows.any():
            until, times = own.groupby("job")["until"].max(), said["time"].array[rows]
            found[rows] = times < until.reindex(said["job"][rows]).array
            found[rows] |= times < until.get("", pd.NaT)
    return found


def runs_lapsed(lapses: pd.DataFrame, program: str, runs: Mapping[str, Any], rows: Any, by: str) -> Any:
    """Which runs are over, going `by` their verdict or reason. Only the `rows` that are true are tried."""
    found = np.zeros(len(rows), bool)
    if (lapses["system"] == program).any() and len(places := np.flatnonzero(rows)):
        said = {name: as_plain(runs[name].take(places)) for name in ("job", by)}
        said |= {"system": program, "time": time_column(runs["last_seen"].take(places))}
        found[places] = _have_lapsed(lapses, pd.DataFrame(said), by)
    return found


def with_lapses(testimony: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """For logs that were read apart, of which one may end what another left standing."""
    tables = dict(testimony)
    if (lapses := tables.get(LAPSES.name)) is None:
        return tables
    if "ongoing" in (runs := tables.get(VERDICTS.name, pd.DataFrame())):
        said = plain(runs[["system", "verdict", "job"]]).assign(time=runs["last_seen"])
        tables[VERDICTS.name] = runs.assign(ongoing=runs["ongoing"] & ~_have_lapsed(lapses, said, "verdict"))
    if "lapsed" in (rows := tables.get(STATEMENTS.name, pd.DataFrame())):
        programs = dict(tables.get(LOG_FILES.name, LOG_FILES.empty())[["source", "program"]].to_numpy())
        said = rows[["reason", "time"]].assign(
            system=rows["reporter"].fillna(rows["source"].map(programs)),
            job=rows["namespace"] + "/" + rows["object"],
        )
        tables[STATEMENTS.name] = rows.assign(lapsed=rows["lapsed"] | _have_lapsed(lapses, said, "reason"))
    return tables
