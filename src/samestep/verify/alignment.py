"""Finds which losses of two runs belong to the same step."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from samestep.logs.terms import EXACT, Precision
from samestep.records.models import Record, relative_difference

Place = tuple[float | None, float | None]
"""An epoch and a step."""
Key = tuple[float, ...]


@dataclass(frozen=True)
class Curve:
    places: list[Place]
    losses: list[float]
    precision: Precision = EXACT
    repeats: list[list[float | None]] = field(default_factory=list)
    """The losses of further runs of the same command, at those places."""

    @classmethod
    def of(cls, record: Record) -> Self:
        if log := record.log:
            return cls(log.places, record.losses, log.precision, log.repeats)
        return cls([(None, step) for step in range(1, len(record.losses) + 1)], record.losses)

    def repeated(self) -> Iterator["Curve"]:
        """Each further run, as a curve of its own."""
        for losses in self.repeats:
            places = [place for place, loss in zip(self.places, losses, strict=True) if loss is not None]
            yield Curve(places, [loss for loss in losses if loss is not None], self.precision)

    def has(self, part: int) -> bool:
        return all(place[part] is not None for place in self.places)

    def counts_by_epoch(self) -> bool:
        if not (self.has(0) and self.has(1)):
            return False
        places = [(epoch or 0, step or 0) for epoch, step in self.places]
        resets = [new[1] <= old[1] for old, new in itertools.pairwise(places) if new[0] > old[0]]
        return 2 * sum(resets) > len(resets)

    @property
    def start(self) -> int:
        """The index of the first number. A resumed run logs NaN for the steps that it did not take."""
        return next((i for i, loss in enumerate(self.losses) if not math.isnan(loss)), 0)

    def indexed(self, parts: tuple[int, ...], shift: int = 0) -> dict[Key, int]:
        """Each step's index. If a step comes twice, as after a restart, the later one counts."""
        start = self.start
        keys = ([place[part] or 0 for part in parts] or [i + 1] for i, place in enumerate(self.places))
        return {(*key[:-1], key[-1] + shift): i for i, key in enumerate(keys) if i >= start}


@dataclass(frozen=True)
class Point:
    key: Key
    position: float
    """Its place on a plot's horizontal axis."""
    expected: float
    actual: float
    index: int
    """Its index in the expected curve."""

    @property
    def relative(self) -> float:
        return relative_difference(self.expected, self.actual)


@dataclass(frozen=True)
class Alignment:
    parts: tuple[int, ...] | None
    """Which parts of a place make a key. None if the two count in different things."""
    shift: int = 0
    """Added to the actual curve's steps."""
    points: list[Point] = field(default_factory=list)
    only_expected: list[Key] = field(default_factory=list)
    only_actual: list[Key] = field(default_factory=list)
    not_finite: tuple[Key | None, Key | None] = (None, None)
    """The key of each side's first loss that is not finite, even if the other side lacks that step."""
    superseded: int = 0
    """How many losses a later one of the same step replaced, on the side with more of those."""

    def name(self, key: Key) -> str:
        words = [("epoch", "step")[part] for part in self.parts or ()] or ["record"]
        return " ".join(f"{word} {number:.15g}" for word, number in zip(words, key, strict=True))

    def gaps(self, lacking: list[Key]) -> list[Key]:
        """The keys in `lacking` that are really missing, and not just skipped by a side that logs less."""
        keys = [point.key for point in self.points]
        strides = [new[-1] - old[-1] for old, new in itertools.pairwise(keys) if new[:-1] == old[:-1]]
        if len(strides) < 3:
            return lacking
        usual, gaps = sorted(strides)[(len(strides) - 1) // 2], []
        shared = set(keys)
        # Runs of lacking keys, each with the shared key before it and after it.
        merged = sorted([*keys, *lacking])
        for is_shared, run in itertools.groupby(enumerate(merged), lambda each: each[1] in shared):
            if not is_shared:
                indices = [i for i, _ in run]
                first, last = merged[max(indices[0] - 1, 0)], merged[min(indices[-1] + 1, len(merged) - 1)]
                # At an end, a whole interval without a record is one too many.
                reach = usual * (1 + 1e-9 if first in shared and last in shared else 1 - 1e-9)
                reach = usual if first not in shared and first[-1] == 0 and usual > 1 else reach
                same_epoch = first[:-1] == last[:-1]
                if (last[-1] - first[-1] > reach) if same_epoch else (last[0] - first[0] > 1):
                    gaps += [merged[i] for i in indices]
        return gaps


def align(expected: Curve, actual: Curve, shift: int | None = None) -> Alignment:
    if (parts := _shared_parts(expected, actual)) is None:
        return Alignment(None)
    old = expected.indexed(parts)
    if shift is None:
        shift = _shift(old, actual.indexed(parts))
    new = actual.indexed(parts, shift)
    points = [
        Point(key, i + 1 if key[1:] else key[0], expected.losses[old[key]], actual.losses[new[key]], old[key])
        for i, key in enumerate(sorted(old.keys() & new.keys()))
    ]
    sides = ((expected, old), (actual, new))
    bad = [
        min((key for key, i in keys.items() if not math.isfinite(curve.losses[i])), default=None)
        for curve, keys in sides
    ]
    superseded = max(len(curve.losses) - curve.start - len(keys) for curve, keys in sides)
    only = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
    return Alignment(parts, shift, points, *only, (bad[0], bad[1]), superseded)


def _shared_parts(*curves: Curve) -> tuple[int, ...] | None:
    epochs, steps = (all(curve.has(part) for curve in curves) for part in (0, 1))
    if any(curve.counts_by_epoch() for curve in curves):
        return (0, 1) if epochs and steps else None
    if steps:
        return (1,)
    if epochs:
        old, new = ([epoch or 0 for epoch, _ in curve.places] for curve in curves)
        # An epoch can stand for a step only where each has one record, which is its average.
        whole = not any(epoch % 1 for epoch in old + new)
        if whole and all(len(set(each)) > 0.7 * len(each) for each in (old, new)):
            return (0,)
        # They are printed to 2 decimals.
        return () if all(abs(a - b) < 0.0051 for a, b in zip(old, new, strict=False)) else None
    return None if any(curve.has(0) or curve.has(1) for curve in curves) else ()


def _shift(old: dict[Key, int], new: dict[Key, int]) -> int:
    """What to add to the new steps if one program counts from 0 and the other from 1."""
    if not old or not new or {min(old)[-1], min(new)[-1]} != {0, 1}:
        return 0
    shift = int(min(old)[-1] - min(new)[-1])
    shifted = {(*key[:-1], key[-1] + shift) for key in new}
    return shift if len(shifted & old.keys()) > len(new.keys() & old.keys()) else 0
