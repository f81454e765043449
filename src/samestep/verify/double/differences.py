"""The relative errors between two runs in float64, by tensor and by step."""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from samestep.records.double import Array, Double, Stage
from samestep.verify.double.pairing import Pair, pair_untrained, pair_weights
from samestep.verify.thresholds import LEAST_CHANGE, LEAST_SCALE, LEAST_SHARE


def relative(old: Array, new: Array, floor: Array | float = 0.0) -> Array:
    """Between totals or moments, whose last column is the sum of squares.

    It is 0 where either was not observed, and infinite where only one is finite.
    """
    with np.errstate(all="ignore"):
        norms = np.sqrt(old[..., -1]), np.sqrt(new[..., -1])
        size = np.where(norms[0] > 0, norms[0], norms[1]) + floor
        sums = np.linalg.norm(new[..., :-1] - old[..., :-1], axis=-1)
        sums /= np.fmax(size, np.linalg.norm(old[..., :-1], axis=-1))
        errors = np.nan_to_num(np.fmax(sums, np.abs(norms[1] - norms[0]) / size), nan=0, posinf=np.inf)
    unseen = np.isnan(norms[0]) | np.isnan(norms[1])
    errors = np.where(np.isinf(norms[0]) != np.isinf(norms[1]), np.inf, errors)
    return np.asarray(np.where(unseen, 0, errors))


def scaled(totals: Array, factor: float) -> Array:
    return np.asarray(totals * np.array([factor, factor, factor**2]))


