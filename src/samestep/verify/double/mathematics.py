"""Says whether two runs in float64 are the same mathematics, and if not, from which step on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from samestep.records.double import Array
from samestep.verify.double.differences import Differences
from samestep.verify.thresholds import (
    CLEAR,
    CLIPPING_EPSILON,
    EXACT,
    FLIP_GROWTH,
    FLOAT32_CONSTANT,
    NOISE_ROOM,
    SAYS_NOTHING,
    WRONG_SCALE,
)


@dataclass(frozen=True)
class Mathematics:
    differences: Differences
    noise: Array | None = None
    """At each step, the largest error of a second run that began a few rounding units away."""

    @cached_property
    def rounding(self) -> Array:
        """At each step, the largest error that is float64's own."""
        noise = np.zeros(len(self.differences.expected.steps)) if self.noise is None else self.noise
        return np.fmax(EXACT, NOISE_ROOM * np.maximum.accumulate(noise))

    @cached_property
    def steps(self) -> int:
        """How many come before training has amplified rounding so far that it could hide a bug."""
        return int(np.sum(self.rounding <= SAYS_NOTHING))

    @cached_property
    def errors(self) -> Array:
        """At each step that can be judged, the largest one that counts."""
        d, steps = self.differences, self.steps
        rows = [*d.updates, *d.untrained.values()]
        # A loss or a gradient that differs, and moves no weight otherwise, was only scaled or cut otherwise.
        if (d.updates > self.rounding)[:, :steps].any():
            rows += [*d.gradients]
        if d.is_cut_alike and not d.is_loss_scaled:
            rows.append(d.losses)
        return np.asarray(np.max(rows, axis=0)[:steps])

    @property
    def is_exact(self) -> bool:
        return bool(np.all(self.errors <= self.rounding[: self.steps]))

    @cached_property
    def divergence(self) -> tuple[int, float] | None:
        """The first step, from 0, whose error no earlier one explains, and the limit that it passed."""
        d = self.differences
        level = _if_float32(float(d.initial.max()), 10)
        for step in (step for step, error in enumerate(self.errors) if error > self.rounding[step]):
            first = next((error for error in d.places(step, 0).values() if error > self.rounding[step]), 0.0)
            level, gradients = max(level, _if_float32(first)), float(d.gradients[:, step].max())
            if self.rounding[step] < gradients < CLIPPING_EPSILON and self._is_only_clipped_otherwise(step):
                scale = max(d.raw[:, step].max(), abs(d.factor_before_clipping(step) - 1))
                if scale > CLEAR:  # Clipping has all but hidden a wrong scale.
                    return step, float(self.rounding[step])
                level = max(level, gradients)
            # Training does not amplify a small difference into one factor for all gradients.
            if gradients > WRONG_SCALE and d.common_factor("gradients", step, gradients * WRONG_SCALE):
                return step, gradients * WRONG_SCALE
            for error in (gradients, float(self.errors[step])):
                if error > (limit := max(CLEAR, FLIP_GROWTH * level, self.rounding[step])):
                    return step, limit
                level = max(level, error if error > self.rounding[step] else 0)
        return None

    def _is_only_clipped_otherwise(self, step: int) -> bool:
        d = self.differences
        return d.common_factor("gradients", step, self.rounding[step]) is not None


def _if_float32(error: float, room: float = 1) -> float:
    """The error, if it looks like one rounding to float32."""
    return error if EXACT < error < room * FLOAT32_CONSTANT else 0.0
