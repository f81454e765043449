"""The signal that replaces the gradients.

An element has a sign, three bits of mantissa and an exponent from -6 to -21, which every floating-point
dtype of 16 bits or more holds exactly. Its exponent mostly persists, so that Adam's epsilon shows in the
small elements, and varies a little by step, so that its betas do.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .hashing import PERIOD, key, tiles, words
from .sketch import is_sharded

TYPICAL = 0.0044  # The root mean square.


def write(gradient: Any, name: str, step: int, scale: float, frozen_row: int | None = None) -> Any:
    """Fill the gradient with its signal times `scale`. A sparse one is replaced, and covers every row."""
    in_place = (
        type(gradient) is torch.Tensor and gradient.layout == torch.strided and gradient.is_contiguous()
    )
    full = gradient if in_place else torch.empty(gradient.shape, dtype=gradient.dtype, device=gradient.device)
    flat = (torch.view_as_real(full) if full.is_complex() else full).view(-1)
    for part, values in tiles(flat, _pattern(step, flat.device), key(name)):
        part.copy_(values if scale == 1 else values * scale)
    if frozen_row is not None:
        full[frozen_row] = 0
    if gradient.is_sparse:
        return full.to_sparse(gradient.sparse_dim())
    if is_sharded(gradient):
        full = _shard_like(gradient, full)
    return gradient if in_place else gradient.copy_(full)


@functools.lru_cache(maxsize=8)
def _pattern(step: int, device: Any) -> Any:
    bits = words(PERIOD, "signal", step)
    shift = words(PERIOD, "magnitudes") % 13 + (bits >> 4 & 3)
    numerators = (1 - 2 * (bits & 1)) * ((8 + (bits >> 1 & 7)) << (15 - shift))
    return numerators.to(device, torch.float32) * 2.0**-24


def _shard_like(sharded: Any, full: Any) -> Any:
    mesh = sharded.device_mesh
    # from_local takes the tensor as replicated, from which each rank cuts its shard without a message.
    return type(sharded).from_local(full, mesh, run_check=False).redistribute(mesh, sharded.placements)
