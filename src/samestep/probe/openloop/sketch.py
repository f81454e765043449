"""A few signed sums that stand for a tensor: the distance of two sketches estimates that of the tensors.

A sketch is linear and summed in float64, so that of an update is the difference of two weights' sketches.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from .hashing import words

SIZE = 16
ZERO, UNKNOWN = [0.0] * SIZE, [math.nan] * SIZE
_GROUPS = 4
_WIDTH = 4093  # A prime, as the signal's period is.
_CHUNK_ROWS = 64


def whole(tensor: Any) -> Any:
    """All of a tensor's values, dense and real. For a DTensor, every rank must call this."""
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "full_tensor")


def sketch(tensor: Any) -> list[float]:
    flat = whole(tensor).reshape(-1)
    rows, rest = divmod(flat.numel(), _WIDTH)
    weights = _row_weights(1 << rows.bit_length(), flat.device)
    folded = flat.new_zeros((_GROUPS, _WIDTH if rows else rest), dtype=torch.float64)
    folded[:, :rest] = weights[:, rows, None] * flat[rows * _WIDTH :].double()
    body = flat[: rows * _WIDTH].view(rows, _WIDTH)
    for start in range(0, rows, _CHUNK_ROWS):
        chunk = body[start : start + _CHUNK_ROWS]
        folded.addmm_(weights[:, start : start + len(chunk)], chunk.double())
    signs = _column_signs(flat.device)[:, :, : folded.shape[1]]
    sums: list[float] = (signs * folded[:, None]).sum(-1).reshape(-1).tolist()
    return sums if math.isfinite(sum(sums)) else [math.inf] * SIZE


@functools.cache
def _row_weights(rows: int, device: Any) -> Any:
    """Near ±1, but not equal to it: equal weights would often cancel a constant exactly."""
    bits = words(rows * _GROUPS, "rows").view(rows, _GROUPS).T
    return ((1 - 2 * (bits & 1)) * (96 + (bits >> 1 & 63))).to(device, torch.float64).contiguous() / 128


@functools.cache
def _column_signs(device: Any) -> Any:
    signs = 1 - 2 * (words(SIZE * _WIDTH, "columns") & 1)
    return signs.to(device, torch.float64).view(_GROUPS, -1, _WIDTH) / 4
