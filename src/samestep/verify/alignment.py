"""Finds which losses of two runs belong to the same step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from samestep.logs.terms import EXACT, Precision
from samestep.records.models import FurtherLoss, Logged, Record, relative_difference

Floats = NDArray[np.float64]
Keys = NDArray[np.complex128]
"""Each is epoch + 1j * step, as NumPy sorts complex numbers as pairs. With one part, the real one is 0."""


def masked(rows: list[list[float | None]]) -> list[np.ma.MaskedArray[Any, Any]]:
    return [np.ma.MaskedArray(np.array(row, float), [each is None for each in row]) for row in rows]


def _floats(values: Sequence[float | None]) -> Floats:
    """None becomes NaN, which NumPy does slowly where there are many."""
    return (
        np.full(len(values), np.nan)
        if values and values[0] is None and values.count(None) == len(values)
        else np.array(values, float)
    )


def _no_keys() -> Keys:
    return np.empty(0, complex)


@dataclass(frozen=True)
class Curve:
    places: Floats
    """A row for each loss: its epoch and its step, or NaN where the log does not say."""
    losses: Floats
    precision: Precision = EXACT
    repeats: list[np.ma.MaskedArray[Any, Any]] = field(default_factory=list)
    """The losses of further runs of the same command, at those places."""

    @classmethod
    def of(cls, record: Record) -> Self:
        if log := record.log:
            return cls.logged(log, record.losses)
        steps = np.arange(1.0, len(record.losses) + 1)
        return cls(np.column_stack([steps * np.nan, steps]), _floats(record.losses))

    @classmethod
    def logged(cls, log: Logged | FurtherLoss, losses: list[float]) -> Self:
        places = np.column_stack([_floats([place[i] for place in log.places]) for i in (0, 1)])
        return cls(places, _floats(losses), log.precision, masked(log.repeats))

    def repeated(self) -> Iterator["Curve"]:
        """Each further run, as a curve of its own."""
        for losses in self.repeats:
            yield Curve(self.places[~np.ma.getmaskarray(losses)], losses.compressed(), self.precision)

    def has(self, part: int) -> bool:
        return not np.isnan(self.places[:, part]).any()

    def counts_by_epoch(self) -> bool:
        if not (self.has(0) and self.has(1)):
            return False
        epochs, steps = np.diff(self.places, axis=0).T
        return bool(2 * (steps[epochs > 0] <= 0).sum() > (epochs > 0).sum())

    @property
    def start(self) -> int:
        """The index of the first number. A resumed run logs NaN for the steps that it did not take."""
        return int(np.isnan(self.losses).argmin()) if len(self.losses) else 0

    def indexed(self, parts: tuple[int, ...]) -> tuple[Keys, NDArray[np.intp]]:
        """The steps in order, and their indices. If one comes twice, as after a restart, the later counts."""
        last = self.places[:, parts[-1]] if parts else np.arange(1.0, len(self.losses) + 1)
        keys = ((self.places[:, 0] if parts[1:] else 0) + 1j * last)[self.start :]
        order = np.argsort(keys, kind="stable")
        order = order[np.append(keys[order][1:] != keys[order][:-1], True)[: len(order)]]
        return keys[order], order + self.start


@dataclass(frozen=True)
class Point:
    key: complex
    position: float
    """Its place on a plot's horizontal axis."""
    expected: float
    actual: float

    @property
    def relative(self) -> float:
        return relative_difference(self.expected, self.actual)


