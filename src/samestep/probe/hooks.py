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


class Outermost:
    """Calls `before` and `after` around the outermost of nested calls only.

    Reentrant checkpoints call backward from backward, and wrappers call step from step.
    """

    def __init__(self, before: Callable[..., Any] | None = None, after: Callable[..., Any] | None = None):
        self._before, self._after, self.depth = before, after, 0
        os.register_at_fork(after_in_child=lambda: setattr(self, "depth", 0))

    def enter(self, *args: Any) -> Any:
        self.depth += 1
        return self._before(*args) if self._before and self.depth == 1 else None

    def leave(self, *args: Any) -> None:
        self.depth -= 1
        if self._after and not self.depth:
            self._after(*args)


def install(recorder: Recorder, step: str = "optimizer") -> None:
    if step in WATCHERS:
        WATCHERS[step](recorder.first_step_starts, recorder.step_without_optimizer)
    else:
        watch_updates(Outermost(recorder.before_update, recorder.after_update))
        watch_construction(recorder.first_step_starts)
        watch_backward(Outermost(recorder.before_backward))
        _watch_scaling(recorder)
    atexit.register(recorder.at_exit)
    os.register_at_fork(after_in_child=recorder.reset)


def watch_construction(built: Callable[[], None]) -> None:
    original = Optimizer.__init__

    @replaces(Optimizer, "__init__")
    def __init__(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        built()


def watch_updates(calls: Outermost) -> None:
    """The functions of `calls` are given the optimizer."""
    before, after = untraced(calls.enter), untraced(calls.leave)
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


def watch_backward(calls: Outermost) -> None:
    """`before` is given the tensors that backward starts from. It may return a list to use in their place."""
    original, enter, leave = torch.autograd.backward, untraced(calls.enter), untraced(calls.leave)

    # Tensor.backward calls this function, so one patch sees both.
    @replaces(torch.autograd, "backward")
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        tensors = enter(tensors) or tensors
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
