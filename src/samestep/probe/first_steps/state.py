"""Follows what is not trained: buffers, copies such as an EMA, and the modules' own settings."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .. import names
from ..summaries import moments
from ..tensors import is_readable


class State:
    def __init__(self) -> None:
        self._models: list[Any] | None = None
        self._values: dict[tuple[Any, str], dict[int, list[float]]] = {}
        self._ids: dict[tuple[Any, str], int] = {}

    def note(self, step: int, trained: set[int]) -> None:
        """`trained` are the ids of the tensors that get gradients or updates."""
        if self._models is None or step == 1:  # An EMA may be made after the first step.
            self._models = [each for each in names.outermost() if not isinstance(each, torch.fx.GraphModule)]
        for module in dict.fromkeys(module for model in self._models for module in model.modules()):
            for attribute, tensor in (*module._buffers.items(), *module._parameters.items()):
                if tensor is not None and id(tensor) not in trained and is_readable(tensor):
                    self._values.setdefault((module, attribute), {})[step] = moments(tensor)
                    self._ids[module, attribute] = id(tensor)

    def describe(self, steps: int, trained: set[int], paths: dict[Any, str]) -> dict[str, Any]:
        """Each tensor's moments, or None if they never change. `paths` names the trained models' modules."""
        found: dict[str, Any] = {}
        copies = {}
        for model in self._models or []:
            copies.update({module: names.canonical(path) for path, module in model.named_modules()})
        for (module, attribute), values in self._values.items():
            first = values[min(values)]
            if self._ids[module, attribute] in trained:
                continue
            rows = [values.get(step, first) for step in range(steps)]
            path = paths[module] if module in paths else f"copy.{copies.get(module, '')}".rstrip(".")
            name = f"{path}.{attribute}".lstrip(".")
            if all(each == first for each in values.values()):
                found.setdefault(name, None)
                continue
            while found.get(name):
                name += "'"
            found[name] = {"values": rows, "in_copy": module not in paths}
        return found

    def settings(self, paths: dict[Any, str], called: list[Any]) -> dict[str, str]:
        others = (each for each in (*called, *(self._models or [])) if each not in paths)
        modules = {**{module: type(module).__name__ for module in others}, **paths}
        return {
            f"{path}.{name}".lstrip("."): value
            for module, path in modules.items()
            for name, value in _settings(vars(module))
        }


def _settings(attributes: dict[Any, Any], nested: bool = False) -> Iterator[tuple[str, str]]:
    """Whole numbers are left out: they are sizes and counters."""
    for name, value in attributes.items():
        if not isinstance(name, str) or name.startswith("_"):
            continue
        if isinstance(value, float) or name in ("training", "approximate", "reduction"):
            yield name, str(value)
        elif isinstance(value, dict) and not nested and len(value) < 9:
            yield from ((f"{name}.{inner}", each) for inner, each in _settings(value, nested=True))


def hyperparameters(group: dict[str, Any]) -> dict[str, str]:
    """Of one of an optimizer's groups, without those that only choose a kernel."""
    found = {}
    for name, value in group.items():
        value = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
        if name in ("foreach", "fused", "capturable", "differentiable", "initial_lr"):
            continue
        if isinstance(value, (tuple, list)) and all(isinstance(each, (int, float)) for each in value):
            stem = "beta" if name == "betas" else name
            found.update({f"{stem}{i}": f"{each:.12g}" for i, each in enumerate(value, 1)})
        elif isinstance(value, (int, float)):
            found[name] = str(value) if isinstance(value, bool) else f"{value:.12g}"
    return found
