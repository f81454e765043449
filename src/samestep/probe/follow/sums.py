"""A few numbers that stand for batches, weights and random states."""

from __future__ import annotations

import functools
import math
import random
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import torch

from ..openloop.forward import is_plain
from ..openloop.hashing import words
from ..tensors import is_readable, local

_HUGE = 1e30
_FOR_NAN = 1e6


def batch_sums(tensors: Iterable[Any]) -> list[float]:
    """The count of elements, a weighted sum, and the sum of squares. All add up over batches and ranks."""
    count, weighted, squares = 0, 0.0, 0.0
    for tensor in (each for each in tensors if is_plain(each) and each.numel() and not each.is_meta):
        values = tensor.detach().double()
        if not (own := _squares(values)) < _HUGE**2:  # Masks hold infinities, or the lowest number.
            values = values.nan_to_num(_FOR_NAN, 0, 0)
            own = _squares(values := values.where(values.abs() < _HUGE, 0.0))
        # A row is one image. For a sequence it is the last dimension, as any of the others may be the batch.
        width = values[0].numel() if values.dim() > 3 else values.shape[-1] if values.dim() > 1 else 1
        weighted += float(values.reshape(-1, width).sum(0) @ _pattern(width, values.device))
        count, squares = count + values.numel(), squares + own
    return [count, weighted, squares]


def sample_sums(batch: Any) -> Any:
    """A number for each sample."""
    rows = batch.detach().reshape(len(batch), -1).double()
    return (rows * _pattern(rows.shape[1], rows.device)).sum(1)


def squares_of(tensors: Iterable[Any]) -> float:
    """Of this rank's part of those that hold floating-point numbers."""
    each = (_squares(local(tensor).double()) for tensor in tensors if is_readable(tensor))
    values = [value for value in each if not value >= _HUGE**2]
    return math.fsum(values) if math.isfinite(sum(values)) else math.nan


def _squares(values: Any) -> float:
    flat = values.reshape(-1)
    return float(flat @ flat)


@functools.lru_cache(maxsize=64)
def _pattern(width: int, device: Any) -> Any:
    return (words(width, "batch").double() / 2**31 - 1).to(device)


def random_states() -> dict[str, int]:
    """A digest of each global generator's state."""
    states = {"torch": torch.get_rng_state().tolist(), "Python": random.getstate()[1]}
    if torch.cuda.is_initialized():
        states["CUDA"] = torch.cuda.get_rng_state().tolist()
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, position, *_ = numpy_random.get_state()
        states["NumPy"] = [*keys.tolist(), position]
    return {name: zlib.crc32(repr(state).encode()) for name, state in states.items()}
