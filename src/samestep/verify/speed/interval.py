"""An interval for a mean that may be looked at after every sample, and still keeps its error rate.

It is the Gaussian-mixture confidence sequence for normal samples of unknown variance: Wang and Ramdas,
"Anytime-valid t-tests and confidence sequences for Gaussian means with unknown variance" (2023).
"""

import math
import statistics
from collections.abc import Sequence

# Processes can fall into modes, and fewer would too often all share one.
FEWEST_PAIRS = 4
# The mixture's precision. This makes the interval narrowest at the 4 to 10 pairs where most comparisons end.
_PRECISION = 0.1
_WIDEST = math.log(1e6)


def radius(deviation: float, count: int, error_rate: float) -> float:
    """For `count` samples with this standard deviation. Infinite if they are too few."""
    ratio = (count + _PRECISION) / _PRECISION
    root = (error_rate**2 / ratio) ** (1 / max(count, 1))
    if count < FEWEST_PAIRS or ratio * root <= 1:
        return math.inf
    return deviation * math.sqrt((count - 1) / count * ratio * (1 - root) / (ratio * root - 1))


def interval(
    samples: Sequence[float], estimate: float, error_rate: float, count: int | None = None
) -> tuple[float, float] | None:
    """For positive samples, on their logarithms. With `count`, what so many such samples would give."""
    if not samples:
        return None
    logs = [math.log(sample) for sample in samples]
    reach = radius(statistics.stdev(logs) if logs[1:] else 0.0, count or len(logs), error_rate)
    if reach > _WIDEST:
        return None
    centre = statistics.fmean(logs)
    # The estimate weighs pairs by their time, so it is a little off centre.
    return min(estimate, math.exp(centre - reach)), max(estimate, math.exp(centre + reach))
