"""Finds the model behind an optimizer, and names its tensors without the wrappers around them."""

from __future__ import annotations

import re
from typing import Any

import torch

from .garbage import live_modules

_WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod|_\w+_wrapped_module)(\.|$)")


def canonical(name: str) -> str:
    return _WRAPPERS.sub("", name).rstrip(".")


def outermost() -> list[Any]:
    """The modules that are in no other. The graphs that torch.compile makes hold modules, but own none."""
    modules = live_modules()
    parents = [module for module in modules if not isinstance(module, torch.fx.GraphModule)]
    inner = {id(child) for module in parents for child in module._modules.values()}
    return [module for module in modules if id(module) not in inner]


def owners(weights: list[Any]) -> list[Any]:
    """The outermost modules that hold the weights, largest first."""
    wanted, modules, found = {id(weight): i for i, weight in enumerate(weights)}, outermost(), []

    def held(module: Any) -> list[int]:
        return [wanted[id(weight)] for weight in module.parameters() if id(weight) in wanted]

    while modules := [module for module in modules if held(module)]:
        # Ties are broken fully, because the garbage collector lists modules in another order in each run.
        found.append(min(modules, key=lambda module: (-len(held(module)), _name_order(module), held(module))))
        for weight in found[-1].parameters():
            wanted.pop(id(weight), None)
    return found


def _name_order(module: Any) -> tuple[bool, int, list[str]]:
    names = [canonical(name) for name, _ in module.named_parameters()]
    return isinstance(module, torch.fx.GraphModule), sum(map(len, names)), names


def paths(models: list[Any]) -> dict[Any, str]:
    """The name of each of their modules. Those of a second model begin with `model2`."""
    return {
        module: canonical(path)
        for number, model in enumerate(models, 1)
        for path, module in model.named_modules(prefix=f"model{number}" if number > 1 else "")
    }
