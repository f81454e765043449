"""Moves the weights by about one rounding unit while forward and backward run.

It flips low bits, which a second flip undoes exactly. So no copy is kept, and the updates stay clean.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch

from .hashing import PERIOD, tiles, words
from .precision import FP32
from .sketch import is_sharded

# The integer type of the same size, and the mantissa's length.
_LAYOUTS = {
    torch.float64: (torch.int64, 52),
    torch.float32: (torch.int32, 23),
    torch.float16: (torch.int16, 10),
    torch.bfloat16: (torch.int16, 7),
}


class Jitter:
    def __init__(self, bits: int | None) -> None:
        """Does nothing without `bits`, the precision to imitate."""
        self._bits = bits
        self._moved: dict[int, tuple[Any, int]] = {}
        self._count = 0

    def apply(self, weights: Iterable[Any]) -> None:
        for weight in weights if self._bits else ():
            if id(weight) not in self._moved and weight.dtype in _LAYOUTS:
                self._count += 1
                self._moved[id(weight)] = (weight, self._count * 7919)
                self._flip(*self._moved[id(weight)])

    def undo(self) -> list[Any]:
        moved, self._moved = self._moved.values(), {}
        for weight, offset in moved:
            self._flip(weight, offset)
        return [weight for weight, _ in moved]

    def _flip(self, weight: Any, offset: int) -> None:
        assert self._bits
        integer, mantissa = _LAYOUTS[weight.dtype]
        # In fp32, long sums add more error than one rounding. Half precision keeps its sums in fp32.
        low_bits = max(1, mantissa - self._bits + (3 if self._bits == FP32 else 0))
        # Through .data, so that autograd does not take it for a change to a tensor that it has saved.
        values = weight._local_tensor.data if is_sharded(weight) else weight.data
        dense = values.contiguous()
        for part, flips in tiles(dense.view(-1), _flips(low_bits, integer, dense.device), offset):
            # Zeros stay, or they would become subnormals, which are slow.
            part.view(integer).bitwise_xor_(flips * (part.abs() >= torch.finfo(part.dtype).tiny))
        if dense is not values:
            values.copy_(dense)


@functools.cache
def _flips(low_bits: int, integer: Any, device: Any) -> Any:
    drawn = min(low_bits, 32)
    return ((words(PERIOD, "jitter") & ((1 << drawn) - 1)) << (low_bits - drawn)).to(device, integer)
