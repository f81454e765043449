"""Step boundaries in time, taken without waiting for the device."""

from __future__ import annotations

import time
from typing import Any

import torch


class HostClock:
    def wait(self) -> None:
        """Wait for the work queued so far."""

    def mark(self) -> Any:
        return time.monotonic()

    def times(self, marks: list[Any]) -> list[float]:
        """The marks, as readings of time.monotonic()."""
        return marks


class CudaClock(HostClock):
    """A mark is a CUDA event. The device stamps it on reaching it, and all are read after the last step."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.wait()
        self._origin = self.mark()
        self._origin.synchronize()
        self._origin_time = time.monotonic()

    def wait(self) -> None:
        torch.cuda.synchronize(self._device)

    def mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def times(self, marks: list[Any]) -> list[float]:
        self.wait()
        times, now, previous = [], self._origin_time, self._origin
        # From each event to the next: CUDA gives float32 milliseconds, too coarse over a whole run.
        for event in marks:
            now += previous.elapsed_time(event) / 1000
            times.append(now)
            previous = event
        return times


def clock_for(device: Any) -> HostClock:
    return CudaClock(device) if device.type == "cuda" else HostClock()
