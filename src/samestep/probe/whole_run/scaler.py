"""Keeps a GradScaler from reading the gradients of skipped steps, which say nothing of an overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import taps
from ..modes.choosing import Chooser
from ..patching import replaces


def skip_scaling(
    computes: Callable[[], bool],
    has_skipped: Callable[[], bool],
    chooser: Chooser,
    note: Callable[[list[float]], None],
) -> None:
    """`note` gets the scale and the count of good steps, in each step that is computed."""
    scaler_class = taps.grad_scaler()
    step, unscale, update = scaler_class.step, scaler_class._unscale_grads_, scaler_class.update

    @replaces(scaler_class, "step")
    def noted_step(scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if computes() and scaler.is_enabled():
            note([scaler.get_scale(), scaler._get_growth_tracker()])
        return step(scaler, *args, **kwargs)

    @replaces(scaler_class, "_unscale_grads_")
    def maybe_unscale(scaler: Any, optimizer: Any, factor: Any, found: Any, *args: Any, **kwargs: Any) -> Any:
        if computes():
            return unscale(scaler, optimizer, factor, found, *args, **kwargs)
        return {found.device: found}

    @replaces(scaler_class, "update")
    def maybe_update(scaler: Any, new_scale: Any = None) -> None:
        if not (has_skipped() and new_scale is None and scaler.is_enabled()):
            update(scaler, new_scale)
            return
        # The count of good steps goes on. The scale stays, as it does where it grows and then overflows.
        update(scaler, float(scaler.get_scale()))
        if not chooser.stands_still:
            scaler._growth_tracker.add_(1).remainder_(scaler.get_growth_interval())
