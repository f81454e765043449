"""Connects torch to the recorder."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .patching import replaces, untraced
from .recorder import Recorder
from .steps import WATCHERS


def install(recorder: Recorder, step: str = "optimizer") -> None:
    if step in WATCHERS:
        WATCHERS[step](recorder.first_step_starts, recorder.step_without_optimizer)
    else:
        watch_updates(recorder.before_update, recorder.after_update)
        watch_construction(recorder.first_step_starts)
        watch_backward(untraced(recorder.before_backward), untraced(recorder.after_backward))
        _watch_scaling(recorder)
    atexit.register(recorder.at_exit)
    os.register_at_fork(after_in_child=recorder.reset)


def watch_construction(built: Callable[[], None]) -> None:
    original = Optimizer.__init__

    @replaces(Optimizer, "__init__")
    def __init__(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        built()


def watch_updates(before: Callable[[Any], None], after: Callable[[Any], None]) -> None:
    """Both get the optimizer. Calls nest where one step calls another."""
    before, after = untraced(before), untraced(after)
    register_optimizer_step_pre_hook(lambda optimizer, *_: before(optimizer))
    register_optimizer_step_post_hook(lambda optimizer, *_: after(optimizer))
    original = grad_scaler().step

    # On overflow the scaler skips a plain optimizer but calls a fused one. Both must count the same steps.
    @replaces(grad_scaler(), "step")
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        before(optimizer)
        result = original(self, optimizer, *args, **kwargs)
        after(optimizer)
        return result


def watch_backward(enter: Callable[[Any], Any], leave: Callable[[], None]) -> None:
    """`enter` gets the tensors that backward starts from, and returns those to use."""
    original = torch.autograd.backward

    # Tensor.backward calls this function, so one patch sees both.
    @replaces(torch.autograd, "backward")
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = enter(tensors)
        try:
            return original(tensors, *args, **kwargs)
        finally:
            leave()


def grad_scaler() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


def _watch_scaling(recorder: Recorder) -> None:
    original, scaled_from = grad_scaler().scale, untraced(recorder.scaled_from)

    @replaces(grad_scaler(), "scale")
    def scale(self: Any, outputs: Any) -> Any:
        scaled = original(self, outputs)
        scaled_from(scaled, outputs)
        return scaled
