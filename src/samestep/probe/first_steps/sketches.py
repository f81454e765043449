"""Sketches a run's weights, buffers, gradients and updates, to be set beside those of another run.

Every run does that for its first step. A driven run does it for all of the first steps, and then hands the
optimizer a seeded signal in place of the gradients, so it goes through the same weights in any precision.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import controls, names, taps
from ..gradients import Backward, aside, is_in_backward
from ..modes import signal
from ..observer import Observer, UntraceableError
from ..patching import replaces
from ..precision import FP32, Precision, bits_of
from ..summaries import SKETCH_SIZE, key, next_mask, sketch
from ..tensors import is_readable, is_sharded, local, parameters_of, whole

_ZERO, _UNKNOWN = [0.0] * SKETCH_SIZE, [math.nan] * SKETCH_SIZE
# A mask holds the lowest number of its dtype.
_LARGEST_STATE = 1e4


@dataclass
class _Weight:
    tensor: Any
    name: str
    padding_row: int | None = None
    starts: dict[int, list[float]] = field(default_factory=dict)
    """By step, as are the next two. Its value before the update."""
    gradients: dict[int, list[float]] = field(default_factory=dict)
    updates: dict[int, list[float]] = field(default_factory=dict)


class Sketches(Observer):
    def __init__(self, driven: bool, renames: dict[str, str]) -> None:
        """`renames` gives weights the names that they have on the other side, and so the same signal."""
        self._driven = self.needs_every_step = self.stays = driven
        self._renames, self._has_scaler, self._is_recording = renames, False, True
        self._weights: dict[int, _Weight] = {}
        self._leaves: dict[int, Any] = {}
        self._models: list[Any] = []
        self._copies: list[Any] = []
        self._state: dict[str, dict[int, list[float]]] = {}
        self._step, self._precision = 0, Precision()
        self._rates: set[str] = set()
        self._masks = 0
        controls.dropout_listeners.append(aside(self._note_dropout))
        scale = taps.grad_scaler().scale

        @replaces(taps.grad_scaler(), "scale")
        def noted(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            self._has_scaler = self._has_scaler or scaler.is_enabled()
            return scale(scaler, *args, **kwargs)

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if not self._step:
            self._precision.note(call)
            self._leaves.update({id(each): each for each in call.leaves})
        for tensor in by_hand if self._driven and call.accumulates else ():
            if id(tensor) in self._weights and self._step in self._weights[id(tensor)].gradients:
                tensor.grad.zero_()  # It holds the signal, which an earlier micro-batch left.

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if self._driven or not self._step:
            adds = self._driven or not call.accumulates
            for weight in self._named(sorted(by_hand, key=lambda each: each.shape)):
                self._read(weight, call.gradient_of(weight.tensor), self._step, 1.0, adds)

    def weights_replaced(self, old: list[Any], new: list[Any]) -> None:
        for weight, tensor in zip([self._weights.pop(id(each), None) for each in old], new):
            if weight:
                weight.tensor, self._weights[id(tensor)] = tensor, weight

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        if step and not self._driven:
            return
        if again and self._driven:
            raise UntraceableError(f"{type(optimizer).__name__} computes gradients more than once in a step")
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step that overflowed.
        scale = 1.0 if getattr(optimizer, "grad_scale", None) is None else float(optimizer.grad_scale)
        if self._driven and getattr(optimizer, "found_inf", None) is not None:
            optimizer.found_inf = torch.zeros_like(optimizer.found_inf)
        for weight in self._named(parameters_of(optimizer)):
            if again or not self._is_recording:
                self._drive(weight, weight.tensor.grad, step, scale)
            else:
                self._read(weight, weight.tensor.grad, step, scale, adds=False)

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        self._step = step + 1
        if not self._is_recording or (step and not self._driven):
            return
        for weight in self._named(parameters_of(optimizer)):
            if step in weight.starts:
                weight.updates[step] = _sum(self._sketch(weight.tensor), weight.starts[step], -1)
            elif not step:  # The scaler has left it out.
                weight.starts[0], weight.gradients[0] = self._sketch(weight.tensor), _UNKNOWN
                weight.updates[0] = _UNKNOWN if self._has_scaler else _ZERO
        self._note_state(step)

    def result(self) -> dict[str, Any]:
        self._is_recording, steps = False, range(self._step if self._driven else 1)
        weights = [each for each in self._weights.values() if each.starts]
        weight_bits = min((bits_of(each.tensor.dtype) for each in weights), default=FP32)
        tensors = {
            each.name: {
                "shape": list(each.tensor.shape),
                "initial": each.starts[min(each.starts)],
                "gradients": [each.gradients.get(step, _ZERO) for step in steps],
                "updates": [each.updates.get(step, _ZERO) for step in steps],
            }
            for each in weights
        }
        found = {
            "bits": min(weight_bits, self._precision.bits([each.tensor for each in weights])),
            "weight_bits": weight_bits,
            "layer_bits": self._precision.layer_bits,
            "has_scaler": self._has_scaler,
            "dropout": sorted(self._rates),
            "masks": self._masks,
            "weights": tensors,
            "state": {
                name: [rows.get(step, _UNKNOWN) for step in steps] for name, rows in self._state.items()
            },
        }
        return {"sketches": found}

    def _note_dropout(self, tensor: Any, shape: tuple[int, ...], rate: float) -> None:
        if self._driven and not self._step and not is_in_backward():
            self._rates.add(f"{rate:.6g}")
            self._masks = key(self._masks, next_mask(tensor.device), shape, tensor.stride(), tensor.dtype)

    def _sketch(self, tensor: Any) -> list[float]:
        """Only a driven run gathers shards, since its signal must not depend on the layout."""
        return sketch(tensor if self._driven and is_sharded(tensor) else local(tensor))

    def _named(self, tensors: list[Any]) -> list[_Weight]:
        """Their records. A weight that is in no module, as a master copy is, gets a number for a name."""
        if new := {id(each): each for each in tensors if id(each) not in self._weights}:
            owners = names.owners([*new.values()]) or names.owners([*self._leaves.values()])
            self._models += [each for each in owners if each not in self._models]
            for module, path in names.paths(self._models).items():
                for attribute, tensor in module._parameters.items():
                    if new.pop(id(tensor), None) is not None:
                        row = getattr(module, "padding_idx", None) if attribute == "weight" else None
                        self._add(tensor, f"{path}.{attribute}".lstrip("."), row)
            for tensor in new.values():
                self._add(tensor, f"parameter{len(self._weights) + 1}", None)
        return [self._weights[id(each)] for each in tensors]

    def _add(self, tensor: Any, name: str, padding_row: int | None) -> None:
        name, taken = self._renames.get(name, name), {each.name for each in self._weights.values()}
        while name in taken:
            name += "'"
        self._weights[id(tensor)] = _Weight(tensor, name, padding_row)

    def _read(self, weight: _Weight, gradient: Any, step: int, scale: float, adds: bool) -> None:
        if gradient is None or gradient.shape != weight.tensor.shape:
            return
        if self._is_recording:
            if step not in weight.starts:
                now = self._sketch(weight.tensor)
                if weight.starts:  # An update includes what the script has done since, such as clamping.
                    last = max(weight.starts)
                    weight.updates[last] = _sum(now, weight.starts[last], -1)
                weight.starts[step] = now
            own = [value / scale for value in self._sketch(gradient)]
            weight.gradients[step] = _sum(own, weight.gradients.get(step, _ZERO) if adds else _ZERO, 1)
        self._drive(weight, gradient, step, scale)

    def _drive(self, weight: _Weight, gradient: Any, step: int, scale: float) -> None:
        if not self._driven or gradient is None:
            return
        # An embedding's padding row gets no signal, unless a tied head trains it.
        row = weight.padding_row
        row = None if row is None or whole(gradient)[row].any() else row
        if gradient.is_sparse:
            weight.tensor.grad = signal.write(gradient.detach(), weight.name, step, scale, row)
        elif 0 not in gradient.stride() or gradient.numel() == 1:  # An expanded tensor cannot be written.
            signal.write(gradient.detach(), weight.name, step, scale, row)

    def _note_state(self, step: int) -> None:
        """Of the buffers, saved or not, and the weights that are not trained. A driven run adds copies."""
        paths = names.paths(self._models)
        if self._driven and step < 2:  # An EMA may be made after the first step.
            self._copies = [each for each in names.outermost() if not isinstance(each, torch.fx.GraphModule)]
        inside = (each for model in self._copies for each in model.named_modules(prefix="copy"))
        now: dict[str, list[float]] = {}
        for module, path in ({module: names.canonical(path) for path, module in inside} | paths).items():
            for attribute, tensor in (*module._buffers.items(), *module._parameters.items()):
                is_trained = id(tensor) in self._leaves or id(tensor) in self._weights
                if tensor is not None and not is_trained and is_readable(tensor):
                    name = f"{path}.{attribute}".lstrip(".") + (" (a shard)" if is_sharded(tensor) else "")
                    own = local(tensor)
                    own = own.float() if own.element_size() == 1 else own
                    now[name] = _sum(
                        sketch(own.clamp(-_LARGEST_STATE, _LARGEST_STATE)), now.get(name, _ZERO), 1
                    )
        for name, row in now.items():
            self._state.setdefault(name, {})[step] = row


def _sum(first: list[float], second: list[float], factor: float) -> list[float]:
    total = [value + factor * second[i] for i, value in enumerate(first)]
    return total if math.isfinite(sum(total)) else [math.inf] * len(total)
