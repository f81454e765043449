"""Follows each parameter and buffer through the steps."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from ..observer import UnobservableError
from . import names
from .precision import bits_of
from .sketch import SIZE, UNKNOWN, ZERO, sketch, whole


@dataclass
class Weight:
    tensor: Any
    initial: list[float]
    latest: list[float]
    name: str = ""
    master: Weight | None = None
    """The copy that the optimizer updates in its place."""
    stepped: bool = False
    padding_row: int | None = None
    gradients: dict[int, list[float]] = field(default_factory=dict)
    updates: dict[int, list[float]] = field(default_factory=dict)

    def frozen_row(self) -> int | None:
        """The embedding's padding row, which must get no signal. None if a tied head trains that row."""
        if self.padding_row is None or whole(self.tensor.grad)[self.padding_row].any():
            return None
        return self.padding_row

    def note_update(self, step: int) -> None:
        now, earlier = sketch(self.tensor), self.updates.get(step, ZERO)
        self.updates[step] = [earlier[i] + (now[i] - self.latest[i]) for i in range(SIZE)]
        self.latest = now


class Weights:
    def __init__(self, renames: dict[str, str]) -> None:
        """`renames` gives tensors the names that they have on the other side, and so the same signal."""
        self._renames = renames
        self._all: dict[int, Weight] = {}
        self._named: dict[str, Weight] = {}
        self._models: list[Any] = []
        self.module_names: dict[Any, str] = {}

    def unseen(self, tensors: Iterable[Any]) -> list[Any]:
        return [t for t in tensors if id(t) not in self._all and not torch.nn.parameter.is_lazy(t)]

    def start_from(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            initial = sketch(tensor)
            self._all[id(tensor)] = Weight(tensor, initial, initial)

    def stepped(self, tensors: list[Any], called: list[Any]) -> list[Weight]:
        """An optimizer's weights, named. `called` are the modules that forward has gone through."""
        self.start_from(self.unseen(tensors))
        weights = [self._all[id(tensor)] for tensor in tensors]
        if unnamed := [weight.tensor for weight in weights if not weight.name]:
            for model in names.owners(unnamed):
                self._name(model)
            if not all(weight.name for weight in weights):
                for model in names.owners([tensor for module in called for tensor in module.parameters()]):
                    self._name(model)
                self._name_loose([weight for weight in weights if not weight.name], weights)
        for weight in weights:
            weight.stepped = True
        return weights

    def tensors(self) -> list[Any]:
        return [weight.tensor for weight in self._named.values()]

    def result(self, steps: int, finished: list[Any]) -> dict[str, Any]:
        """`finished` are modules, in the order in which their forward ended."""
        parameters = {}
        for weight in self._in_forward_order(finished):
            updated = weight.master or weight
            # Nobody zeroes or scales the gradient of a weight that is in no optimizer.
            absent = UNKNOWN if not updated.stepped and weight.tensor.grad is not None else ZERO
            parameters[weight.name] = {
                "shape": list(weight.tensor.shape),
                "bits": bits_of(updated.tensor.dtype),
                "initial_bits": bits_of(weight.tensor.dtype),
                "initial": updated.initial,
                "gradients": [updated.gradients.get(step, absent) for step in range(steps)],
                "updates": [updated.updates.get(step, ZERO) for step in range(steps)],
            }
        return parameters

    def _name(self, model: Any) -> None:
        if any(model is known for known in self._models):
            return
        self._models.append(model)
        prefix = f"model{len(self._models)}" if len(self._models) > 1 else ""
        self.start_from(self.unseen(model.parameters()))
        for path, module in model.named_modules(prefix=prefix):
            if type(module).__name__ == "FullyShardedDataParallel":
                raise UnobservableError("FSDP1 flattens the parameters. FSDP2's fully_shard does not")
            path = self.module_names[module] = names.canonical(path)
            for attribute, tensor in module._parameters.items():
                if (weight := self._all.get(id(tensor))) and not weight.name:
                    self._register(weight, f"{path}.{attribute}".lstrip("."))
                    if attribute == "weight":
                        weight.padding_row = getattr(module, "padding_idx", None)

    def _name_loose(self, loose: list[Weight], optimized: list[Weight]) -> None:
        """A weight in no module is the master copy of the model's nearest one, or stands alone."""
        taken = {id(weight) for weight in optimized}
        free = [w for w in self._named.values() if not (w.stepped or w.master or id(w) in taken)]
        free = [weight for weight in free if weight.tensor.requires_grad]
        for weight in loose:
            alike = [each for each in free if not each.master and each.tensor.shape == weight.tensor.shape]
            twin = min(alike, key=lambda each: math.dist(each.initial, weight.initial), default=None)
            if twin and math.dist(twin.initial, weight.initial) <= 0.02 * math.hypot(*weight.initial):
                twin.master, weight.name, weight.padding_row = weight, twin.name, twin.padding_row
            elif torch.distributed.is_available() and torch.distributed.is_initialized() and free:
                raise UnobservableError("its optimizer updates flattened shards of the parameters")
            else:
                self._register(weight, f"parameter{len(self._named) + 1}")

    def _register(self, weight: Weight, name: str) -> None:
        weight.name = self._renames.get(name, name)
        while weight.name in self._named:
            weight.name += "'"
        self._named[weight.name] = weight

    def _in_forward_order(self, finished: list[Any]) -> list[Weight]:
        """Weights whose module was not seen in forward stay after the weight that was defined before them."""
        ends, used = {module: i for i, module in enumerate(finished)}, {}
        for module in reversed(finished):
            # A parent's own weights, such as position embeddings, tend to be used before its children's.
            start = min(ends.get(inner, len(ends)) for inner in module.modules())
            used.update({id(tensor): start for tensor in module._parameters.values()})
        positions, previous = {}, -1
        for name, weight in self._named.items():
            previous = positions[name] = used.get(id(weight.tensor), previous)
        return sorted(self._named.values(), key=lambda weight: positions[weight.name])
