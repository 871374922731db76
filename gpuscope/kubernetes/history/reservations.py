"""With admission checks, a job is admitted after its quota is reserved. A log calls both "admitted"."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from gpuscope.engine.state import Mask
from gpuscope.kubernetes.history.columns import among, nearest_among, numbered, rows_where, stacked
from gpuscope.kubernetes.history.records import RecordOrigin
from gpuscope.kubernetes.history.verdict_rows import LATE_NEWS

#: The `type` of a log's record of a change of status is the new status, or `pending` for either way.
RESERVED = "quotaReserved"
_STATUSES = (RESERVED, "admitted", "pending")


def with_reservations(seen: pd.DataFrame) -> pd.DataFrame:
    """An admission that is only a reservation gets the type `RESERVED`."""
    is_logged = among(seen["kind"], "Workload") & (seen["origin"] == RecordOrigin.LOG).to_numpy()
    if not is_logged.any():
        return seen
    unit, at = numbered(seen["unit"]), seen["at"].to_numpy()
    is_admission, is_stop = among(seen["what"], "admitted"), among(seen["what"], "preempted", "evicted")
    is_grant = is_logged & is_admission & among(seen["type"], "")
    is_change, is_checked, was_pending = (is_logged & among(seen["type"], each) for each in _STATUSES)
    is_return, is_relayed = was_pending & is_stop, was_pending & is_admission

    change = nearest_among(unit, at, is_grant, is_change, LATE_NEWS)
    # Without that line, the event of the admission shows it by coming late, with no stop between.
    is_event = is_logged & is_admission & among(seen["reason"], "Admitted")
    is_late = is_event & (nearest_among(unit, at, is_event, is_grant, LATE_NEWS) < 0)
    is_prompt = nearest_among(unit, at, is_grant, is_event, LATE_NEWS) >= 0
    after = nearest_among(unit, at, is_grant & ~is_prompt, is_event | is_stop, direction="forward")
    is_reserved = (change >= 0) | np.append(is_late, False)[after]

    # A job is pending again once its pods have ended, which may be long after it was stopped.
    before = nearest_among(unit, at, is_return, is_grant | (is_stop & ~is_return), direction="backward")
    is_told = np.append(is_stop, False)[before]
    is_told |= nearest_among(unit, at, is_return, is_stop & ~is_return, LATE_NEWS) >= 0
    is_told |= nearest_among(unit, at, is_relayed, is_grant, LATE_NEWS) >= 0
    is_told[change[change >= 0]] = True
    seen = seen.assign(type=seen["type"].mask(is_reserved, RESERVED))
    return rows_where(seen.assign(message=seen["message"].mask(was_pending | is_checked, "")), ~is_told)


def tells_of_checks(records: pd.DataFrame) -> Mask:
    """An admission's event may be lost, so its absence shows a wait only for a job that has checks."""
    reasons = filter(re.compile("AdmissionCheck|ProvisioningRequest").search, records["reason"].unique())
    is_admission = among(records["reason"], "Admitted")
    is_late = np.zeros(len(records), bool)
    is_late[is_admission] = records["message"][is_admission].str.contains("reservation was [1-9]")
    return among(records["reason"], *reasons) | is_late


def before_checks(reservations: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    """Of the events of reservations, those that a stop follows, or a late admission, or nothing."""
    both = stacked([reservations, seen])
    unit, at, last = numbered(both["unit"]), both["at"].to_numpy(), both["last"].to_numpy()
    is_own = np.arange(len(both)) < len(reservations)
    is_admission = among(both["what"], "admitted") & ~is_own
    has_run = among(both["what"], "placed", "started", "finished")
    after = nearest_among(unit, at, is_own, ~is_own & ~among(both["what"], "submitted"), direction="forward")
    is_told = np.append(has_run, False)[after]
    is_told |= nearest_among(unit, at, is_own, is_admission, LATE_NEWS) >= 0
    # A series of admissions keeps only its first time and its last.
    series = nearest_among(unit, at, is_own, is_admission & (last > at), direction="backward")
    is_told |= (series >= 0) & (last[series] >= at)
    return rows_where(both, is_own & ~is_told)
