"""Stops and resumes all the processes of a job, so that none works or spins during the other side's turn."""

import contextlib
import os
import re
import signal
import struct
import time
from collections.abc import Iterable
from pathlib import Path

from samestep.common.processes import descendants


class Freezer:
    def __init__(self, guard: int, tally: Path) -> None:
        """The guard itself stays awake. `tally` gets the seconds spent frozen, for the probe to read."""
        self._guard, self._tally = guard, tally
        self._pids: list[int] = []
        self._listed: list[str] = []
        self._since: float | None = None
        self._total = 0.0

    def freeze(self) -> None:
        if self._since is not None:
            return
        self._since = time.monotonic()
        # The known ones first: a search takes long enough for a worker to gain from it.
        _signal(self._pids, signal.SIGSTOP)
        if (listed := os.listdir("/proc")) == self._listed:  # No process has come or gone.
            return
        stopped, self._listed = set(self._pids), listed
        while new := set(found := descendants(self._guard)) - stopped:
            _signal(new, signal.SIGSTOP)
            stopped |= new
        _signal(stopped - set(found), signal.SIGCONT)  # The id may have passed to another process.
        self._pids = found

    def thaw(self) -> None:
        if self._since is None:
            return
        self._total += time.monotonic() - self._since
        self._since = None
        # In place: a file that is cut short and written again goes to the disk at once.
        with open(os.open(self._tally, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as tally:
            tally.write(struct.pack("d", self._total))
        _signal(reversed(self._pids), signal.SIGCONT)

    @property
    def processes(self) -> int:
        return len(self._pids)

    def private_bytes(self) -> int:
        """The memory that a second copy of the job would need. Mapped files would be shared."""
        total = 0
        for pid in self._pids:
            with contextlib.suppress(OSError):
                text = Path(f"/proc/{pid}/smaps_rollup").read_text()
                total += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text))) * 1024
        return total


def _signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
