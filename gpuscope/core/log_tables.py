"""The schemas of the tables about the past, and of what logs give towards them."""

from __future__ import annotations

from gpuscope.core.tables import AMOUNT, COUNT, FLAG, TEXT, TIME, Schema, schema

# fmt: off
HISTORY = schema("history", time=TIME, namespace=TEXT, job=TEXT, pod=TEXT, what=TEXT, by=TEXT, node=TEXT,
                 message=TEXT)
EPISODES = schema("episodes", system=TEXT, job=TEXT, queue=TEXT, start=TIME, end=TIME, seconds=AMOUNT,
                  ongoing=FLAG, code=TEXT, resource=TEXT, basis=TEXT, stopped_by=TEXT, changed_before=TEXT,
                  ended_by=TEXT, gpus=AMOUNT, gpu_hours=AMOUNT)
GPU_HOURS = Schema("gpu_hours", {
    "queue": TEXT, "code": TEXT, "jobs": COUNT, "count": COUNT, "seconds": AMOUNT, "waiting": AMOUNT,
    "lost": AMOUNT, "unmeasured": COUNT})
LOG_FILES = Schema("log_files", {
    "source": TEXT, "program": TEXT, "first": TIME, "last": TIME, "lines": COUNT, "understood": COUNT,
    "unknown": COUNT, "broken": COUNT, "repeated": COUNT, "outside": COUNT, "truncated": FLAG})
LOG_BREAKS = schema("log_breaks", kind=TEXT, start=TIME, end=TIME, seconds=AMOUNT)

#: Testimony: a log's runs of equal verdicts, with the fields of `engine.runs.Verdict`. `system` is the
#: program, and `ongoing` marks a run that lasts to the end of its log. Older snapshots lack these columns.
VERDICTS = schema("decisions", first_seen=TIME, last_seen=TIME, count=COUNT, job=TEXT, queue=TEXT,
                  plugin=TEXT, verdict=TEXT, message=TEXT, system=TEXT, kind=TEXT, waits=FLAG, code=TEXT,
                  resource=TEXT, gpus=AMOUNT, complaint=TEXT, ongoing=FLAG)
#: Testimony: what a whole log said of objects, as an Event would. A row may stand for a run of equal lines.
#: `what`, `by`, `node` and `queue` come from a catalog entry. `amounts` is as in `cpu=2,nvidia.com/gpu=8`.
LOGGED_EVENTS = schema("logged_events", first_seen=TIME, last_seen=TIME, count=COUNT, kind=TEXT,
                       namespace=TEXT, object=TEXT, type=TEXT, reason=TEXT, message=TEXT, reporter=TEXT,
                       what=TEXT, by=TEXT, node=TEXT, queue=TEXT, amounts=TEXT)
#: Testimony: what a program said of a job before `until` no longer holds, be it a `verdict` or an event with
#: that `reason`. With an empty `job`, that goes for every job.
LAPSES = Schema("lapses", {"system": TEXT, "verdict": TEXT, "reason": TEXT, "job": TEXT, "until": TIME})
# fmt: on

#: Verdicts that neither start nor end a wait.
ASIDES = ("permit", "preempt", "evicted")
