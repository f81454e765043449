"""Welch's test of whether a candidate is no worse than a margin, at one look or at several."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

from samestep.records.double import Array

ONE_LOOK = 0.025
LOOKS = {3: 0.004, 5: 0.006, 10: 0.01, 20: 0.004, 40: 0.002, 80: 0.001}
"""By the seeds a side, the share of wrong passes that a look may add. Together they stay well under 5%."""
MARGIN_IN_DEVIATIONS = 2
_OF_A_MEASURED_MARGIN = 0.04
_OF_AN_OUTLIER = 0.002


def error_rate(seeds: int) -> float:
    """For a budget that ends between two looks, that of the later."""
    return LOOKS[min((each for each in LOOKS if each >= seeds), default=max(LOOKS))]


@dataclass(frozen=True)
class Test:
    """Larger values are worse."""

    expected: Array
    actual: Array
    error_rate: float
    given_margin: float | None = None

    @property
    def margin(self) -> float:
        return self.given_margin or MARGIN_IN_DEVIATIONS * float(self.expected.std(ddof=1))

    @property
    def difference(self) -> float:
        return float(self.actual.mean() - self.expected.mean())

    def interval(self) -> tuple[float, float]:
        half = self._half_width(len(self.expected), len(self.actual), self.error_rate)
        return self.difference - half, self.difference + half

    def verdict(self) -> Literal["better", "same", "worse", "inconclusive"]:
        low, high = self.interval()
        if high < 0:
            return "better"
        if self._is_within(len(self.expected), len(self.actual), self.error_rate):
            return "same"
        return "worse" if low > self.margin else "inconclusive"

    def hinges_on_an_outlier(self) -> bool:
        """Whether it passes only because an outlier of the reference, by Grubbs's test, widens the margin."""
        if self.given_margin or len(self.expected) < 4 or self.verdict() != "same":
            return False
        farthest = int(np.abs(self.expected - self.expected.mean()).argmax())
        rest, count = np.delete(self.expected, farthest), len(self.expected)
        limit = (
            stats.t.isf(_OF_AN_OUTLIER / (2 * count), count - 2)
            * rest.std(ddof=1)
            * math.sqrt(count / (count - 1))
        )
        is_outlier = 0 < limit < abs(self.expected[farthest] - rest.mean())
        return is_outlier and Test(rest, self.actual, self.error_rate).verdict() not in ("same", "better")

    def seeds_needed(self, is_sequential: bool) -> int | None:
        """The seeds a side with which these means and deviations would give a verdict, if 80 are enough."""
        for seeds in LOOKS if is_sequential else range(2, max(LOOKS) + 1):
            rate = error_rate(seeds) if is_sequential else self.error_rate
            is_worse = self.difference - self._half_width(seeds, seeds, rate) > self.margin
            if seeds > min(len(self.expected), len(self.actual)) and (
                is_worse or self._is_within(seeds, seeds, rate)
            ):
                return seeds
        return None

    def _is_within(self, old: int, new: int, rate: float) -> bool:
        """A margin that was measured on the reference may have come out too large."""
        of_margin = 0 if self.given_margin else self.margin**2 / (2 * (old - 1))
        widths = (
            self._half_width(old, new, rate),
            self._half_width(old, new, _OF_A_MEASURED_MARGIN, of_margin),
        )
        return self.difference + max(widths) < self.margin

    def _half_width(self, old: int, new: int, rate: float, other_variance: float = 0) -> float:
        parts = [float(own.var(ddof=1)) / count for own, count in ((self.expected, old), (self.actual, new))]
        if not sum(parts):
            return 0.0
        freedom = sum(parts) ** 2 / (parts[0] ** 2 / (old - 1) + parts[1] ** 2 / (new - 1))
        return float(stats.t.isf(rate, freedom)) * math.sqrt(sum(parts) + other_variance)


def mean_and_interval(values: list[float]) -> tuple[float | None, tuple[float, float] | None]:
    """Of amounts, which are never negative."""
    if len(values) < 2:
        return next(iter(values), None), None
    mean, half = float(np.mean(values)), float(stats.t.isf(ONE_LOOK, len(values) - 1) * stats.sem(values))
    return mean, (max(0, mean - half), mean + half)
