"""What changed between two cases: before and after an incident, or a what-if."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import pandas as pd

from gpuscope.changes.drain_plan import Move, drain_plan, drain_summary, moves_table
from gpuscope.changes.forecast import preemption_remarks, sure_preemption
from gpuscope.changes.line import FOR_ROOM
from gpuscope.changes.trial import BLIND_SPOTS
from gpuscope.changes.turns import Turns, take_turns
from gpuscope.core.objects import Json, Obj
from gpuscope.core.refs import Ref
from gpuscope.core.tables import CAPACITY, QUOTAS, TEXT, Schema
from gpuscope.core.wording import listed
from gpuscope.diagnosis.by_name import running_check
from gpuscope.diagnosis.gates import diagnose, diagnose_job
from gpuscope.diagnosis.wording import sentences
from gpuscope.engine.case import Case
from gpuscope.engine.preemption import Preemption
from gpuscope.ingest.logs.comparing import log_changes, logged_state, was_placed
from gpuscope.kubernetes.cycle import waiting_jobs

_NAMED = {"kind": TEXT, "namespace": TEXT, "name": TEXT}
_JOBS = Schema("jobs", _NAMED | dict.fromkeys(("before", "after", "causes_before", "causes_after"), TEXT))
_OBJECTS = Schema("objects", _NAMED | {"change": TEXT, "fields": TEXT})
_RUNS = ("clear", "running")


class Changes:
    def __init__(self, before: Case, after: Case) -> None:
        self._before = before
        self._after = after

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """Each job that waits on either side: `blocked`, `clear`, `undetermined`, `running` or `absent`."""
        diagnoses = (diagnose(self._before), diagnose(self._after))
        subjects = {found.subject for diagnosis in diagnoses for found in diagnosis.blockers}
        subjects |= {check.subject for diagnosis in diagnoses for check in diagnosis.checks if check.subject}
        # The model cannot show that a change lifts a cause which it does not see.
        blind = BLIND_SPOTS if self._after.facts.hypothetical else ()
        unseen = {found.subject for found in diagnoses[0].findings if found.code in blind}
        rows = []
        for subject in sorted(subjects, key=str):
            row: Json = subject._asdict()
            for side, case in (("before", self._before), ("after", self._after)):
                row[side], row[f"causes_{side}"] = _state(case, subject)
            if subject in self._preempting:
                row["after"], row["causes_after"] = "clear", None
            if (row["before"], row["after"]) == ("blocked", "clear") and subject in unseen:
                row["after"] = "undetermined"
            rows.append(row)
        return _JOBS.from_rows(rows)

    @cached_property
    def _preempting(self) -> dict[Ref, Preemption]:
        """The jobs that a what-if lets start by preempting."""
        if not self._after.facts.hypothetical:
            return {}
        now, then, found = waiting_jobs(self._after), waiting_jobs(self._before), {}
        causes = (each for each in diagnose(self._after).findings if each.code in FOR_ROOM)
        for subject in dict.fromkeys(each.subject for each in causes if each.subject in now):
            # A drain helps no job that it leaves as it was, and thousands may wait.
            if self._moves and subject in then and now[subject].pod_sets == then[subject].pod_sets:
                continue
            preemption = sure_preemption(self._after, now[subject])
            if preemption and not (subject in then and sure_preemption(self._before, then[subject])):
                found[subject] = preemption
        return found

    @cached_property
    def _moves(self) -> list[Move]:
        return drain_plan(self._before, self._after)

    @property
    def drain(self) -> pd.DataFrame:
        """A row for each pod that a what-if takes off a drained or removed node, the gravest first.

        `outcome` is `blocked`, `lost`, `fails`, `waits`, `unknown`, `preempts` or `moves`.
        """
        return moves_table(self._moves)

    @property
    def runnable(self) -> list[str]:
        """Jobs that were blocked, and now run or are proven to pass every gate, each judged alone."""
        return _names(self.jobs[(self.jobs["before"] == "blocked") & self.jobs["after"].isin(_RUNS)])

    @property
    def blocked(self) -> list[str]:
        """Jobs that are blocked now and were not before."""
        return _names(self.jobs[(self.jobs["before"] != "blocked") & (self.jobs["after"] == "blocked")])

    @property
    def together(self) -> list[str]:
        """Waiting jobs that can all start at once, if they take turns by priority and then by age."""
        return _paths(self._turns.together)

    @property
    def crowded_out(self) -> list[str]:
        """Waiting jobs that have no blocker alone, but have one once those before them have started."""
        return _paths(self._turns.crowded_out)

    @cached_property
    def _turns(self) -> Turns:
        before, after = self.jobs["before"], self.jobs["after"]
        doubted = (after == "undetermined") & (before != after) & self._after.facts.covers("Node")
        clear = [job for job in _refs(self.jobs[after == "clear"]) if job not in self._preempting]
        return take_turns(self._after, clear, _refs(self.jobs[doubted]))

    @cached_property
    def objects(self) -> pd.DataFrame:
        """Objects that only one side has (`added`, `removed`), or whose spec, labels or phase `changed`."""
        before, after = (
            {(obj.group, obj.ref): obj for obj in case.objects if obj.kind != "Event"}
            for case in (self._before, self._after)
        )
        rows = []
        for key in sorted(before.keys() | after.keys(), key=str):
            old, new = before.get(key), after.get(key)
            if old is None or new is None:
                rows.append(key[1]._asdict() | {"change": "removed" if old else "added"})
            elif fields := _changed_fields(old, new):
                rows.append(key[1]._asdict() | {"change": "changed", "fields": ", ".join(fields)})
        return _OBJECTS.from_rows(rows)

    @cached_property
    def quotas(self) -> pd.DataFrame:
        """Each measure of `quotas` whose value differs, with `before` and `after`."""
        keys = ["system", "namespace", "queue", "flavor", "resource"]
        return self._differences(QUOTAS, keys, ["limit", "effective_limit", "deserved", "used", "requested"])

    @cached_property
    def capacity(self) -> pd.DataFrame:
        """Each measure of `capacity` whose value differs, with `before` and `after`."""
        return self._differences(CAPACITY, ["system", "node", "resource"], ["allocatable", "requested"])

    @property
    def summary(self) -> str:
        gone = self._went("blocked", "absent")
        ended = [job for job in gone if was_placed(self._after, job)]
        groups = {
            "Can run now": self.runnable,
            "New, and can run": self._went("absent", "clear"),
            "Has room to start": self._went("running", "clear"),
            "Ran and ended": ended,
            "Newly blocked": self.blocked,
            "Still blocked": self._went("blocked", "blocked"),
            "No blocker left, but the input cannot prove that it runs": self._went("blocked", "undetermined"),
            "Needs a node, and the input cannot prove that it gets one": self._went(
                "running", "undetermined"
            ),
        }
        # The drain plan and the victims say more of these jobs.
        drained = {move.job.path for move in self._moves}
        told = drained | {job.path for job in self._preempting}
        groups = {title: [name for name in names if name not in told] for title, names in groups.items()}
        said = [*drain_summary(self._before, self._moves), *self._preemptions(but=drained)]
        said += [f"{title}: {listed(names, 6)}." for title, names in groups.items() if names]
        crowding = () if drained else self._crowding()
        return " ".join(
            [*(said or ["No job's verdict changed."]), *crowding, *log_changes(self._before, self._after)]
        )

    def _preemptions(self, but: set[str]) -> Iterator[str]:
        jobs = [job for job in self._preempting if job.path not in but]
        if len(jobs) > 1:
            yield f"Can run by preempting: {listed(_paths(jobs), 6)}."
        elif jobs:
            yield f"{jobs[0].path} can run."
            remarks = preemption_remarks(self._after, self._preempting[jobs[0]])
            yield from sentences(list(remarks), self._after.systems)

    def _went(self, before: str, after: str) -> list[str]:
        return _names(self.jobs[(self.jobs["before"] == before) & (self.jobs["after"] == after)])

    def _crowding(self) -> Iterator[str]:
        first = listed(_paths(self._turns.first), 6)
        if self.crowded_out:
            yield f"Not all at once: starting {first} leaves no room for {listed(self.crowded_out, 6, 'or')}."
        if unsettled := _paths(self._turns.unsettled):
            yield f"Judged alone only, and not beside {first}: {listed(unsettled, 6)}."

    def _differences(self, schema: Schema, keys: list[str], measures: list[str]) -> pd.DataFrame:
        before, after = (
            case.table(schema).melt(keys, measures, var_name="measure", value_name=side)
            for side, case in (("before", self._before), ("after", self._after))
        )
        both = before.merge(after, how="outer", on=[*keys, "measure"]).astype({"measure": TEXT})
        same = (both["before"] == both["after"]) | (both["before"].isna() & both["after"].isna())
        return both[~same].reset_index(drop=True)


def _state(case: Case, subject: Ref) -> tuple[str, str | None]:
    own = diagnose(case).about([subject])
    if own.blockers or own.checks:
        diagnosis = diagnose_job(case, [subject])
        return diagnosis.verdict, ", ".join(dict.fromkeys(found.code for found in diagnosis.blockers)) or None
    if running_check(case, subject.path):
        return "running", None
    if case.objects.get(subject) is None and (state := logged_state(case, subject)):
        return state, None
    had_it = case.before is not None and case.before.objects.get(subject) is not None
    gone = case.objects.get(subject) is None and (
        had_it or case.facts.covers(subject.kind, subject.namespace)
    )
    return "absent" if gone else "undetermined", None


def _names(jobs: pd.DataFrame) -> list[str]:
    return _paths(_refs(jobs))


def _refs(jobs: pd.DataFrame) -> list[Ref]:
    rows = jobs[list(_NAMED)].itertuples(index=False)
    return [Ref(kind, None if pd.isna(space) else space, name) for kind, space, name in rows]


def _paths(jobs: Iterable[Ref]) -> list[str]:
    return list(dict.fromkeys(job.path for job in jobs))


def _changed_fields(old: Obj, new: Obj) -> list[str]:
    if old is new or old.content == new.content:
        return []
    specs = (old.get("spec", default={}), new.get("spec", default={}))
    paths: list[tuple[str, ...]] = [("spec", key) for key in sorted(specs[0].keys() | specs[1].keys())]
    paths += [("metadata", "labels"), ("status", "phase"), ("status", "allocatable"), ("data",)]
    return [".".join(path) for path in paths if old.get(*path) != new.get(*path)]
