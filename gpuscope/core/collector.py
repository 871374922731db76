"""Spare Python's garbage collector the work that makes many objects and no garbage."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def age_all_objects() -> None:
    """Count all that exists as long-lived, so that the next collection does not search it."""
    if not gc.get_freeze_count():  # a host's own frozen objects must stay so
        gc.freeze()
        gc.unfreeze()
