"""Finds the model behind an optimizer, and names its tensors without the wrappers around them."""

from __future__ import annotations

import re
from typing import Any

import torch

from ..tensors import live_modules

_WRAPPERS = re.compile(r"(^|(?<=\.))(module|_orig_mod|_\w+_wrapped_module)(\.|$)")


def canonical(name: str) -> str:
    return _WRAPPERS.sub("", name).rstrip(".")


def owners(weights: list[Any]) -> list[Any]:
    """The outermost modules that hold the weights, largest first."""
    modules = [module for module in live_modules() if not isinstance(module, torch.fx.GraphModule)]
    inner = {id(child) for module in modules for child in module._modules.values()}
    outermost = [module for module in modules if id(module) not in inner]
    outermost += [module for module in live_modules() if isinstance(module, torch.fx.GraphModule)]
    wanted, found = {id(weight) for weight in weights}, []

    def held(module: Any) -> int:
        return sum(id(weight) in wanted for weight in module.parameters())

    while wanted and outermost:
        # Ties go by names, since the collector's order is not the same in each run.
        best = min(outermost, key=lambda module: (-held(module), _spelling(module)))
        if not held(best):
            break
        found.append(best)
        wanted -= {id(weight) for weight in best.parameters()}
    return found


def _spelling(module: Any) -> tuple[bool, int, list[str]]:
    names = [canonical(name) for name, _ in module.named_parameters()]
    return isinstance(module, torch.fx.GraphModule), sum(map(len, names)), names
