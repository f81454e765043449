"""How far apart two values of a course are, and how to say what differs."""

import math
from typing import Literal

import numpy as np

from samestep.records.course import Sums
from samestep.records.double import Array

Kind = Literal["exact", "computed", "reported"]
"""What the script tells the arithmetic, what that computes, or what the script prints or saves of it."""


def relative(old: Array, new: Array, floor: float) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(new - old) / np.fmax(np.fmax(np.abs(old), np.abs(new)), floor)
    is_same = (old == new) | (np.isnan(old) & np.isnan(new))
    return np.where(is_same, 0.0, np.nan_to_num(errors, nan=1.0))


def apart(old: Sums, new: Sums) -> float:
    """The relative distance of the tensors behind two sums."""
    size = math.sqrt(max(old[2], new[2])) or 1.0
    values = np.array([[own[1] / size, own[2] / size**2] for own in (old, new)])
    return float(relative(values[0], values[1], 1.0).max())


def listed(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + more or "none"
