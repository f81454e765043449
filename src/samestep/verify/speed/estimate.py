"""The relative speed from the pairs measured so far, and the verdict that it supports."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import Self

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.run.pair import Pair
from samestep.verify.speed.interval import interval
from samestep.verify.speed.models import SideCost, SpeedVerdict
from samestep.verify.speed.side_costs import first_step, memory
from samestep.verify.speed.steady import steady_relatives

ERROR_RATE = 0.05
MIN_TIMED_STEPS = 6
"""A pair counts only if it has this many steps after warm-up."""
FEWEST_STEADY_PAIRS = 6
# A difference as large as the margin is estimated below it half the time, and must still be found.
_NEAR_THE_MARGIN = 0.75
# A held call costs the job up to about twice the guard's own time, with the switches between the two.
_HELD_COST, _MOST_HELD = 2, 0.95

Interval = tuple[float, float] | None


def work_differs(pair: Pair) -> bool:
    """Whether the sides' steps hold different numbers of samples, so that their times do not compare."""
    return len({side.samples for side in pair.sides} - {None}) > 1


def seconds_a_pair(measurement: Measurement) -> float:
    """How long one more pair would take. The first pair takes longer than the rest, and is left out."""
    seconds = measurement.pair_seconds
    return statistics.fmean(seconds[1:]) if seconds[1:] else sum(seconds) / 2


def verdict_of(relative: float, bounds: Interval, margin: float) -> SpeedVerdict:
    """The verdict that the interval supports. It is right whenever the interval holds the true value."""
    if bounds is None:
        return "inconclusive"
    if bounds[0] >= 1 / (1 + margin) and bounds[1] <= 1 + margin:
        return "same"
    least = 1 + _NEAR_THE_MARGIN * margin
    if bounds[0] > 1 and relative > least:
        return "faster"
    return "slower" if bounds[1] < 1 and relative < 1 / least else "inconclusive"


@dataclass(frozen=True)
class Estimate:
    """The usable pairs. A method that is given `count` predicts its final result for that many pairs."""

    pairs: list[Pair]
    demands: Speed
    time_is_up: bool = False

    @classmethod
    def of(cls, measurement: Measurement, demands: Speed) -> Self:
        fewest = 1 if measurement.step_is == "process" else MIN_TIMED_STEPS
        pairs = [pair for pair in measurement.pairs if pair.timed_steps >= fewest and not work_differs(pair)]
        next_end = sum(measurement.pair_seconds) + seconds_a_pair(measurement)
        return cls(pairs, demands, next_end > demands.max_seconds or measurement.method == "logs")

    @property
    def error_rate(self) -> float:
        return ERROR_RATE / self.demands.intervals

    @property
    def steps(self) -> int:
        return sum(pair.timed_steps for pair in self.pairs)

    def seconds(self, side: int) -> float:
        """The side's total, with the stalls shared out evenly so that the totals give the relative speed."""
        totals = self._totals
        shift = math.sqrt(self.relative * totals[1] / totals[0]) if self.is_steady else 1
        return totals[side] / shift if side else totals[side] * shift

    @functools.cached_property
    def _totals(self) -> list[float]:
        return [sum(pair.timed_seconds(side) for pair in self.pairs) for side in (0, 1)]

    @functools.cached_property
    def _steady(self) -> tuple[float, list[float]] | None:
        """Only if the total times bear it out. Otherwise a side may pay a cost of its own at random steps."""
        if len(self.pairs) < FEWEST_STEADY_PAIRS or not (steady := steady_relatives(self.pairs)):
            return None
        plain = self._totals[0] / self._totals[1]
        if abs(math.log(steady[0] / plain)) <= _NEAR_THE_MARGIN * self.demands.margin:
            return steady
        bounds = self._interval(self.relatives, plain, None) if self.time_is_up else None
        return steady if bounds and bounds[0] <= steady[0] <= bounds[1] else None

    @property
    def is_steady(self) -> bool:
        """Whether stalls are left out."""
        return bool(self._steady)

    @property
    def relative(self) -> float:
        return self._steady[0] if self._steady else self._totals[0] / self._totals[1]

    @property
    def relatives(self) -> list[float]:
        return [pair.timed_seconds(0) / pair.timed_seconds(1) for pair in self.pairs]

    def held_share(self, side: int) -> float:
        """The most of the side's time that can be protection's."""
        held = _HELD_COST * sum(pair.held_seconds(side) for pair in self.pairs)
        return min(_MOST_HELD, held / self._totals[side])

    def interval(self, count: int | None = None) -> Interval:
        """It takes in what the relative speed could be without protection."""
        bounds = self._interval(self._steady[1] if self._steady else self.relatives, self.relative, count)
        return _stretched(bounds, (1 - self.held_share(0)) / (1 - self.held_share(1)))

    def step_interval(self, side: int, count: int | None = None) -> Interval:
        means = [pair.timed_seconds(side) / pair.timed_steps for pair in self.pairs]
        bounds = self._interval(means, self.seconds(side) / self.steps, count)
        return _stretched(bounds, 1 - self.held_share(side))

    def _interval(self, samples: list[float], estimate: float, count: int | None) -> Interval:
        return interval(samples, estimate, self.error_rate, self.time_is_up or bool(count), count)

    def verdict(self, count: int | None = None) -> SpeedVerdict:
        return verdict_of(self.relative, self.interval(count), self.demands.margin)

    def side_costs(self, count: int | None = None) -> dict[str, SideCost | None]:
        bounds = functools.partial(self._interval, count=count)
        return {"memory": memory(self.pairs, bounds), "first_step": first_step(self.pairs, bounds)}


def _stretched(bounds: Interval, factor: float) -> Interval:
    return bounds and (bounds[0] * min(1, factor), bounds[1] * max(1, factor))
