"""The relative speed without the stalls that the machine causes.

Every pair runs the same steps. So a script's own cost comes at the same step in each pair, and a stall
does not. Each step's ratio is therefore a trimmed mean over the pairs, and then all the steps are added up.
"""

import math

import numpy as np
from numpy.typing import NDArray

from samestep.run.pair import Pair

Array = NDArray[np.float64]
_TRIMMED = 0.3
_MOST_BLOCKS = 200


def steady_relatives(pairs: list[Pair]) -> tuple[float, list[float]] | None:
    """The estimate, and a sample for each pair whose spread gives its error. Those are the jackknife's."""
    if len(pairs) < 2 or not all(side.times_each_step for pair in pairs for side in pair.sides):
        return None
    size = math.ceil(max(pair.steps() for pair in pairs) / _MOST_BLOCKS)
    # A step that only a few long pairs reached could not be told from a stall.
    length = sorted(pair.timed_steps for pair in pairs)[-1 - len(pairs) // 3]
    logs = np.array([[_log_blocks(pair, side, size, length) for side in (0, 1)] for pair in pairs])
    whole, count = _log_relative(logs), len(pairs)
    others = np.array([_log_relative(np.delete(logs, i, 0)) for i in range(count)])
    return math.exp(whole), np.exp(whole - (count - 1) * (others - others.mean())).tolist()


def _log_blocks(pair: Pair, side: int, size: int, length: int) -> Array:
    """Very many steps are taken in blocks of that size. A block that was not timed is NaN."""
    steps = np.zeros(size * _MOST_BLOCKS)
    first, seconds = pair.steps(0, pair.warmup), pair.timed_step_seconds(side)[:length]
    steps[first : first + len(seconds)] = seconds
    sums = steps.reshape(-1, size).sum(1)
    return np.log(np.where(sums > 0, sums, np.nan))


def _log_relative(logs: Array) -> float:
    old, new = logs[:, 0], logs[:, 1]
    counts = np.isfinite(old - new).sum(0)
    ratios, lengths = (_trimmed_mean(each[:, counts > 0]) for each in (old - new, (old + new) / 2))
    times = [(counts[counts > 0] * np.exp(lengths + sign * ratios / 2)).sum() for sign in (1, -1)]
    return math.log(times[0] / times[1])


def _trimmed_mean(values: Array) -> Array:
    """Of each column. A value at the edge counts in part, so that one pair more or less changes little."""
    counts, ranks = np.isfinite(values).sum(0), np.arange(len(values))[:, None]
    shares = np.clip(
        np.minimum(ranks + 1, (1 - _TRIMMED) * counts) - np.maximum(ranks, _TRIMMED * counts), 0, 1
    )
    return np.asarray((shares * np.nan_to_num(np.sort(values, 0))).sum(0) / shares.sum(0))
