"""Connects torch to the tracer."""

from __future__ import annotations

from typing import Any

import torch

from .. import hooks
from ..by_hand import ByHand
from ..gradients import Backward, is_in_backward
from ..observer import Observer, UnobservableError, guarded
from ..patching import untraced
from ..tensors import live_modules
from .tracer import Tracer

# The id of our forward hooks. It is fixed, or compiled code inside a model would recompile on each call.
_HOOK_KEY = -1


class OpenLoop(Observer):
    def __init__(self, folder: str, steps: int, settings: dict[str, Any]) -> None:
        self._folder, self.tracer = folder, Tracer(steps, **settings)
        self._note_output = self.guarded(self.tracer.forward.note_output)
        self._hooked: list[Any] = []
        hooks.step_despite_overflow(lambda: setattr(self.tracer, "scaler_active", True))
        hooks.count_steps_in_float64()
        hooks.watch_clipping(self.guarded(self.tracer.clipped))  # Clipping hides a wrong scale.
        self.watch_forward()

    def guarded(self, function: Any) -> Any:
        return untraced(guarded(self._folder, function))

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        self.tracer.precision.note(call)
        if (
            call.accumulates
            and (factor := self.tracer.before_backward([root for root, _ in call.starts()])) != 1
        ):
            seeds = call.arguments["grad_tensors"]
            call.arguments["grad_tensors"] = tuple(seed if seed is None else seed * factor for seed in seeds)

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if call.accumulates:
            self.tracer.after_backward()

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        self.tracer.swap(optimizer, step)

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        if isinstance(optimizer, ByHand):
            raise UnobservableError("it updates its weights without an optimizer")
        self.tracer.after_update(optimizer, step)

    def result(self) -> dict[str, Any]:
        layers = (each for each in live_modules() if isinstance(each, torch.nn.modules.dropout._DropoutNd))
        rates = sorted({float(layer.p) for layer in layers if layer.training and layer.p})
        return {"trace": {**self.tracer.result(), "dropout": rates}}

    def watch_forward(self) -> None:
        """Sees the outermost call. torch's global hooks would change what torch.compile makes of a model."""
        original = torch.nn.Module.__call__

        @self.guarded
        def enter(module: Any, args: Any, kwargs: Any) -> None:
            torch.nn.Module.__call__ = original
            if not is_in_backward() and next(module.parameters(), None) is not None:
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


def _is_compiled(module: Any) -> bool:
    scripted = isinstance(module, torch.jit.ScriptModule)
    return scripted or type(module).__name__ == "OptimizedModule" or module._compiled_call_impl is not None
