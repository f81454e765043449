"""Shows how a speed comparison is coming along, on standard error."""

import os
import shutil
import time

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.report.text import plural, say
from samestep.verify.speed import phrases
from samestep.verify.speed.estimate import Estimate

_BAR = 20
_REDRAW_SECONDS = 0.5


def standing(measurement: Measurement, demands: Speed) -> str:
    estimate = Estimate.of(measurement, demands)
    if not estimate.pairs:
        return "no figure yet"
    bounds = estimate.interval()
    span = f" ({phrases.span(bounds)})" if bounds else ""
    return f"{estimate.relative:.3f}x{span} from {plural(len(estimate.pairs), 'pair')}"


class Progress:
    """A bar on a terminal, and elsewhere a line for each pair. It draws only between turns."""

    def __init__(self, demands: Speed) -> None:
        self._demands, self._live = demands, os.isatty(2)
        self._standing, self._spent = "starting", 0.0
        self._since, self._drawn = time.monotonic(), 0.0

    def on_pair(self, measurement: Measurement) -> None:
        self._standing, self._spent = standing(measurement, self._demands), sum(measurement.pair_seconds)
        self._since, self._drawn = time.monotonic(), 0.0
        if self._live:
            self.on_turn()
        else:
            say(f"  {self._spent:4.0f} s  {self._standing}")

    def on_turn(self) -> None:
        now, most = time.monotonic(), self._demands.max_seconds
        if self._live and now - self._drawn > _REDRAW_SECONDS:
            self._drawn, spent = now, self._spent + now - self._since
            bar = "#" * min(_BAR, round(_BAR * spent / most))
            line = f"[{bar:.<{_BAR}}] {spent:.0f} of at most {most:g} s: {self._standing}"
            os.write(2, f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}".encode())

    def close(self) -> None:
        if self._live:
            os.write(2, b"\r\x1b[K")
