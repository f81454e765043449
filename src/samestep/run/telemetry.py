"""Samples what a job uses, from outside it."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from samestep.common.processes import descendants, process_status
from samestep.run import nvml
from samestep.run.gpus import Card

_FIRST_INTERVAL = 0.19
_MOST_SAMPLES = 2000
_TICKS = slice(11, 15)  # User and system time, its own and that of the children that it has waited for.
_RESIDENT_PAGES = 21


@dataclass(frozen=True)
class Sample:
    """Over all the job's processes, and over the GPUs that it used."""

    at: float
    cpu_seconds: float
    resident_bytes: int
    gpu_utilisation: float | None
    gpu_bytes: int | None
    milliwatts: int | None
    millijoules: int | None
    throttles: list[str] | None
    neighbours: int | None
    """Processes of others on those GPUs."""


@dataclass(frozen=True)
class _Raw:
    at: float
    cpu_seconds: float
    resident_bytes: int
    contexts: int
    """The most of the job's processes that can have used a GPU so far."""
    readings: list[nvml.GpuReading]


class Sampler:
    def __init__(self, cards: list[Card]) -> None:
        """Make it before the job starts, so that it knows which processes on the GPUs are others'."""
        self._devices = [nvml.Device(card.uuid) for card in cards]
        self._before = [device.processes() or frozenset() for device in self._devices]
        self._own: set[int] = set()
        self._contexts = 1
        self._raw: list[_Raw] = []
        self._interval, self._due = _FIRST_INTERVAL, 0.0

    def sample(self, ancestor: int) -> None:
        """Samples the processes below the ancestor, unless the last sample is recent."""
        if (now := time.monotonic()) < self._due:
            return
        readings = [device.read() for device in self._devices]
        pids = descendants(ancestor)
        self._own.update(pids)
        if self._devices:
            self._contexts = max(self._contexts, sum(map(_has_driver_open, pids)))
        states = [status for pid in pids if (status := process_status(pid))]
        ticks = sum(int(field) for status in states for field in status[_TICKS])
        pages = sum(int(status[_RESIDENT_PAGES]) for status in states)
        seconds, resident = ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")
        self._raw.append(_Raw(now, seconds, resident, self._contexts, readings))
        if len(self._raw) > _MOST_SAMPLES:
            self._raw, self._interval = self._raw[::2], 2 * self._interval
        # On a machine with many processes the search is slow, and must not take a core from the job.
        self._due = now + max(self._interval, 20 * (time.monotonic() - now))

    def samples(self) -> list[Sample]:
        places = range(len(self._devices))
        seen = [{pid for raw in self._raw for pid in raw.readings[i].processes or ()} for i in places]
        known = [i for i in places if seen[i] & self._own]
        # In a container NVML may give the host's process ids. Then the job's are those that are new.
        used = known or [i for i in places if seen[i] - self._before[i]]
        samples = [self._combine(raw, used or [*places], bool(known)) for raw in self._raw]
        # If the job was never listed, NVML shows no processes here, or the job used no GPU.
        return samples if used else [dataclasses.replace(sample, neighbours=None) for sample in samples]

    def _combine(self, raw: _Raw, used: list[int], ids_are_ours: bool) -> Sample:
        readings = [raw.readings[i] for i in used]
        busy = _total(each.utilisation for each in readings)
        events = [each.clock_events for each in readings if each.clock_events is not None]
        throttles = {name for bit, name in nvml.THROTTLES.items() if any(each & bit for each in events)}
        return Sample(
            at=raw.at,
            cpu_seconds=raw.cpu_seconds,
            resident_bytes=raw.resident_bytes,
            gpu_utilisation=None if busy is None else busy / len(readings),
            gpu_bytes=_total(each.memory_bytes for each in readings),
            milliwatts=_total(each.milliwatts for each in readings),
            millijoules=_total(each.millijoules for each in readings),
            throttles=sorted(throttles) if events else None,
            neighbours=_total(self._neighbours(raw, i, ids_are_ours) for i in used),
        )

    def _neighbours(self, raw: _Raw, place: int, ids_are_ours: bool) -> int | None:
        if (listed := raw.readings[place].processes) is None:
            return None
        if ids_are_ours:
            return len(listed - self._own)
        return len(listed & self._before[place]) + max(0, len(listed - self._before[place]) - raw.contexts)


def _has_driver_open(pid: int) -> bool:
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with contextlib.suppress(OSError):
                if os.readlink(entry).startswith(("/dev/nvidia", "/dev/dxg")):
                    return True
    return False


def _total(values: Iterable[int | None]) -> int | None:
    """The sum, or None if any value is missing: a partial sum would be mistaken for the whole."""
    listed = list(values)
    return None if not listed or None in listed else sum(filter(None, listed))
