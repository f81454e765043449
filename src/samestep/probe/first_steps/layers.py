"""Notes what goes into the models and what comes out of each layer, and the dropout that they draw.

That tells where a divergence began, and whether other dropout masks may be all there is to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from .. import controls, taps
from ..gradients import aside, is_in_backward, unwrapped
from ..summaries import input_moments, key, moments, next_mask
from ..tensors import is_plain, tensors_in

Place = tuple[Any, str]
"""A module, and the name of one of its inputs. For its output the name is empty."""


class Layers:
    def __init__(self, on_start: Callable[[Any], None], on_output: Callable[[Any], None]) -> None:
        """`on_start` gets each outermost module before it runs with gradients."""
        self._on_start, self._on_output = on_start, on_output
        self._depth, self.is_on = 0, True
        self._seen: dict[Place, list[float]] = {}
        self._dropout: dict[str, int] = {}
        self._masks = 0
        self.called: dict[Any, None] = {}

    def install(self, guard: Callable[[Any], Any]) -> None:
        enter, leave = aside(guard(self._enter)), aside(guard(self._leave))

        def call(original: Any, module: Any, args: Any, kwargs: Any) -> Any:
            if not self.is_on or is_in_backward() or not torch.is_grad_enabled() or torch.jit.is_tracing():
                return original(module, *args, **kwargs)
            if not self._depth:
                enter(module, args, kwargs)
            self._depth += 1
            try:
                output = original(module, *args, **kwargs)
            finally:
                self._depth -= 1
            leave(module, output)
            return output

        taps.around_modules(call)
        controls.dropout_listeners.append(aside(guard(self._note_dropout)))

    def take(self) -> dict[str, Any]:
        taken = {"seen": self._seen, "dropout": self._dropout, "masks": self._masks}
        self._seen, self._dropout, self._masks = {}, {}, 0
        return taken

    def _enter(self, module: Any, args: Any, kwargs: Any) -> None:
        self.called[module] = None
        self._on_start(module)
        for name, wrapped in tensors_in({**dict(enumerate(args)), **kwargs}):
            tensor = unwrapped(wrapped)
            if tensor.dim() and tensor.numel() and not wrapped.requires_grad and is_plain(tensor):
                add_to(self._seen, (module, name), input_moments(tensor))

    def _leave(self, module: Any, output: Any) -> None:
        tensor = next((unwrapped(each) for _, each in tensors_in(output) if each.is_floating_point()), None)
        if tensor is not None and is_plain(getattr(tensor, "_local_tensor", tensor)):
            add_to(self._seen, (module, ""), moments(tensor))
            self._on_output(module)

    def _note_dropout(self, tensor: Any, shape: tuple[int, ...], rate: float) -> None:
        if self.is_on and not is_in_backward():
            name, tensor = f"{rate:.6g}", unwrapped(tensor)
            self._dropout[name] = self._dropout.get(name, 0) + math.prod(shape)
            self._masks = key(self._masks, next_mask(tensor.device), shape, tensor.stride())


def add_to(sums: dict[Any, list[float]], place: Any, values: list[float]) -> None:
    sums[place] = [value + sums[place][i] for i, value in enumerate(values)] if place in sums else values
