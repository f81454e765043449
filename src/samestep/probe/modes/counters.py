"""Finds the counts that an update or a forward raises by one, and raises them in skipped steps too."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..tensors import is_plain

Holder = tuple[Any, dict[Any, Any]]
"""What kind of thing it is, and its entries: a weight's state, a group, or an object's attributes."""

# A pointer into a queue rises by one too, but only its own code knows where it wraps around.
_NAMES = re.compile(r"step|iter|count|track|call|update|seen|tick|batches|^_?[tnk]$")
_RISES = 2


class Counters:
    def __init__(self) -> None:
        self.known: dict[Any, list[str]] = {}
        """By the kind of holder, the names of its counts."""
        self._rises: collections.Counter[Any] = collections.Counter()
        self._before: dict[Any, float] = {}

    def begins(self, holders: Iterable[Holder]) -> None:
        """Comes before the work of a computed step."""
        self._before = dict(_values(holders))

    def ends(self, holders: Iterable[Holder]) -> None:
        before, self._before = self._before, {}
        changes = {(key[1:], value - before[key]) for key, value in _values(holders) if key in before}
        for key, change in changes:
            self._rises[key] += 1 if change == 1 else -(10**9) if change else 0
        self.known = {}
        for kind, name in (key for key, rises in self._rises.items() if rises >= _RISES):
            self.known.setdefault(kind, []).append(name)

    def advance(self, holders: Iterable[Holder]) -> None:
        """Each count rises in its own dtype, and so stalls or overflows where it would in training."""
        tensors = {}
        for kind, entries in holders:
            for name in self.known.get(kind, ()):
                if isinstance(value := entries.get(name), torch.Tensor):
                    tensors[id(value)] = value
                elif value is not None:
                    entries[name] = value + 1
        if tensors:
            torch._foreach_add_([*tensors.values()], 1)

    def first(self, holders: Iterable[Holder]) -> float:
        values = (entries.get(name) for kind, entries in holders for name in self.known.get(kind, ()))
        return float(next((each for each in values if each is not None), 0))

    def kept(self, holders: Iterable[Holder]) -> list[tuple[dict[Any, Any], str, Any]]:
        """The counts that are plain numbers, to be put back."""
        own = ((entries, name) for kind, entries in holders for name in self.known.get(kind, ()))
        return [(each, name, each[name]) for each, name in own if isinstance(each.get(name), (int, float))]


def of_optimizers(optimizers: list[Any]) -> Iterator[Holder]:
    """A weight's state counts only while it gets gradients."""
    for optimizer in optimizers:
        kind = type(optimizer)
        for weight, state in optimizer.state.items():
            if isinstance(state, dict) and getattr(weight, "grad", True) is not None:
                yield (kind, "state"), state
        for group in optimizer.param_groups:
            yield (kind, "group"), group
        yield kind, vars(optimizer)


def of_modules(modules: list[Any]) -> Iterator[Holder]:
    for module in modules:
        if module.training and isinstance(module._buffers, dict):
            yield type(module), vars(module)
            yield (type(module), "buffers"), module._buffers


def _values(holders: Iterable[Holder]) -> Iterator[tuple[Any, float]]:
    for kind, entries in holders:
        for name, value in entries.items():
            if type(value) is torch.Tensor:
                is_number = is_plain(value) and value.numel() == 1 and not value.is_meta
            else:
                is_number = type(value) in (int, float) or type(value).__name__.startswith(("int", "uint"))
            # A scheduler puts a count into the optimizer too, which runs in every step.
            if is_number and isinstance(name, str) and name != "_step_count" and _NAMES.search(name):
                yield (id(entries), kind, name), float(value)
