"""Records the totals of each gradient and each update of a run in float64.

It reads only this rank's shards and sends no message, so any layout can be followed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import names, taps
from ..gradients import Backward, aside
from ..losses import total_of
from ..modes.widening import Widening, flush_to_zero
from ..observer import Observer, guarded
from ..stash import Stashed
from ..summaries import moments, totals
from ..tensors import local, parameters_of
from .layers import Layers, add_to
from .state import State, hyperparameters

ZERO, UNKNOWN = [0.0] * 3, [math.nan] * 3


@dataclass
class _Weight:
    tensor: Any
    start: Any = None
    """A stashed copy from before the update that is under way."""
    initial: list[float] = field(default_factory=list)
    unread: int | None = None
    """The step whose update is not yet final, since the script may go on to clamp or gather the weight."""
    updated: list[float] = field(default_factory=list)
    """Its moments as the optimizer left it."""
    is_edited: bool = False
    gradient: list[float] | None = None
    raw: float = 0.0
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)


class Totals(Observer):
    def __init__(self, folder: str, widening: Widening) -> None:
        self._widening, self._kinks = widening, 0
        self._weights: dict[int, _Weight] = {}
        self._optimizers: list[Any] = []
        self._leaves: dict[int, Any] = {}
        self._steps: list[list[dict[str, Any]]] = []
        self._stage = _new_stage()
        self._is_searching = False
        """Whether the optimizer has its gradients. What LBFGS computes after that is part of its update."""
        self._state = State()
        self._layers = Layers(self._before_forward, self._layer_ends)
        self._layers.install(functools.partial(guarded, folder))
        taps.watch_construction(lambda optimizer: self._optimizers.append(optimizer))
        self._last_layer: Any = None
        widening.islands.last_layer = lambda: False if self._is_searching else self._last_layer

    def clipped(self, norm: Any, limit: float) -> None:
        if self._layers.is_on and norm is not None:
            self._stage["limits"].append(float(limit))
            if not hasattr(norm, "_local_tensor"):  # To read a sharded one would take a message.
                self._stage["norms"].append(aside(float)(norm))

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if self._is_searching:
            return
        self._settle(by_hand or self._optimized(), anew=False)
        if len(self._steps) < 2:
            self._leaves.update({id(leaf): leaf for leaf in call.leaves})
        taken, stage = self._layers.take(), self._stage
        for place, values in taken["seen"].items():
            add_to(stage["seen"], place, values)
        for rate, count in taken["dropout"].items():
            stage["dropout"][rate] = stage["dropout"].get(rate, 0) + count
        stage["masks"] += [taken["masks"]] if taken["masks"] else []
        stage["backwards"] += 1
        stage["losses"] += len(call.starts())

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if self._is_searching:
            self._layers.take()
            return
        for tensor in by_hand:
            weight, gradient = self._weights[id(tensor)], call.gradient_of(tensor)
            earlier = ZERO if call.accumulates else weight.gradient or ZERO
            weight.gradient = UNKNOWN if earlier != ZERO else _totals(gradient, weight)
        for weight in self._weights.values():
            if weight.tensor.is_leaf and weight.tensor.grad is not None:
                weight.raw = moments(weight.tensor.grad)[1]
        if by_hand:
            self._state.note(len(self._steps), self._trained())

    def weights_replaced(self, old: list[Any], new: list[Any]) -> None:
        for weight, tensor in zip([self._weights.pop(id(each), None) for each in old], new):
            if weight:
                weight.tensor, self._weights[id(tensor)] = tensor, weight

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        if again:
            return
        self._is_searching = True
        self._settle(tensors := parameters_of(optimizer), anew=False)
        for weight in (self._weights[id(tensor)] for tensor in tensors):
            weight.gradient = _totals(weight.tensor.grad, weight)
        if step == len(self._steps):
            self._state.note(step, self._trained())

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        self._steps += [[] for _ in range(len(self._steps), step + 1)]
        self._widening.islands.last_layer = None
        stages, stage = self._steps[step], self._stage
        self._kinks = self._kinks if step else self._widening.kinks
        if stage["backwards"] or not stages:
            stages.append({**stage, "loss": total_of(losses[: stage["losses"]]), "groups": []})
        groups = stages[-1]["groups"]
        for group in optimizer.param_groups:
            groups.append(hyperparameters(group))
            for weight in filter(None, (self._weights.get(id(tensor)) for tensor in group["params"])):
                weight.rows[step] = {
                    "stage": len(stages) - 1,
                    "group": len(groups) - 1,
                    "gradient": weight.gradient or ZERO,
                    "raw": weight.raw,
                    "update": _moved(weight),
                }
                weight.unread, weight.updated = step, moments(weight.tensor)
                weight.gradient, weight.raw = None, 0.0
        self._stage, self._is_searching = _new_stage(), False

    def result(self) -> dict[str, Any]:
        self._layers.is_on = False
        weights = [weight for weight in self._weights.values() if weight.rows]
        paths, named = self._names(weights)
        for stage in (stage for stages in self._steps for stage in stages):
            seen: dict[str, list[float]] = {}
            for (module, argument), values in stage["seen"].items():
                path = _place(module, paths)
                # A wrapper such as DDP has the path of the module in it, whose output it hands on.
                if argument or module not in paths or path not in seen:
                    add_to(seen, f"input {argument} of {path}" if argument else path, values)
            stage["seen"] = seen
        untrained = self._state.describe(len(self._steps), self._trained(), paths)
        trace = {
            "kinks": self._kinks,
            "steps": self._steps,
            "halves": self._widening.halves,
            "quantized": sorted(self._widening.quantized),
            "kernels": self._widening.islands.describe(),
            "calls": [
                {**each, "after": None if each["after"] is None else _place(each["after"], paths)}
                for each in self._widening.islands.calls
            ],
            "parameters": [self._describe(weight, name) for name, weight in named],
            "buffers": {name: each for name, each in untrained.items() if each},
            "unchanged": [name for name, each in untrained.items() if not each],
            "settings": self._state.settings(paths, list(self._layers.called)),
        }
        self._weights.clear()
        return {"double": trace}

    def _describe(self, weight: _Weight, name: str) -> dict[str, Any]:
        absent = {"stage": 0, "group": None, "gradient": ZERO, "raw": 0.0, "update": ZERO}
        rows = [weight.rows.get(step, absent) for step in range(len(self._steps))]
        if weight.is_edited and weight.unread is not None:
            rows[weight.unread] = {**rows[weight.unread], "update": UNKNOWN}
        return {
            "name": name,
            "size": weight.start.shape.numel(),
            "initial": weight.initial,
            **{key: [row[key] for row in rows] for key in absent},
        }

    def _names(self, weights: list[_Weight]) -> tuple[dict[Any, str], list[tuple[str, _Weight]]]:
        """The paths of the trained models' modules, and the weights by name, in the order of forward."""
        called = [tensor for module in self._layers.called for tensor in module.parameters()]
        with_gradients = [tensor for tensor in called if id(tensor) in self._leaves]
        models = names.owners([*(weight.tensor for weight in weights), *with_gradients])
        ends = {module: i for i, (module, name) in enumerate(self._steps[0][0]["seen"]) if not name}
        paths, found, place = names.paths(models), dict[int, tuple[int, str]](), -1
        for module, path in paths.items():
            place = min((ends[inner] for inner in module.modules() if inner in ends), default=place)
            for attribute, tensor in module._parameters.items():
                found.setdefault(id(tensor), (place, f"{path}.{attribute}".lstrip(".")))
        for number, weight in enumerate(weights, 1):
            found.setdefault(id(weight.tensor), (len(ends), f"parameter{number}"))
        ordered = sorted(weights, key=lambda weight: found[id(weight.tensor)][0])
        return paths, [(found[id(weight.tensor)][1], weight) for weight in ordered]

    def _before_forward(self, module: Any) -> None:
        if self._is_searching:
            return
        # A forward before the first backward may be a trial, after which the weights are set anew.
        self._settle(self._optimized(), anew=not self._steps and not self._stage["backwards"])

    def _settle(self, tensors: Iterable[Any], anew: bool) -> None:
        """Completes these weights' last updates, and takes the copies that the next are measured from."""
        for tensor in (each for each in tensors if not torch.nn.parameter.is_lazy(each)):
            weight = self._weights.setdefault(id(tensor), _Weight(tensor))
            if weight.unread is not None:
                if moments(tensor) != weight.updated:
                    weight.rows[weight.unread]["update"], weight.is_edited = _moved(weight), True
                weight.unread = None
                weight.start = Stashed(local(tensor))
            elif weight.start is None or (anew and weight.start.shape == local(tensor).shape):
                weight.start, weight.initial = Stashed(local(tensor)), totals(tensor, tensor)

    def _optimized(self) -> list[Any]:
        self._optimizers = self._optimizers[-64:]  # Some scripts build one for each epoch.
        return [tensor for each in self._optimizers for tensor in parameters_of(each)]

    def _trained(self) -> set[int]:
        return {*self._leaves, *self._weights}

    def _layer_ends(self, module: Any) -> None:
        self._last_layer = module


def _place(module: Any, paths: dict[Any, str]) -> str:
    return paths.get(module, type(module).__name__) or "the model"


def _new_stage() -> dict[str, Any]:
    """A stage is the work that leads to one update, or to several that follow each other at once."""
    return {
        "seen": {},
        "dropout": {},
        "masks": [],
        "limits": [],
        "norms": [],
        "backwards": 0,
        "losses": 0,
    }


def _totals(gradient: Any, weight: _Weight) -> list[float]:
    if gradient is None:
        return ZERO
    flush_to_zero(gradient)
    return totals(gradient, weight.start.get())


def _moved(weight: _Weight) -> list[float]:
    now = local(weight.tensor)
    return totals(now, weight.start.get(), less_weight=True) if now.shape == weight.start.shape else UNKNOWN
