"""Verdicts on peak memory and on the time to the first step, from the same pairs as the speed."""

import statistics
from collections.abc import Callable

from samestep.run.pair import Pair
from samestep.verify.speed.models import CostVerdict, SideCost

Bounds = Callable[[list[float], float], tuple[float, float] | None]
"""Gets samples and their mean, and gives an interval."""
_MEMORY_MARGIN, _FIRST_STEP_MARGIN = 0.05, 0.25
_NOT_CLEAR: CostVerdict = "inconclusive"


def memory(pairs: list[Pair], bounds: Bounds) -> SideCost | None:
    peaks = [[side.peak_bytes or 0.0 for side in pair.sides] for pair in pairs]
    return _compared(peaks, bounds, _MEMORY_MARGIN)


def first_step(pairs: list[Pair], bounds: Bounds) -> SideCost | None:
    """The interval takes in the first pair, because only that may have found the compiler's cache empty."""
    seconds = [[side.first_step_seconds for side in pair.sides] for pair in pairs]
    return _compared(seconds, bounds, _FIRST_STEP_MARGIN, with_first=True)


def _compared(
    rows: list[list[float]], bounds: Bounds, margin: float, with_first: bool = False
) -> SideCost | None:
    if not rows or not all(map(all, rows)):
        return None
    ratios = [new / old for old, new in rows]
    ratio, verdict = statistics.geometric_mean(ratios), _NOT_CLEAR
    if span := bounds(ratios, ratio):
        low, high = span = (min(span[0], ratios[0]), max(span[1], ratios[0])) if with_first else span
        if low >= 1 / (1 + margin) and high <= 1 + margin:
            verdict = "same"
        elif not (low <= 1 <= high or 1 / (1 + margin) <= ratio <= 1 + margin):
            verdict = "more" if ratio > 1 else "less"
    old, new = (statistics.geometric_mean(side) for side in zip(*rows, strict=True))
    return SideCost(verdict=verdict, ratio=ratio, interval=span, reference=old, candidate=new)