@dataclass(frozen=True)
class Alignment:
    parts: tuple[int, ...] | None
    """Which parts of a place make a key. None if the two count in different things."""
    shift: int = 0
    """Added to the actual curve's steps."""
    keys: Keys = field(default_factory=_no_keys)
    """The steps that both have. The next three are in their order."""
    expected: Floats = field(default_factory=lambda: np.empty(0))
    actual: Floats = field(default_factory=lambda: np.empty(0))
    indices: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    """In the expected curve."""
    only_expected: Keys = field(default_factory=_no_keys)
    only_actual: Keys = field(default_factory=_no_keys)
    not_finite: tuple[complex | None, complex | None] = (None, None)
    """The key of each side's first loss that is not finite, even if the other side lacks that step."""
    superseded: int = 0
    """How many losses a later one of the same step replaced, on the side with more of those."""

    def point(self, i: int) -> Point:
        key = complex(self.keys[i])
        position = i + 1 if self.parts == (0, 1) else key.imag
        return Point(key, position, float(self.expected[i]), float(self.actual[i]))

    def name(self, key: complex) -> str:
        words = [("epoch", "step")[part] for part in self.parts or ()] or ["record"]
        numbers = (key.real, key.imag)[-len(words) :]
        return " ".join(f"{word} {number:.15g}" for word, number in zip(words, numbers, strict=True))

    def gaps(self, lacking: Keys) -> Keys:
        """The keys in `lacking` that are really missing, and not just skipped by a side that logs less."""
        if not len(lacking):
            return lacking
        moves = np.diff(self.keys)
        if len(strides := np.sort(moves.imag[moves.real == 0])) < 3:
            return lacking
        usual, after = strides[(len(strides) - 1) // 2], np.searchsorted(self.keys, lacking)
        # The shared keys around each lacking one. Beyond an end, the outermost lacking key stands in.
        bounds = np.concatenate([lacking[:1], self.keys, lacking[-1:]])
        first, span = bounds[after], bounds[after + 1] - bounds[after]
        # At an end, a whole interval without a record is one too many.
        reach = usual * np.where((after > 0) & (after < len(self.keys)), 1 + 1e-9, 1 - 1e-9)
        reach[(after == 0) & (first.imag == 0) & (usual > 1)] = usual
        missing: Keys = lacking[np.where(span.real == 0, span.imag > reach, span.real > 1)]
        return missing


def align(expected: Curve, actual: Curve, shift: int | None = None) -> Alignment:
    if (parts := _shared_parts(expected, actual)) is None:
        return Alignment(None)
    (old, old_at), (new, new_at) = expected.indexed(parts), actual.indexed(parts)
    shift = _shift(old, new) if shift is None else shift
    new = new + 1j * shift
    in_new, in_old = _among(old, new), _among(new, old)
    bad = [
        next(map(complex, keys[~np.isfinite(curve.losses[at])]), None)
        for curve, keys, at in ((expected, old, old_at), (actual, new, new_at))
    ]
    return Alignment(
        parts,
        shift,
        keys=old[in_new],
        expected=expected.losses[old_at[in_new]],
        actual=actual.losses[new_at[in_old]],
        indices=old_at[in_new],
        only_expected=old[~in_new],
        only_actual=new[~in_old],
        not_finite=(bad[0], bad[1]),
        superseded=max(len(c.losses) - c.start - len(keys) for c, keys in ((expected, old), (actual, new))),
    )


def _among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = np.append(ordered, np.nan)[np.searchsorted(ordered, keys)] == keys
    return found


def _shared_parts(*curves: Curve) -> tuple[int, ...] | None:
    epochs, steps = (all(curve.has(part) for curve in curves) for part in (0, 1))
    if any(curve.counts_by_epoch() for curve in curves):
        return (0, 1) if epochs and steps else None
    if steps:
        return (1,)
    if epochs:
        old, new = (curve.places[:, 0] for curve in curves)
        # An epoch can stand for a step only where each has one record, which is its average.
        if all(not (each % 1).any() and len(np.unique(each)) > 0.7 * len(each) for each in (old, new)):
            return (0,)
        # They are printed to 2 decimals.
        return () if (np.abs(old[: len(new)] - new[: len(old)]) < 0.0051).all() else None
    return None if any(curve.has(0) or curve.has(1) for curve in curves) else ()


def _shift(old: Keys, new: Keys) -> int:
    """What to add to the new steps if one program counts from 0 and the other from 1."""
    if not len(old) or not len(new) or {old[0].imag, new[0].imag} != {0, 1}:
        return 0
    shift = int(old[0].imag - new[0].imag)
    return shift if _among(new + 1j * shift, old).sum() > _among(new, old).sum() else 0
