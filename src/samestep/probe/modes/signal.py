"""The seeded signal that a driven run's optimizer gets in place of the gradients.

An element has a sign, three bits of mantissa and an exponent from -6 to -21, which every floating-point
dtype of 16 bits or more holds exactly. Its exponent mostly persists, so that Adam's epsilon shows in the
small elements, and varies a little by step, so that its betas do.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from ..patching import replaces
from ..summaries import key, words
from ..taps import grad_scaler
from ..tensors import is_sharded

_PERIOD = 65521  # A prime, so that the pattern lines up with no tensor's rows.


def install() -> None:
    # The signal is finite, and a step that one run skips after an overflow would make the runs differ.
    @replaces(grad_scaler(), "_maybe_opt_step")
    def step(scaler: Any, optimizer: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    # A capturable Adam corrects its bias in the dtype of its count of steps. In float32 that rounds beta2,
    # which moves every early update by as much as 1e-4 and harms nothing.
    for name in ("adam", "adamw", "adamax", "nadam", "radam"):
        if hasattr(module := sys.modules[f"torch.optim.{name}"], "_get_scalar_dtype"):
            vars(module)["_get_scalar_dtype"] = lambda is_fused=None: (
                torch.float32 if is_fused else torch.float64
            )


def write(gradient: Any, name: str, step: int, scale: float, frozen_row: int | None = None) -> Any:
    """Fill the gradient with its signal times `scale`. A sparse one is replaced, and covers every row."""
    in_place = (
        type(gradient) is torch.Tensor and gradient.layout == torch.strided and gradient.is_contiguous()
    )
    full = gradient if in_place else torch.empty(gradient.shape, dtype=gradient.dtype, device=gradient.device)
    flat = (torch.view_as_real(full) if full.is_complex() else full).view(-1)
    pattern, filled = (
        _pattern(step, flat.device).roll(-(key(name) % _PERIOD)),
        flat.numel() // _PERIOD * _PERIOD,
    )
    pattern = pattern if scale == 1 else pattern * scale
    flat[:filled].view(-1, _PERIOD).copy_(pattern)
    flat[filled:].copy_(pattern[: flat.numel() - filled])
    if frozen_row is not None:
        full[frozen_row] = 0
    if gradient.is_sparse:
        return full.to_sparse(gradient.sparse_dim())
    if is_sharded(gradient):
        full = _shard_like(gradient, full)
    return gradient if in_place else gradient.copy_(full)


@functools.lru_cache(maxsize=8)
def _pattern(step: int, device: Any) -> Any:
    bits = words(_PERIOD, "signal", step)
    shift = words(_PERIOD, "magnitudes") % 13 + (bits >> 4 & 3)
    numerators = (1 - 2 * (bits & 1)) * ((8 + (bits >> 1 & 7)) << (15 - shift))
    return numerators.to(device, torch.float32) * 2.0**-24


def _shard_like(sharded: Any, full: Any) -> Any:
    mesh = sharded.device_mesh
    # from_local takes the tensor as replicated, from which each rank cuts its shard without a message.
    return type(sharded).from_local(full, mesh, run_check=False).redistribute(mesh, sharded.placements)
