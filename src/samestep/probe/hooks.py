"""Connects torch to the recorder."""

from __future__ import annotations

import atexit
import functools
import os
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .patching import untraced
from .recorder import Recorder


def install(recorder: Recorder) -> None:
    register_optimizer_step_pre_hook(untraced(lambda optimizer, *_: recorder.before_update(optimizer)))
    register_optimizer_step_post_hook(untraced(lambda optimizer, *_: recorder.after_update(optimizer)))
    _watch_construction(recorder)
    _watch_backward(recorder)
    _watch_grad_scaler(recorder)
    atexit.register(recorder.at_exit)
    os.register_at_fork(after_in_child=recorder.reset)


def _watch_construction(recorder: Recorder) -> None:
    original = Optimizer.__init__

    @functools.wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        recorder.optimizer_built()

    Optimizer.__init__ = __init__


def _watch_backward(recorder: Recorder) -> None:
    # Tensor.backward calls this function, so one patch sees both.
    original = torch.autograd.backward
    enter, leave = untraced(recorder.before_backward), untraced(recorder.after_backward)

    @functools.wraps(original)
    def backward(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        enter(tensors)
        try:
            return original(tensors, *args, **kwargs)
        finally:
            leave()

    torch.autograd.backward = backward


def grad_scaler() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler


def _watch_grad_scaler(recorder: Recorder) -> None:
    scaler = grad_scaler()
    original_scale, original_step = scaler.scale, scaler.step
    scaled_from = untraced(recorder.scaled_from)
    before, after = untraced(recorder.before_update), untraced(recorder.after_update)

    @functools.wraps(original_scale)
    def scale(self: Any, outputs: Any) -> Any:
        scaled = original_scale(self, outputs)
        scaled_from(scaled, outputs)
        return scaled

    # On overflow the scaler skips a plain optimizer but calls a fused one. Both must count the same steps.
    @functools.wraps(original_step)
    def step(self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        before(optimizer)
        result = original_step(self, optimizer, *args, **kwargs)
        after(optimizer)
        return result

    scaler.scale, scaler.step = scale, step
