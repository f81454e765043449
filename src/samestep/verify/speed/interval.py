"""An interval for a mean that may be looked at after every sample, and still keeps its error rate.

Half of the error rate goes to the Gaussian-mixture confidence sequence of Wang and Ramdas, "Anytime-valid
t-tests and confidence sequences for Gaussian means with unknown variance" (2023), which holds at every look.
The other half goes to Student's interval, a third narrower, which holds at one look: when the time is up.
"""

import math
import statistics
from collections.abc import Sequence

# Processes can fall into modes, and fewer would too often all share one.
FEWEST_PAIRS = 4
# The mixture's precision. This makes the interval narrowest at the 4 to 10 pairs where most comparisons end.
_PRECISION = 0.1
_WIDEST = math.log(1e6)


def _at_last_look(deviation: float, count: int, error_rate: float) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return deviation * float(stdtrit(count - 1, 1 - error_rate / 2)) / math.sqrt(count)


def _at_any_look(deviation: float, count: int, error_rate: float) -> float:
    ratio = (count + _PRECISION) / _PRECISION
    root = (error_rate**2 / ratio) ** (1 / count)
    if ratio * root <= 1:
        return math.inf
    return deviation * math.sqrt((count - 1) / count * ratio * (1 - root) / (ratio * root - 1))


def interval(
    samples: Sequence[float], estimate: float, error_rate: float, last: bool, count: int | None = None
) -> tuple[float, float] | None:
    """An interval for the geometric mean. With `count`, the one that so many such samples would give."""
    count = count or len(samples)
    if not samples or count < FEWEST_PAIRS:
        return None
    logs = [math.log(sample) for sample in samples]
    radius = _at_last_look if last else _at_any_look
    reach = radius(statistics.stdev(logs) if logs[1:] else 0.0, count, error_rate / 2)
    if reach > _WIDEST:
        return None
    centre = statistics.fmean(logs)
    # The estimate weighs pairs by their time, so it is a little off centre.
    return min(estimate, math.exp(centre - reach)), max(estimate, math.exp(centre + reach))
