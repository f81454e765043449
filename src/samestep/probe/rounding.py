"""Sketches a run's gradients and updates, to be set beside those of the same run in float64.

Every run does that for its first step. A driven run does it for all its steps, and hands the optimizer a
seeded signal in place of the gradients, so that it goes through the same weights in any precision.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .gradients import Backward
from .observer import Observer
from .openloop import names, signal
from .openloop.precision import FP32, Precision, bits_of
from .openloop.sketch import sketch
from .tensors import is_readable, local, parameters_of


class Rounding(Observer):
    def __init__(self, driven: bool) -> None:
        self._driven = self.needs_every_step = driven
        self._numbers: dict[int, int] = {}
        self._gradients: dict[int, list[float]] = {}
        self._before: dict[int, list[float]] = {}
        self._steps: list[dict[str, dict[Any, list[float]]]] = []
        self._leaves: set[int] = set()
        self._models: list[Any] = []
        self._weight_bits, self._precision = FP32, Precision()
        self._trained: dict[int, Any] = {}

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if not self._steps:
            self._precision.note(call)
            self._leaves.update(map(id, call.leaves if self._driven else ()))
        for weight in by_hand if self._driven and call.accumulates else ():
            if self._number(weight) in self._gradients and weight.grad is not None:
                weight.grad.zero_()  # It holds the signal, which an earlier micro-batch left.

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if self._driven or not self._steps:
            adds = self._driven or not call.accumulates
            self._number_by_model([weight for weight in by_hand if id(weight) not in self._numbers])
            for weight in by_hand:
                self._read(weight, call.gradient_of(weight), len(self._steps), 1.0, adds)

    def weights_replaced(self, old: list[Any], new: list[Any]) -> None:
        numbers = [self._numbers.pop(id(weight), None) for weight in old]
        self._numbers.update({id(new[i]): number for i, number in enumerate(numbers) if number is not None})
        self._trained.update({number: new[i] for i, number in enumerate(numbers) if number in self._trained})

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        if step and not self._driven:
            return
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step that overflowed.
        scale = 1.0 if getattr(optimizer, "grad_scale", None) is None else float(optimizer.grad_scale)
        if self._driven and getattr(optimizer, "found_inf", None) is not None:
            optimizer.found_inf = torch.zeros_like(optimizer.found_inf)
        for weight in parameters_of(optimizer):
            if again:
                self._drive(weight, weight.grad, step, scale)
            else:
                self._read(weight, weight.grad, step, scale, adds=False)

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        if step and not self._driven:
            return
        self._steps += [{"gradients": {}, "updates": {}} for _ in range(len(self._steps), step + 1)]
        self._steps[step]["gradients"].update(self._gradients)
        for weight in parameters_of(optimizer):
            if before := self._before.get(number := self._number(weight)):
                self._steps[step]["updates"][number] = _sum(sketch(local(weight)), before, -1)
        self._gradients, self._before = {}, {}
        if self._driven:
            self._steps[step]["copies"] = self._copies(step)

    def _copies(self, step: int) -> dict[str, list[float]]:
        """Sketches of the weights that are not trained, such as an EMA's. Namesakes are added up."""
        if step < 2:  # An EMA may be made after the first step.
            self._models = names.outermost()
        found: dict[str, list[float]] = {}
        for path, weight in (each for model in self._models for each in model.named_parameters()):
            if id(weight) not in self._leaves and id(weight) not in self._numbers and is_readable(weight):
                name = f"copy.{names.canonical(path)}"
                found[name] = _sum(sketch(local(weight)), found.get(name, []), 1)
        return found

    def result(self) -> dict[str, Any]:
        bits = min(self._weight_bits, self._precision.bits(list(self._trained.values())))
        precision = {"bits": bits, "weight_bits": self._weight_bits, "layer_bits": self._precision.layer_bits}
        return {"rounding": {**precision, "steps": self._steps}}

    def number_of(self, weight: Any) -> int | None:
        return self._numbers.get(id(weight))

    def _number(self, weight: Any) -> int:
        return self._numbers.setdefault(id(weight), len(self._numbers))

    def _number_by_model(self, weights: list[Any]) -> None:
        """They come in the order of the graph, which depends on the kernels that a dtype has."""
        wanted = set(map(id, weights))
        held = [each for model in (names.owners(weights) if weights else []) for each in model.parameters()]
        for weight in (*held, *sorted(weights, key=lambda each: each.shape)):
            if id(weight) in wanted:
                self._number(weight)

    def _read(self, weight: Any, gradient: Any, step: int, scale: float, adds: bool) -> None:
        number = self._number(weight)
        if gradient is None or gradient.shape != weight.shape:
            return
        self._weight_bits = min(self._weight_bits, bits_of(weight.dtype))
        self._trained[number] = weight
        if number not in self._before:
            self._before[number] = sketch(local(weight))
        now = [value / scale for value in sketch(local(gradient))]
        self._gradients[number] = _sum(now, self._gradients.get(number, []), 1) if adds else now
        self._drive(weight, gradient, step, scale)

    def _drive(self, weight: Any, gradient: Any, step: int, scale: float) -> None:
        if not self._driven or gradient is None:
            return
        own = getattr(gradient, "_local_tensor", gradient).detach()
        if own.is_sparse:
            weight.grad = signal.write(own, str(self._number(weight)), step, scale)
        elif 0 not in own.stride() or own.numel() == 1:  # An expanded tensor cannot be written.
            signal.write(own, str(self._number(weight)), step, scale)


def _sum(first: list[float], second: list[float], factor: float) -> list[float]:
    total = [value + factor * second[i] for i, value in enumerate(first)] if second else first
    return total if math.isfinite(sum(total)) else [math.inf] * len(total)
