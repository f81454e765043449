"""Chooses the points of a long curve that are worth drawing, so that a plot stays small."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The most points of one curve, and of a whole plot. In SVG, a point takes 25 bytes, and a marker 110 more.
_ON_LINES = (1500, 20_000)
_MARKED = (400, 4500)
_FEWEST = 20


def most_points(curves: int, marked: bool = False) -> int:
    """How many points each curve of a plot may have. `marked` is whether each point has a marker."""
    of_curve, of_plot = _MARKED if marked else _ON_LINES
    return max(_FEWEST, min(of_curve, of_plot // max(1, curves)))


def thinned(most: int, x: ArrayLike, *columns: ArrayLike) -> list[NDArray[np.float64]]:
    """`x` and the columns, at no more than `most` of their points, or 20 if that is more.

    The points are split into even buckets. Each keeps the least and the greatest value of each column, and
    its first value that is not finite. So spikes and gaps remain. There may be one or two columns.
    """
    arrays = [np.asarray(each, float) for each in (x, *columns)]
    count, most = len(arrays[0]), max(most, _FEWEST)
    if count <= most:
        return arrays
    buckets = (most - 2) // 2
    while True:
        kept = np.unique(np.concatenate([[0, count - 1], *(_telling(each, buckets) for each in arrays[1:])]))
        if len(kept) <= most or buckets == 1:
            return [each[kept] for each in arrays]
        buckets = max(1, min(buckets - 1, buckets * most // len(kept)))


def spread(most: int, places: ArrayLike) -> NDArray[np.float64]:
    """At most so many of the rising places of a row of markers. One that lies apart from the rest is kept."""
    array = np.asarray(places, float)
    if len(array) <= most:
        return array
    return array[np.unique(np.round((array - array[0]) / np.ptp(array) * (most - 1)), return_index=True)[1]]


def _telling(values: NDArray[np.float64], buckets: int) -> NDArray[np.intp]:
    size = -(-len(values) // buckets)
    rows = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    finite, starts = np.isfinite(rows), np.arange(0, rows.size, size)
    lowest, highest = np.where(finite, rows, np.inf).argmin(1), np.where(finite, rows, -np.inf).argmax(1)
    extremes = np.concatenate([starts + lowest, starts + highest])
    has_gap = ~finite.all(1)
    # A line does not show a point between two gaps, so an extreme near a gap keeps its neighbours.
    near_gap = extremes[np.tile(has_gap | np.roll(has_gap, 1) | np.roll(has_gap, -1), 2)]
    near_gap = near_gap[finite.ravel()[near_gap]]
    gaps = (starts + finite.argmin(1))[has_gap]
    return np.concatenate([extremes, near_gap - 1, near_gap + 1, gaps]).clip(0, len(values) - 1)
