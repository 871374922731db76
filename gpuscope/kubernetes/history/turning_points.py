"""The verdicts that start a job's wait, go on with it or end it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuscope.core.coded import is_coded
from gpuscope.core.ordering import stable_order
from gpuscope.engine.state import Ints, Mask
from gpuscope.kubernetes.history.columns import (
    SECOND,
    UNKNOWN,
    among,
    changes,
    chosen,
    first_given,
    first_in_group,
    numbered,
    previous,
    text_codes,
)
from gpuscope.kubernetes.history.records import RecordOrigin
from gpuscope.kubernetes.history.verdict_rows import VAGUE_CAUSE

#: Every job lacks its pods for a moment after it is admitted.
_CREATING_PODS = 60 * SECOND
#: A log repeats a pod's refusal every few minutes at the least, and need not say that the pod is gone.
LONGEST_SILENCE = 3600 * SECOND
#: An autoscaler repeats its own in every round.
_SILENCE_OF_AUTOSCALER = 900 * SECOND
NOT_MENTIONED = "no longer mentioned"
#: The verdicts that end a wait, with the words of `ended_by`.
ENDINGS = {"bound": "placed", "deleted": "deleted", "admitted": "admitted", "reserved": "admitted",
            "created": "admitted", "gone": NOT_MENTIONED, "deactivated": "deactivated",
            "unreserved": "lost its quota"}  # fmt: skip
#: These show that a wait is over, and not since when.
_SIGNS_OF_AN_END = ("started", "finished", "failed", "evicted", "preempted")


class TurningPoints(NamedTuple):
    """Each waiting unit's refusals and what ends them, in order."""

    #: The place among all verdicts.
    row: Ints
    #: The number of its unit.
    number: Ints
    waits: Mask
    #: The number of its unbroken wait.
    wait: Ints

    def take(self, which: Mask) -> TurningPoints:
        places = np.flatnonzero(which)
        return TurningPoints(self.row[places], self.number[places], self.waits[places], self.wait[places])

    def of(self, values: pd.Series[Any]) -> Any:
        """From a column of all verdicts. Of text, only the codes."""
        return (text_codes(values) if is_coded(values) else values.to_numpy())[self.row]


def turning_points(rows: pd.DataFrame, autoscalers: Sequence[str]) -> tuple[pd.DataFrame, TurningPoints]:
    """With the verdicts as they bear on waiting."""
    first, last, origin = (rows[name].to_numpy() for name in ("first", "last", "origin"))
    is_logged, number = origin == RecordOrigin.VERDICT, numbered(rows["unit"])
    is_passing = among(rows["code"], "pods-not-created") & (last - first < _CREATING_PODS) & is_logged
    is_queued, waits = among(rows["kind"], "Workload"), rows["waits"].to_numpy() & ~is_passing
    # Between its real refusals, a queue says that another job came first.
    is_aside = is_queued & among(rows["resource"], "") & among(rows["code"], "queue-quota", "queue-waiting")
    rows = rows.assign(
        vagueness=np.maximum(rows["vagueness"], is_aside * VAGUE_CAUSE),
        verdict=chosen(is_passing, "admitted", rows["verdict"]),
        queue=first_given(rows["queue"], first_in_group(rows["queue"], number)),
    )
    # In a log, losing some pods neither starts nor ends a wait.
    is_sign = (among(rows["verdict"], *_SIGNS_OF_AN_END) & ~is_logged) | among(
        rows["verdict"], "finished", "running"
    )
    has_waited = np.zeros(len(rows), bool)
    has_waited[number[waits]] = True
    kept = np.flatnonzero((waits | is_sign | among(rows["verdict"], *ENDINGS)) & has_waited.take(number))
    keys = number, rows["order"].to_numpy(), rows["tie"].to_numpy()
    kept = kept.take(stable_order(*(key.take(kept) for key in keys)))
    number = number.take(kept)

    def is_amid(refusals: Mask) -> Mask:
        """Whether a verdict came before the last word of an earlier one of these."""
        until = pd.Series(np.where(refusals, last, -1).take(kept)).groupby(number).cummax()
        return first.take(kept) <= until.to_numpy()

    # Making one pod ends no wait but that for leave to make it.
    is_void = among(rows["verdict"], "created").take(kept) & (
        previous(is_queued.take(kept)) | changes(number)
    )
    if (is_standing := rows["ongoing"].to_numpy() & (origin == RecordOrigin.STATUS)).any():
        is_void |= is_amid(is_standing) & (first.take(kept) > UNKNOWN)
    if is_passing.any():
        is_void |= is_amid(waits) & is_passing.take(kept)
    if (is_void := is_void & ~waits.take(kept)).any():
        kept, number = kept[~is_void], number[~is_void]
    waits = waits.take(kept)
    is_new = changes(number) | ~previous(waits)
    if (waits & ~is_new & (first.take(kept) > previous(last.take(kept)) + _SILENCE_OF_AUTOSCALER)).any():
        # After a long silence it is another pod with the same name, unless the log itself had ended.
        until = pd.Series(last.take(kept)).groupby(number).cummax()
        had_lapsed = among(rows["kind"], "Pod") & is_logged & ~rows["ongoing"].to_numpy()
        had_lapsed = previous(had_lapsed.take(kept))
        is_of_scheduler = (
            pd.Series(~among(rows["system"], *autoscalers).take(kept)).groupby(number).transform("any")
        )
        silence = np.where(is_of_scheduler, LONGEST_SILENCE, _SILENCE_OF_AUTOSCALER)
        # Between two files, a part of the log may be missing.
        said, was_silent = np.sort(first[is_logged]), previous(until)
        is_covered = said.searchsorted(was_silent + silence // 4) < said.searchsorted(
            first.take(kept) - silence // 4
        )
        is_covered |= ~changes(text_codes(rows["source"]).take(kept))
        is_new |= waits & had_lapsed & is_covered & (first.take(kept) > was_silent + silence)
    return rows, TurningPoints(kept, number, waits, np.cumsum(is_new))
