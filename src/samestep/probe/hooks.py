"""Connects torch to the recorder."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import frameworks, graphs
from .gradients import aside, watch_engine
from .patching import replaces, untraced
from .recorder import Recorder
from .steps import WATCHERS


class Outermost:
    """Calls `before` and `after` around the outermost of nested calls only.

    An optimizer that wraps another calls step from step.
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
    graphs.watch()
    if step in WATCHERS:
        WATCHERS[step](recorder.first_step_starts, recorder.step_without_optimizer)
    else:
        before = graphs.on_replay(aside(recorder.before_update), ahead=True)
        watch_updates(Outermost(before, graphs.on_replay(aside(recorder.after_update))))
        _watch_use_of_gradients(aside(recorder.gradients_ready))
        watch_construction(recorder.optimizer_built)
        watch_engine(recorder.before_backward, recorder.after_backward)
        frameworks.watch_scaling(grad_scaler(), "scale", lambda: recorder.losses)
        frameworks.watch(lambda: recorder.losses)
    atexit.register(recorder.at_exit)
    os.register_at_fork(after_in_child=recorder.forked)


def watch_construction(built: Callable[[Any], None]) -> None:
    original = Optimizer.__init__

    @replaces(Optimizer, "__init__")
    def __init__(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        built(optimizer)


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


def _watch_use_of_gradients(ready: Callable[[Any, bool], None]) -> None:
    """`ready` gets the optimizer once the gradients are final, and whether it has had some in this step."""

    def before(optimizer: Any, args: Any, kwargs: Any) -> Any:
        closure, calls = kwargs.get("closure", args[1] if len(args) > 1 else None), itertools.count()
        if not callable(closure):
            return ready(optimizer, False)

        # The gradients exist only once the closure has run.
        def watched() -> Any:
            loss = closure()
            ready(optimizer, bool(next(calls)))
            return loss

        if len(args) < 2:
            return args, {**kwargs, "closure": watched}
        return (args[0], watched, *args[2:]), kwargs

    updates = Outermost(before)
    register_optimizer_step_pre_hook(untraced(updates.enter))
    register_optimizer_step_post_hook(untraced(updates.leave))


def step_despite_overflow(on_step: Callable[[], None] = lambda: None) -> None:
    """For runs whose optimizer gets a signal. That is finite, and a skipped step would make runs differ."""

    @replaces(grad_scaler(), "_maybe_opt_step")
    def step(scaler: Any, optimizer: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        on_step()
        return optimizer.step(*args, **kwargs)


def count_steps_in_float64() -> None:
    """For the same runs. A capturable Adam keeps its step on the device, and corrects its bias in that dtype.

    In float32 that rounds beta2, which moves every early update by as much as 1e-4 and harms nothing.
    """
    for name in ("adam", "adamw", "adamax", "nadam", "radam"):
        if hasattr(module := sys.modules[f"torch.optim.{name}"], "_get_scalar_dtype"):
            vars(module)["_get_scalar_dtype"] = lambda is_fused=None: (
                torch.float32 if is_fused else torch.float64
            )


def watch_clipping(clipped: Callable[[Any, float], None]) -> None:
    """`clipped` gets the gradients' norm, and the limit."""
    utilities = torch.nn.utils
    measure_and_clip, clip = utilities.clip_grad_norm_, getattr(utilities, "clip_grads_with_norm_", None)

    @functools.wraps(measure_and_clip)
    def clip_grad_norm_(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
        norm = measure_and_clip(parameters, max_norm, *args, **kwargs)
        clipped(norm, max_norm)
        return norm

    utilities.clip_grad_norm_ = utilities.clip_grad.clip_grad_norm_ = clip_grad_norm_
    if clip:

        @replaces(utilities, "clip_grads_with_norm_")
        def clip_to(parameters: Any, max_norm: float, total_norm: Any, *args: Any, **kwargs: Any) -> Any:
            clipped(total_norm, max_norm)
            return clip(parameters, max_norm, total_norm, *args, **kwargs)


def grad_scaler() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
