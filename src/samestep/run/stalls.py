"""Tells a job that hangs from one that is slow, so that nobody waits for the whole time limit."""

import os
import time

from samestep.common import processes

_SHARE_OF_TIME_LIMIT = 1 / 20
_IDLE_SHARE_OF_A_CORE = 0.05
_CPU_TIMES = slice(11, 15)


class Stalls:
    """A job has stalled if it neither gets on nor computes, for three times as long as it has worked."""

    def __init__(self, guard: int, time_limit: float) -> None:
        self._guard, self._patience = guard, time_limit * _SHARE_OF_TIME_LIMIT
        self._began = self._active_at = time.monotonic()
        self._progress, self._cpu_seconds = 0, 0.0

    def stalled_for(self, progress: int) -> float:
        """Zero unless it has stalled. `progress` is any number that changes when the job gets on."""
        now = time.monotonic()
        statuses = map(processes.process_status, processes.descendants(self._guard))
        used = sum(int(ticks) for each in statuses for ticks in each[_CPU_TIMES]) / os.sysconf("SC_CLK_TCK")
        is_busy = abs(used - self._cpu_seconds) > 1 + _IDLE_SHARE_OF_A_CORE * (now - self._active_at)
        if is_busy or progress != self._progress:
            self._active_at, self._progress, self._cpu_seconds = now, progress, used
        idle = now - self._active_at
        return idle if idle > max(self._patience, 3 * (self._active_at - self._began)) else 0
