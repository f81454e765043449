"""How coarsely a run rounds, as bits of mantissa: 23 for fp32, 10 for fp16 and TF32, 7 for bf16."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from .hashing import words

FP32 = 23


def bits_of(dtype: Any) -> int:
    """At most fp32's 23, since a float64 run is rarely compared with another float64 run."""
    return min(FP32, round(-math.log2(torch.finfo(dtype).eps))) if dtype.is_floating_point else FP32


def kernel_bits(device: Any, convolutions: bool) -> int:
    """What fp32 kernels really compute in. Measured, since the TF32 switches vary by version and hardware."""
    x = (words(128 * 128, "precision").double() / 2**31 - 1).view(128, 128).to(device)
    operations: list[Callable[[Any], Any]] = [lambda x: x @ x]
    if convolutions:
        operations.append(lambda x: torch.conv2d(x.view(4, 64, 8, 8), x.view(256, 64, 1, 1)))
    error = max(float((run(x.float()) - run(x)).norm() / run(x).norm()) for run in operations)
    return 7 if error > 1e-3 else 10 if error > 3e-5 else FP32
