"""Shows how a speed comparison is coming along, on standard error."""

import threading
import time

from tqdm import tqdm

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.report.text import plural, say
from samestep.verify.speed import phrases
from samestep.verify.speed.estimate import Estimate

_LAYOUT = "|{bar:20}| {n:.0f} of at most {total:g} s: {desc}"


def standing(measurement: Measurement, demands: Speed) -> str:
    """The relative speed so far, such as "1.250x from 3 pairs"."""
    estimate = Estimate.of(measurement, demands)
    if not estimate.pairs:
        return "no figure yet"
    bounds = estimate.interval()
    span = f" ({phrases.span(bounds)})" if bounds else ""
    return f"{estimate.relative:.3f}x{span} from {plural(len(estimate.pairs), 'pair')}"


class Progress:
    """A bar on a terminal, and elsewhere a line for each pair. It draws only between turns."""

    def __init__(self, demands: Speed) -> None:
        self._demands, self._began = demands, time.monotonic()
        tqdm.monitor_interval = 0  # No monitor thread: it would draw while a side is being timed.
        tqdm.set_lock(threading.RLock())  # Its default lock can start a process.
        self._bar = tqdm(
            desc="starting",
            total=demands.max_seconds,
            bar_format=_LAYOUT,
            mininterval=0.5,
            miniters=0,
            dynamic_ncols=True,
            leave=False,
            disable=None,
        )

    def on_pair(self, measurement: Measurement) -> None:
        text, spent = standing(measurement, self._demands), sum(measurement.pair_seconds)
        self._began = time.monotonic() - spent
        if self._bar.disable:
            say(f"  {spent:4.0f} s  {text}")
        else:
            self.on_turn()
            self._bar.set_description_str(text)

    def on_turn(self) -> None:
        self._bar.n = min(time.monotonic() - self._began, self._demands.max_seconds)
        self._bar.update(0)

    def close(self) -> None:
        self._bar.close()
