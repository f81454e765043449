"""Adds up what the ranks and the micro-batches of a followed run have noted."""

import math
from collections.abc import Iterable, Sequence

from samestep.records.course import Sums
from samestep.records.journal import Event


def total(forwards: Iterable[Event], name: str) -> Sums:
    rows = [each[name] for each in forwards if name in each]
    count, weighted, squares = map(exact_sum, zip(*rows, strict=True)) if rows else (0.0, 0.0, 0.0)
    return count, weighted, squares


def exact_sum(values: Sequence[float]) -> float:
    """The same in any order."""
    return math.fsum(values) if math.isfinite(plain := sum(values)) else plain
