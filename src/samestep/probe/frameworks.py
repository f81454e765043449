"""Gets the loss from the frameworks that change it before backward: DeepSpeed and Megatron-LM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .losses import Losses
from .patching import after_import, replaces, untraced

CurrentLosses = Callable[[], Losses]


def watch(losses: CurrentLosses) -> None:
    after_import("deepspeed.runtime.engine", lambda module: _watch_deepspeed(module.DeepSpeedEngine, losses))
    after_import("megatron.core.pipeline_parallel.schedules", _keep_last_stages_loss)
    after_import(
        "megatron.core.optimizer.optimizer",
        lambda module: watch_scaling(getattr(module, "MegatronOptimizer", None), "scale_loss", losses),
    )


def watch_scaling(owner: Any, name: str, losses: CurrentLosses) -> None:
    """For a method that multiplies a loss by the scale of fp16, if this version has it."""
    if not (original := getattr(owner, name, None)):
        return
    scaled_from = untraced(lambda scaled, loss: losses().scaled_from(scaled, loss))

    @replaces(owner, name)
    def scale(self: Any, *args: Any, **kwargs: Any) -> Any:
        scaled = original(self, *args, **kwargs)
        scaled_from(scaled, (*args, *kwargs.values())[0])
        return scaled


def _watch_deepspeed(engine: Any, losses: CurrentLosses) -> None:
    """Some versions divide the loss by the steps of accumulation, and some its gradient."""
    original, on_gradient = engine.backward, getattr(engine, "_backward_prologue_per_tensor", None)
    watch_scaling(engine, "scale", losses)

    @replaces(engine, "backward")
    def backward(self: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        divisor = self.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else 1
        with losses().given(loss, divisor):
            return original(self, loss, *args, **kwargs)

    if on_gradient:  # The script may call the loss's own backward.

        @replaces(engine, "_backward_prologue_per_tensor")
        def divide(self: Any, gradient: Any) -> Any:
            if (divided := on_gradient(self, gradient)) is not gradient:
                losses().divide(self.gradient_accumulation_steps())
            return divided


def _keep_last_stages_loss(schedules: Any) -> None:
    """Megatron-LM swaps each stage's output for one element of garbage, even where that is the loss."""
    if not (original := getattr(schedules, "deallocate_output_tensor", None)):
        return

    @replaces(schedules, "deallocate_output_tensor")
    def deallocate(out: Any, *args: Any, **kwargs: Any) -> None:
        if not (isinstance(out, torch.Tensor) and out.numel() == 1):
            original(out, *args, **kwargs)
