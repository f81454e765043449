"""Condenses the errors of one phase into the figures that a report draws."""

import numpy as np

from samestep.records.double import Array
from samestep.verify.models import PhaseProfile, Resolution, TensorError


def phase_profile(
    names: list[str], errors: Array, noise: Array, limits: Array, step: int, blamed: str | None
) -> PhaseProfile:
    """`errors` has a row for each tensor and a column for each step. The next two are spread to it."""
    noise, limits = (np.broadcast_to(each, errors.shape) for each in (noise, limits))
    worst = names.index(blamed) if blamed in names else int(np.nan_to_num(errors / limits)[:, step].argmax())
    usual = np.median(limits, axis=1)

    def figures(row: int, column: int) -> TensorError:
        error, own, limit = (float(f"{each[row, column]:.3g}") for each in (errors, noise, limits))
        return TensorError(tensor=names[row], error=error, noise=own, limit=limit)

    return PhaseProfile(
        resolution=Resolution(
            typical=float(np.median(usual)), worst=usual.max(), worst_tensor=names[usual.argmax()]
        ),
        by_step=[figures(worst, column) for column in range(errors.shape[1])],
        by_tensor=[figures(row, step) for row in range(len(names))],
    )
