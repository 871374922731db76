"""What a report opens with: what happened, why, to whom, for how long, at what cost, and if it is over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import pandas as pd

from gpuscope.answers.answer import Answer
from gpuscope.answers.chart_data.timeline import NO_QUEUE, job_waits, past_of, span_of
from gpuscope.answers.compare import Changes
from gpuscope.answers.overview import JobLine, Overview
from gpuscope.core.tables import TEXT
from gpuscope.core.wording import counted, duration, excerpt, listed, without_uid
from gpuscope.diagnosis.history.tables import gpu_hours
from gpuscope.diagnosis.wording import briefs
from gpuscope.store.snapshot.history import lineage
from gpuscope.views import glance
from gpuscope.views.past_labels import gpu_hours_label, holder_story, span_label, stops_story, waits_story

State = Literal["not over", "over", "not known", "nothing waits", "what-if"]
_MOST_NAMED = 4


class Opening(NamedTuple):
    state: State
    headline: str
    #: By question, with a line for each statement.
    answers: dict[str, str]


def opening_of(answer: Answer, overview: Overview, cards: Sequence[JobLine]) -> Opening:
    story = _Story(answer, overview)
    state, ending = story.ending()
    answers = {
        "What happened": story.events(),
        "Why": story.causes(),
        "To whom": story.victims(),
        "For how long": story.length(),
        "At what cost": story.cost(),
    }
    texts = {question: "\n".join(filter(None, sentences)) for question, sentences in answers.items()}
    if story.blocked or len(story.waits) or len(story.stops):
        texts = {question: text or "The input does not say." for question, text in texts.items()}
        texts["Is it over"] = ending
    if cards and (fixes := cards[0].first.fixes):
        whose = f"For {glance.job_name(cards[0])}: " if len(overview.jobs) > 1 else ""
        proof = "Verified on the model" if fixes[0].verified else "Not verified"
        texts["What to do"] = f"{whose}{fixes[0].summary}.\n{proof}. It is for the {fixes[0].actor} to do."
    return Opening(state, story.headline(), {question: text for question, text in texts.items() if text})


def _cause(code: object) -> str:
    return briefs()[code][1][-1] if isinstance(code, str) and code in briefs() else "Cause not logged"


def _tally(counts: Counter[str]) -> str:
    parts = [f"{name} ({counted(count, 'job')})" for name, count in counts.most_common(_MOST_NAMED)]
    rest = counts.total() - sum(count for _, count in counts.most_common(_MOST_NAMED))
    return listed([*parts, *([f"others ({counted(rest, 'job')})"] if rest else [])], _MOST_NAMED + 1)


class _Story:
    """The present and the past are told apart, since the same wait may be in both."""

    def __init__(self, answer: Answer, overview: Overview) -> None:
        self.answer, self.overview, self.case = answer, overview, overview.case
        self.blocked = [job for job in overview.jobs if job.is_blocked]
        self.past, self.waits = past_of(self.case), job_waits(self.case)
        self.stops = self.past.stops
        self.is_ongoing = self.waits["ongoing"].fillna(False).astype(bool)
        is_past = ~self.is_ongoing & (self.waits["ended_by"].notna() | (not self.blocked))
        self.has_past = bool(is_past.any() or len(self.stops))
        self.tells_waits = len(self.waits) > 0 and (self.has_past or not self.blocked)
        self.waited = [job.forecast["waited"] for job in self.blocked if job.forecast.get("waited")]
        as_of = self.case.facts.as_of
        self.when = f"at {as_of:%Y-%m-%d %H:%M:%S} UTC" if as_of else "when the input was taken"

    def headline(self) -> str:
        if len(self.blocked) == 1 and not self.blocked[0].subject.name:
            return f"A job is not running. {self.blocked[0].brief.text}."
        if self.blocked or self.case.before:
            return glance.headline(self.answer, self.overview)
        if len(self.waits):
            return waits_story(self.waits)
        return stops_story(self.stops) or self.answer.summary

    def events(self) -> Iterator[str]:
        if self.case.before:
            yield f"This is a what-if, on the model. {Changes(lineage(self.case)[0], self.case).summary}"
        if self.blocked:
            gpus = sum(job.gpus for job in self.blocked)
            asking = f", asking for {counted(gpus, 'GPU')}," if gpus else ""
            verb = "would not run" if self.case.before else f"could not run {self.when}"
            yield f"{counted(len(self.blocked), 'job')}{asking} {verb}."
        if self.tells_waits:
            yield ("Over the recorded time, " if self.blocked else "") + waits_story(self.waits, cost=False)
        yield stops_story(self.stops)
        if not self.blocked and not self.has_past:
            yield from (job.first.summary for job in self.overview.jobs[:1])
            yield from (f"Not known: {text}" for text in self.answer.unknown[:1])
        if broken := self.overview.broken_nodes:
            yield f"{counted(len(broken), 'node has', 'nodes have')} GPUs that no job can get."

    def causes(self) -> Iterator[str]:
        if len(self.blocked) == 1:
            yield self.blocked[0].first.summary
        elif self.blocked:
            causes = Counter(job.brief.general for job in self.blocked).most_common()
            yield from (f"{cause} ({counted(jobs, 'job')})." for cause, jobs in causes[:_MOST_NAMED])
            if rest := sum(jobs for _, jobs in causes[_MOST_NAMED:]):
                yield f"Other causes ({counted(rest, 'job')})."
        timed = self.waits[self.waits["seconds"] > 0]
        if not self.tells_waits or timed.empty:
            return
        by_cause = timed.groupby("code", dropna=False)["seconds"].sum()
        share, cause = by_cause.max() / by_cause.sum(), _cause(by_cause.idxmax())
        cause = cause[0].lower() + cause[1:] if cause[1].islower() else cause
        yield f"The main cause of waiting, with {share:.0%} of the time: {cause}."
        longest = timed.nlargest(1, "seconds").to_dict("records")[0]
        if not self.blocked and pd.notna(longest["stopped_by"]):
            yield f"What stopped the job that waited longest: {excerpt(longest['stopped_by']).rstrip('.')}."
        if longest["code"] == "queue-quota" and pd.notna(longest["queue"]) and pd.notna(longest["start"]):
            past = past_of(self.case, longest["queue"])
            resource = longest["resource"] if longest["resource"] in past.resources() else None
            if holder := holder_story(past, resource, (longest["start"], longest["end"])):
                yield f"In the longest wait, the largest known holder of queue {past.queue} was {holder}."

    def victims(self) -> Iterator[str]:
        if any(job.subject.name for job in self.blocked):
            names = list(map(glance.job_name, self.blocked))
            spaces = Counter(job.subject.namespace or "no namespace" for job in self.blocked)
            is_few = len(names) <= _MOST_NAMED
            yield (
                f"Not running: {listed(names)}."
                if is_few
                else f"Not running, by namespace: {_tally(spaces)}."
            )
        if self.has_past or not self.blocked:
            both = pd.concat(table[["job", "queue"]].astype(TEXT) for table in (self.waits, self.stops))
            both = both.dropna(subset="job")
            jobs = both.assign(job=both["job"].map(without_uid)).drop_duplicates("job")
            queues = jobs["queue"].fillna(NO_QUEUE)
            if len(jobs) <= _MOST_NAMED:
                yield f"Delayed: {listed(jobs['job'])}." if len(jobs) else ""
            elif (queues == NO_QUEUE).mean() > 0.5:
                spaces = Counter(job.partition("/")[0] for job in jobs["job"])
                yield f"Delayed at some time, by namespace: {_tally(spaces)}."
            else:
                yield f"Delayed at some time, by queue: {_tally(Counter(queues))}."

    def length(self) -> Iterator[str]:
        if self.waited:
            most = "Up to " if len(self.blocked) > 1 else ""
            yield f"{most}{duration(max(self.waited))} so far."
        is_told = self.tells_waits or not self.waited
        if is_told and self.waits["seconds"].max() > max(self.waited, default=0):
            longest = self.waits.nlargest(1, "seconds").to_dict("records")[0]
            least = "at least " if longest["ongoing"] is True else ""
            yield f"The longest recorded wait took {least}{duration(longest['seconds'])}."
        if is_told and (span := span_of(self.waits["start"], self.waits["end"])):
            yield f"The recorded waits ran from {span_label(*span)}."

    def cost(self) -> Iterator[str]:
        hours = gpu_hours(self.case)
        so_far = [job.gpus * job.forecast.get("waited", 0) / 3600 for job in self.blocked]
        if not self.has_past and sum(so_far):
            least = (
                "At least "
                if any(job.gpus and not own for job, own in zip(self.blocked, so_far, strict=True))
                else ""
            )
            yield f"{least}{gpu_hours_label(sum(so_far))} asked for and not given so far."
            return
        waiting, lost, unmeasured = (hours[name].sum() for name in ("waiting", "lost", "unmeasured"))
        if waiting:
            yield f"{gpu_hours_label(waiting)} asked for and not given."
        if lost:
            yield f"{gpu_hours_label(lost)} of work lost by jobs that were stopped, unless they had saved it."
        if unmeasured and (waiting or lost):
            yield f"That leaves out {counted(unmeasured, 'wait or stop', 'waits or stops')} of unknown size."

    def ending(self) -> tuple[State, str]:
        if self.case.before:
            return "what-if", "A what-if cannot say. Read the cluster again after the change."
        if self.blocked:
            outcomes = Counter(job.forecast.get("outcome") for job in self.blocked)
            never = f" Waiting will not help {counted(outcomes['never'], 'job')}." * bool(outcomes["never"])
            return "not over", f"No, not {self.when}.{never}"
        if still := self.waits[self.is_ongoing]["job"].nunique(dropna=False):
            return "not known", f"Not known: {counted(still, 'job')} still waited when last heard of."
        if self.waits.empty and self.stops.empty:
            return "nothing waits" if self.answer.verdict == "clear" else "not known", ""
        if self.answer.verdict == "clear":
            return "over", f"Yes. Nothing was held back {self.when}."
        last = self.waits.sort_values("end").drop_duplicates("job", keep="last")
        if unseen := last["ended_by"].isna().sum():
            return (
                "not known",
                f"Not known: for {counted(unseen, 'job')}, the input shows no end of the wait.",
            )
        end = last["end"].max()  # missing where the input has only ages
        if len(self.stops) and (pd.isna(end) or (self.stops["time"] > end).any()):
            return "not known", "Not known: the input does not show that every job ran again."
        gone = last["ended_by"].str.startswith("deleted").sum()
        ended = "" if pd.isna(end) else f" The last wait ended at {end:%Y-%m-%d %H:%M:%S} UTC."
        deleted = f" {counted(gone, 'job was', 'jobs were')} deleted while waiting." if gone else ""
        return "over", f"Yes, as far as the input shows.{ended}{deleted}"
