"""The patches of torch that tell the recorder and its observers what the script does."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from .patching import replaces, untraced

ModuleCall = Callable[[Callable[..., Any], Any, Any, Any], Any]
"""Gets the function that runs a module, the module, and its arguments and keywords. Returns its output."""

_compiler_callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)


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


def watch_use_of_gradients(ready: Callable[[Any, bool], None]) -> None:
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


def watch_inner_optimizers(stepped: Callable[[Any, Any], None]) -> None:
    """`stepped` gets an optimizer, and one that it has stepped in its own step."""
    outer: list[Any] = []
    calls = Outermost(outer.append, lambda _: outer.clear())

    def enter(optimizer: Any, *_: Any) -> None:
        calls.enter(optimizer)
        if optimizer is not outer[0]:
            stepped(outer[0], optimizer)

    register_optimizer_step_pre_hook(untraced(enter))
    register_optimizer_step_post_hook(untraced(lambda optimizer, *_: calls.leave(optimizer)))


def watch_clipping(clipped: Callable[[Any, float], None], is_skipped: Callable[[], bool]) -> None:
    """`clipped` gets the gradients' norm, and the limit. In a skipped step the last norm is given again.

    A limit of single values has no norm, and is given as a negative number.
    """
    utilities, last = torch.nn.utils, list[Any]()
    measure_and_clip, clip = utilities.clip_grad_norm_, getattr(utilities, "clip_grads_with_norm_", None)

    @functools.wraps(measure_and_clip)
    def clip_grad_norm_(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
        if _is_compiled():
            return measure_and_clip(parameters, max_norm, *args, **kwargs)
        if not (last and is_skipped()):
            last[:] = [measure_and_clip(parameters, max_norm, *args, **kwargs)]
        clipped(last[0], max_norm)
        return last[0].clone()

    clip_values = utilities.clip_grad_value_

    @functools.wraps(clip_values)
    def clip_grad_value_(parameters: Any, clip_value: float, *args: Any, **kwargs: Any) -> Any:
        if not _is_compiled():
            clipped(None, -clip_value)
        return clip_values(parameters, clip_value, *args, **kwargs)

    utilities.clip_grad_norm_ = utilities.clip_grad.clip_grad_norm_ = clip_grad_norm_
    utilities.clip_grad_value_ = utilities.clip_grad.clip_grad_value_ = clip_grad_value_
    if clip:

        @replaces(utilities, "clip_grads_with_norm_")
        def clip_to(parameters: Any, max_norm: float, total_norm: Any, *args: Any, **kwargs: Any) -> Any:
            if not _is_compiled():
                clipped(total_norm, max_norm)
            return clip(parameters, max_norm, total_norm, *args, **kwargs)


def watch_autocast(entered: Callable[[Any], None]) -> None:
    """`entered` gets the dtype."""
    original = torch.autocast.__enter__

    @replaces(torch.autocast, "__enter__")
    def __enter__(context: Any) -> Any:
        if not torch.compiler.is_compiling() and context._enabled:
            entered(context.fast_dtype)
        return original(context)


def watch_loaders(handed_over: Callable[[Any, Any], None]) -> None:
    """`handed_over` gets the loader's iterator, and the batch."""
    original = _BaseDataLoaderIter.__next__

    @replaces(_BaseDataLoaderIter, "__next__")
    def __next__(iterator: Any) -> Any:
        batch = original(iterator)
        handed_over(iterator, batch)
        return batch


def around_modules(wrapper: ModuleCall) -> None:
    """Has `wrapper` run each module outside compiled code. A later wrapper goes around an earlier one."""
    inner = torch.nn.Module._call_impl

    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        return inner(module, *args, **kwargs) if _is_compiled() else wrapper(inner, module, args, kwargs)

    torch.nn.Module._call_impl = call


def without_wrapper(inner: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
    """Runs a module for the last wrapper, which neither its parts nor torch.compile then meet."""
    wrapped, torch.nn.Module._call_impl = torch.nn.Module._call_impl, inner
    try:
        return inner(module, *args, **kwargs)
    finally:
        torch.nn.Module._call_impl = wrapped


def _is_compiled() -> bool:
    return bool(torch.compiler.is_compiling() or _compiler_callback())


def grad_scaler() -> Any:
    return getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
