"""Keeps the sides that take turns on one core, and that core busy.

Cores differ in speed. And each time that a virtual core falls idle, its host may give it another real one.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def on_core(place: int | None) -> Iterator[None]:
    """Pins this thread meanwhile. Afterwards it stays there until the kernel has a reason to move it."""
    allowed = sorted(os.sched_getaffinity(0))
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, allowed if place is None else [allowed[place % len(allowed)]])
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, allowed)
