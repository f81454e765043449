"""Three sums that stand for a gradient or an update, however its parameter is flattened, split or fused.

Each element is weighted by a function of its own weight's value, and not of its position. So the totals of
the parts add up to those of the whole.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from ..tensors import local

ZERO, UNKNOWN = [0.0] * 3, [math.nan] * 3
# Weights that differ by a few hundredths get unrelated factors.
_FREQUENCY = 100.0
_CHUNK = 1 << 18


def totals(tensor: Any, weight: Any, less_weight: bool = False) -> list[float]:
    """The sums of the tensor times a sine of the weight, times its cosine, and times itself."""
    values, weights = local(tensor).reshape(-1), local(weight).reshape(-1)
    if values.shape != weights.shape:
        return UNKNOWN
    sums = values.new_zeros(3, dtype=torch.float64)
    for part, own in zip(values.split(_CHUNK), weights.split(_CHUNK)):
        own = own.to(part.device, torch.float64)
        part, angles = part - own if less_weight else part.double(), own * _FREQUENCY
        sums += torch.stack([part @ angles.sin(), part @ angles.cos(), part @ part])
    found: list[float] = sums.tolist()
    return found if math.isfinite(sum(found)) else [math.inf] * 3


def moments(tensor: Any) -> list[float]:
    """The sum and the sum of squares. Infinities, as in a mask, are left out."""
    values = local(tensor).reshape(-1).double()
    if not math.isfinite(squares := float(values @ values)):
        values = values.where(values.abs() < 1e30, 0.0)
        squares = float(values @ values)
    return [float(values.sum()), squares]