@dataclass(frozen=True)
class Differences:
    """An array with two dimensions has a row for each pair, and a column for each step."""

    expected: Double
    actual: Double
    least_share: float = field(default=LEAST_SHARE, kw_only=True)

    @property
    def is_rounded(self) -> bool:
        return self.expected.is_rounded or self.actual.is_rounded

    @cached_property
    def pairs(self) -> list[Pair]:
        return pair_weights(self.expected, self.actual)

    def both(self, key: str) -> tuple[Array, Array]:
        old, new = (
            np.array([getattr(getattr(pair, side), key) for pair in self.pairs]) for side in ("old", "new")
        )
        return old, new

    def floor(self, key: str) -> Array:
        old = self.both(key)[0]
        return np.asarray(self.least_share * np.sqrt(np.nan_to_num(old[..., -1], posinf=0).sum(axis=0)))

    @cached_property
    def initial(self) -> Array:
        return relative(*self.both("initial"), self.floor("initial"))[:, 0]

    @cached_property
    def gradients(self) -> Array:
        return relative(*self.both("gradients"), self.floor("gradients"))

    @cached_property
    def raw(self) -> Array:
        """Of the gradients' norms when backward ended."""
        old, new = (np.where(each > 0, each, np.nan)[..., None] for each in self.both("raw"))
        return relative(old, new, LEAST_SHARE * np.sqrt(np.nansum(old[..., 0], axis=0)))

    def factor_before_clipping(self, step: int) -> float:
        """The ratio of the norms that clipping found, or 1 if the sides do not both show them."""
        old, new = (
            [x for stage in run.steps[step] for x in stage.norms] for run in (self.expected, self.actual)
        )
        is_alike = len(old) == len(new) and sum(old) > 0
        return float(np.linalg.norm(new) / np.linalg.norm(old)) if is_alike else 1.0

    @cached_property
    def updates(self) -> Array:
        weights = np.sqrt(self.both("initial")[0][..., -1])
        return relative(*self.both("updates"), self.floor("updates") + LEAST_CHANGE * weights)

    @cached_property
    def untrained(self) -> dict[str, Array]:
        """Of their changes. The first value is as the first backward found it."""
        found = {}
        for name, (old, new) in pair_untrained(self.expected, self.actual).items():
            if old and new:
                sizes = np.stack([np.sqrt(old.values[:, 1]) + np.abs(old.values[:, 0]), old.values[:, 1]], 1)
                changes = [np.diff(each.values, axis=0, prepend=0) for each in (old, new)]
                with np.errstate(all="ignore"):
                    errors = np.abs(changes[1] - changes[0]) / (np.abs(changes[0]) + 1e-5 * sizes)
                found[name] = np.nan_to_num(errors, posinf=1).max(axis=1)
        return found

    def untrained_only_in(self, side: int) -> list[str]:
        pairs = pair_untrained(self.expected, self.actual)
        return [name for name, pair in pairs.items() if not pair[1 - side]]

    @property
    def both_losses(self) -> list[Array]:
        return [_losses(run) for run in (self.expected, self.actual)]

    @cached_property
    def loss_ratios(self) -> Array:
        old, new = self.both_losses
        with np.errstate(all="ignore"):
            return new / old

    @cached_property
    def is_loss_scaled(self) -> bool:
        ratios = self.loss_ratios
        return bool(np.all(ratios >= LEAST_SCALE) or np.all((ratios > 0) & (ratios <= 1 / LEAST_SCALE)))

    @cached_property
    def losses(self) -> Array:
        old, new = self.both_losses
        # A loss whose terms cancel, as with normalised advantages, holds the rounding of those terms.
        size = np.abs(old) + self.floor("gradients") / self.least_share * 1e-3
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(new - old) / size, posinf=np.inf)
        return np.where(np.isfinite(old) & ~np.isfinite(new) & _has_losses(self.actual), np.inf, errors)

    @cached_property
    def is_cut_alike(self) -> bool:
        """Whether both split a step among ranks and micro-batches in the same way."""
        old, new = (
            [[stage.backwards for stage in step] for step in run.steps]
            for run in (self.expected, self.actual)
        )
        return old == new and self.expected.ranks == self.actual.ranks

    def stages(self, step: int, number: int) -> tuple[Stage, Stage]:
        old, new = (
            run.steps[step][min(number, len(run.steps[step]) - 1)] for run in (self.expected, self.actual)
        )
        return old, new

    def places(self, step: int, number: int) -> dict[str, float]:
        """The errors of the inputs and the layers' outputs that both have, in the order of forward."""
        old, new = (stage.seen for stage in self.stages(step, number))
        names = {name: name for name in new if name in old}
        if len(old) == len(new) > len(names):  # The model was wrapped or renamed.
            names = dict(zip(new, old, strict=True))
        return {name: self._place(np.array(old[own]), np.array(new[name])) for name, own in names.items()}

    def _place(self, old: Array, new: Array) -> float:
        error = float(relative(old, new))
        if self.is_cut_alike or not 0 < old[1] * new[1] < np.inf:
            return error
        # What does not depend on the batch, such as a table of positions, counts once for each micro-batch.
        repeats = Fraction(new[1] / old[1]).limit_denominator(64)
        return min(error, float(relative(old * float(repeats), new)))

    def common_factor(self, key: str, step: int, limit: float, rows: list[int] | None = None) -> float | None:
        """The one factor that takes these expected gradients or updates to the actual ones, if any does."""
        old, new = (each[rows or slice(None), step] for each in self.both(key))
        seen = np.isfinite(old[:, 2]) & np.isfinite(new[:, 2])
        if not old[seen, 2].sum():
            return None
        factor = float(np.sqrt(new[seen, 2].sum() / old[seen, 2].sum()))
        left = relative(scaled(old, factor), new, self.floor(key)[step] * factor)
        return factor if left.max() <= limit else None

    def largest(self) -> Array:
        """At each step, of all that training depends on or produces."""
        rows = [*self.gradients, *self.updates, *self.untrained.values()]
        return np.asarray(np.max(rows, axis=0))


def _has_losses(run: Double) -> NDArray[np.bool_]:
    return np.array([any(stage.loss is not None for stage in step) for step in run.steps])


def _losses(run: Double) -> Array:
    sums = np.array([sum(stage.loss or 0.0 for stage in step) for step in run.steps])
    return np.where(_has_losses(run), sums, np.nan)
