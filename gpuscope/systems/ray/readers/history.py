"""The past that Ray's output shows: demands across the autoscaler's reports, and the times of tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuscope.core.facts import Facts
from gpuscope.core.log_tables import LAPSES, LOGGED_EVENTS, VERDICTS
from gpuscope.core.objects import ObjectStore
from gpuscope.core.reasons import Reason
from gpuscope.core.records import replace
from gpuscope.core.vectors import added
from gpuscope.engine.case import Case
from gpuscope.engine.intake import Intake
from gpuscope.engine.packing import WHOLE
from gpuscope.systems.ray.kinds import PLACEMENT_GROUP, TASK
from gpuscope.systems.ray.readers.views import DEMANDS, LifeSeen, View
from gpuscope.systems.ray.rules.waiting import waiting_work
from gpuscope.systems.ray.shapes import GPU, key_of, label

_PROGRAM = "ray-autoscaler"
#: Writes what some views show into an intake, as objects.
Writer = Callable[[Sequence[View], Intake], None]


def _demands(report: View) -> Iterator[tuple[str, dict[str, Any], View]]:
    """Each one's name, its columns, and the report as if nothing else waited."""
    for demand in report.demands:
        own = {"kind": TASK, "gpus": demand.request.get(GPU, 0) * demand.count / WHOLE}
        name = label(demand.request) + (" in a placement group" if demand.in_group else "")
        yield name, own | {"evidence": demand.evidence}, replace(report, demands=[demand], groups=[])
    for group in report.groups:
        total = added(bundle.request for bundle in group.bundles)
        own = {"kind": PLACEMENT_GROUP, "gpus": total.get(GPU, 0) * group.count / WHOLE}
        name = f"placement group {label(total)}"
        yield name, own | {"evidence": group.evidence}, replace(report, demands=[], groups=[group])


def _cause(report: View, intake: Intake, write: Writer) -> dict[str, str | None]:
    """What the diagnosis says of that report alone."""
    alone = Intake(intake.systems)
    write([report], alone)
    case = Case(Facts(ObjectStore.from_objects(alone.batches[0].objects)), intake.systems)
    causes = (each for each in waiting_work(case) if isinstance(each, Reason) and each.severity != "info")
    main = next(causes, None)
    return {"code": main.code, "resource": main.resource} if main else {}


def record_demands(views: Sequence[View], intake: Intake, write: Writer) -> None:
    """A run of verdicts for each demand, from the first report that lists it to the first that does not."""
    reports = [view for view in views if view.time and DEMANDS in view.complete]
    runs: list[dict[str, Any]] = []
    open_runs: dict[str, dict[str, Any]] = {}
    causes: dict[object, dict[str, str | None]] = {}
    for report in reversed(reports):
        when = {"first_seen": report.time, "last_seen": report.time, "count": 1}
        free = report.usage and (key_of(report.usage.total), key_of(report.usage.free or {}))
        before, open_runs = open_runs, {}
        for name, own, alone in _demands(report):
            if (key := (name, free, bool(report.launching))) not in causes:
                causes[key] = _cause(alone, intake, write)
            source, line, message = own.pop("evidence")
            run = {"job": name, "verdict": "pending", "message": message, "waits": True, **own, **causes[key]}
            last = before.pop(name, None)
            if last and run.items() <= last.items():
                last.update(last_seen=report.time, count=last["count"] + 1)
            else:
                runs.append(last := run | when | {"source": source, "line": line})
            open_runs[name] = last
        # The report does not tell whether the work was placed or given up.
        gone = {
            "verdict": "gone",
            "message": "no longer pending",
            "source": report.source,
            "line": report.line,
        }
        runs += [{"job": name, "kind": run["kind"], **gone, **when} for name, run in before.items()]
    for run in open_runs.values():
        run["ongoing"] = True
    if len(reports) > 1 and runs:
        program = {"system": _PROGRAM, "plugin": _PROGRAM}
        intake.add_frame(VERDICTS, VERDICTS.from_rows(run | program for run in runs))
    if reports:  # it has all that still waits, whatever a snapshot of earlier reports holds
        intake.add_row(LAPSES, system=_PROGRAM, verdict="pending", job="", until=reports[0].time)


def record_lives(views: Sequence[View], intake: Intake) -> None:
    """The tasks of one function, or the actors of one class, are one job."""
    by_job: dict[tuple[str, str], list[LifeSeen]] = {}
    for life in (life for view in views for life in view.lives):
        by_job.setdefault((life.kind, life.name), []).append(life)
    for (kind, name), lives in by_job.items():
        failures = [life for life in lives if life.error is not None]
        moments = [
            ("submitted", min(((life.created, life) for life in lives if life.created), default=None)),
            ("started", min(((life.started, life) for life in lives if life.started), default=None)),
        ]
        if failures or all(life.ended for life in lives):
            ends = ((life.ended, life) for life in failures or lives if life.ended)
            moments.append(("failed" if failures else "finished", max(ends, default=None)))
        for what, (time, life) in ((what, moment) for what, moment in moments if moment):
            intake.saw_time(time)
            intake.add_row(
                LOGGED_EVENTS,
                first_seen=time,
                last_seen=time,
                kind=kind,
                object=name,
                what=what,
                message=life.error if what == "failed" else None,
                source=life.source,
                line=life.line or None,
            )
