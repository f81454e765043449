"""Follows what changes outside the optimizers: the model's buffers, and copies of it such as an EMA."""

from __future__ import annotations

from typing import Any

import torch

from . import names
from .precision import bits_of
from .sketch import UNKNOWN, is_sharded, sketch


class Buffers:
    def __init__(self) -> None:
        self._others: list[Any] | None = None
        self._values: dict[tuple[Any, str], dict[int, list[float]]] = {}

    def note(self, step: int, trained: dict[Any, str]) -> None:
        """`trained` gives the names of the modules in the optimizers' models."""
        if self._others is None:
            self._others = [each for each in names.outermost() if not isinstance(each, torch.fx.GraphModule)]
        others = {module for model in self._others for module in model.modules() if module not in trained}
        for module in [*trained, *others]:
            for attribute, tensor in _tensors(module, with_weights=module in others).items():
                self._values.setdefault((module, attribute), {})[step] = sketch(tensor)

    def result(self, steps: int, trained: dict[Any, str]) -> dict[str, Any]:
        found = {}
        for module, path in trained.items():
            found.update(self._describe(module, path, steps, copy=False))
        shared = {id(weight) for module in trained for weight in module._parameters.values()}
        copies = []
        for model in self._others or []:
            described = {}
            for path, module in model.named_modules():
                if module not in trained and not shared & {id(w) for w in module.parameters(recurse=False)}:
                    described.update(self._describe(module, names.canonical(path), steps, copy=True))
            # Frozen models are left out, and so are unused ones that the garbage collector has yet to free.
            if any(each["values"][0] != each["values"][-1] for each in described.values()):
                copies.append(described)
        for number, copy in enumerate(sorted(copies, key=_order), 1):
            found.update({f"copy{number}.{name}": each for name, each in copy.items()})
        return found

    def _describe(self, module: Any, path: str, steps: int, copy: bool) -> dict[str, Any]:
        return {
            f"{path}.{attribute}".lstrip("."): {
                "shape": list(tensor.shape),
                "bits": bits_of(tensor.dtype),
                "values": [self._values.get((module, attribute), {}).get(i, UNKNOWN) for i in range(steps)],
                "in_copy": copy,
            }
            for attribute, tensor in _tensors(module, with_weights=copy).items()
        }


def _tensors(module: Any, with_weights: bool) -> dict[str, Any]:
    held = [*module._buffers.items(), *(module._parameters.items() if with_weights else ())]
    return {attribute: tensor for attribute, tensor in held if tensor is not None and _is_readable(tensor)}


def _is_readable(tensor: Any) -> bool:
    # Shards are skipped: ranks would gather them in different orders, and wait for each other for ever.
    absent = torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or is_sharded(tensor)
    return tensor.is_floating_point() and not absent


def _order(copy: dict[str, Any]) -> tuple[list[str], list[float]]:
    return list(copy), [each["values"][-1][0] for each in copy.values()]
