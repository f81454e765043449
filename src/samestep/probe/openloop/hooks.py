"""Connects torch to the tracer."""

from __future__ import annotations

import functools
import json
import os
import traceback
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import GAVE_UP, hooks, output_path
from ..patching import replaces, untraced
from ..recorder import Recorder
from ..tensors import as_list
from .precision import bits_of
from .tracer import Tracer
from .weights import UnobservableError

# The id of our forward hooks. It is fixed, or compiled code inside a model would recompile on each call.
_HOOK_KEY = -1


def install(folder: str, steps: int, settings: dict[str, Any]) -> None:
    watcher = _Hooks(folder, steps, settings)
    updates = hooks.Outermost(watcher.before_update, watcher.tracer.after_update)
    # Inside the recorder's hooks: it counts a step before the swap, and stops the job after the update.
    leave = watcher.guarded(updates.leave)
    register_optimizer_step_post_hook(lambda optimizer, *_: leave(optimizer))
    hooks.watch_backward(watcher.backward)
    watcher.watch_grad_scaler()
    hooks.install(watcher.recorder)
    register_optimizer_step_pre_hook(watcher.guarded(updates.enter))
    watcher.watch_forward()
    watcher.watch_autocast()
    watcher.watch_clipping()


class _Hooks:
    def __init__(self, folder: str, steps: int, settings: dict[str, Any]) -> None:
        self._folder = folder
        self.recorder = Recorder(folder, steps, trace=lambda: self.tracer.result())
        self.tracer = Tracer(steps, self.recorder.step_now, **settings)
        self.backward = hooks.Outermost(self.guarded(self._scaled), self.guarded(self.tracer.after_backward))
        self._note_output = self.guarded(self.tracer.forward.note_output)
        self._hooked: list[Any] = []
        self._updates = 0

    def guarded(self, function: Any) -> Any:
        """On an error, the wrapped function records the reason and exits, so the script cannot catch it."""

        def call(*args: Any) -> Any:
            try:
                return function(*args)
            except UnobservableError as error:
                self._give_up(str(error))
            except (MemoryError, torch.cuda.OutOfMemoryError):
                raise
            except Exception as error:
                traceback.print_exc()
                self._give_up(f"tracing it raised {type(error).__name__}: {error}")

        return untraced(call)

    def _give_up(self, reason: str) -> None:
        with open(output_path(self._folder, GAVE_UP), "w") as file:
            json.dump(reason, file)
        os._exit(1)

    def before_update(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        self._updates += 1
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            return self.tracer.swap(optimizer)
        swap = self.guarded(self.tracer.swap)

        # The gradients exist only once the closure has run.
        def swapping() -> Any:
            loss = closure()
            swap(optimizer)
            return loss

        if len(args) < 2:
            return args, {**kwargs, "closure": swapping}
        return (args[0], swapping, *args[2:]), kwargs

    def _scaled(self, roots: Any) -> list[Any] | None:
        """The tensors that backward starts from, times the tracer's factor. None if that is 1."""
        losses = [root for root in as_list(roots) if isinstance(root, torch.Tensor)]
        if (factor := self.tracer.before_backward(losses)) == 1:
            return None
        with torch.enable_grad():
            return [root * factor if isinstance(root, torch.Tensor) else root for root in as_list(roots)]

    def watch_grad_scaler(self) -> None:
        original = hooks.grad_scaler().step

        @replaces(hooks.grad_scaler(), "step")
        def step(instance: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            before, self.tracer.scaler_active = self._updates, instance.is_enabled()
            result = original(instance, optimizer, *args, **kwargs)
            # Step even after an overflow: the signal is finite, and a skip would make the sides differ.
            return optimizer.step(*args, **kwargs) if self._updates == before else result

    def watch_forward(self) -> None:
        """Sees the outermost call. torch's global hooks would change what torch.compile makes of a model."""
        original = torch.nn.Module.__call__

        @self.guarded
        def enter(module: Any, args: Any, kwargs: Any) -> None:
            torch.nn.Module.__call__ = original
            if not self.backward.depth and next(module.parameters(), None) is not None:
                self.tracer.before_forward(module, args, kwargs)
                if torch.is_grad_enabled():
                    self._hook_layers(module)

        @self.guarded
        def leave() -> None:
            torch.nn.Module.__call__ = call
            while self._hooked:
                self._hooked.pop()._forward_hooks.pop(_HOOK_KEY, None)
            self.tracer.after_forward()

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                return original(module, *args, **kwargs)
            enter(module, args, kwargs)
            try:
                return original(module, *args, **kwargs)
            finally:
                leave()

        torch.nn.Module.__call__ = call

    def _hook_layers(self, model: Any) -> None:
        """For one call only, so that a model that is later copied, saved or scripted holds no hook."""
        layers = list(model.modules())
        if not any(map(_is_compiled, layers)):
            self._hooked = [layer for layer in layers if any(True for _ in layer.parameters(recurse=False))]
            for layer in self._hooked:
                layer._forward_hooks[_HOOK_KEY] = self._after_layer

    def _after_layer(self, module: Any, args: Any, output: Any) -> None:
        if not torch.compiler.is_compiling():
            self._note_output(module, output)

    def watch_autocast(self) -> None:
        original, forward = torch.autocast.__enter__, self.tracer.forward

        @replaces(torch.autocast, "__enter__")
        def __enter__(context: Any) -> Any:
            if context._enabled and torch.is_grad_enabled():
                forward.bits = min(forward.bits, bits_of(context.fast_dtype))
            return original(context)

    def watch_clipping(self) -> None:
        """Clipping hides a wrong scale, so note by how much it shrank the gradients."""
        clipped, utilities = self.guarded(self.tracer.clipped), torch.nn.utils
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


def _is_compiled(module: Any) -> bool:
    scripted = isinstance(module, torch.jit.ScriptModule)
    return scripted or type(module).__name__ == "OptimizedModule" or module._compiled_call_impl is not None
