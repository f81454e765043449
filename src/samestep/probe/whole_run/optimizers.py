"""Reads each optimizer's settings and count of steps, and advances the counts in skipped steps."""

from __future__ import annotations

from typing import Any

import torch

from .. import taps
from ..first_steps.state import hyperparameters
from ..modes.counters import Counters, of_optimizers

_MOST_GROUPS = 4096


class _Group:
    """An optimizer's group, of which only what has changed is read again."""

    def __init__(self, group: dict[str, Any]) -> None:
        self.group, self.size, self.values = group, 0, dict[str, float]()
        self._seen: dict[str, Any] = {}
        self._weights: tuple[int, int] = 0, 0

    def refresh(self) -> None:
        weights, seen = self.group["params"], self._seen
        if self._weights != (own := (id(weights[0]) if weights else 0, len(weights))):
            self._weights, self.size = own, sum(weight.numel() for weight in weights)
        # A tensor or a list may have changed in place.
        changed = {name: each for name, each in self.group.items() if seen.get(name, seen) is not each}
        del changed["params"]
        seen |= {name: each for name, each in changed.items() if not isinstance(each, (torch.Tensor, list))}
        for name, text in hyperparameters(changed).items():
            self.values[name] = float(text == "True") if text in ("True", "False") else float(text)


class Optimizers:
    def __init__(self) -> None:
        self.counters = Counters()
        self._inner: dict[int, dict[int, Any]] = {}
        """The optimizers that each wraps."""
        self._groups: dict[int, _Group] = {}

    def install(self) -> None:
        taps.watch_inner_optimizers(
            lambda outer, inner: self._inner.setdefault(id(outer), {}).update({id(inner): inner})
        )

    def update_begins(self, optimizer: Any) -> None:
        self.counters.begins(of_optimizers(self._with_inner(optimizer)))

    def count(self, optimizer: Any, was_computed: bool, advances: bool) -> dict[str, float]:
        """Comes after each update."""
        counters, optimizers = self.counters, self._with_inner(optimizer)
        if was_computed:
            counters.ends(of_optimizers(optimizers))
        elif counters.known and advances:
            counters.advance(of_optimizers(optimizers))
        return {"count": counters.first(of_optimizers(optimizers))} if counters.known else {}

    def settings(self, optimizer: Any) -> dict[str, list[float]]:
        """Each hyperparameter's largest value, and its mean over the weights. Neither depends on the groups.

        An optimizer that only holds others has no settings of its own.
        """
        for optimizers in ([optimizer], self._with_inner(optimizer)[1:]):
            groups = [own for each in optimizers for own in map(self._read, each.param_groups) if own.size]
            if len(groups) == 1 and groups[0].values:
                size = groups[0].size
                return {name: [value, value * size / size] for name, value in groups[0].values.items()}
            if found := _over_groups(groups):
                return found
        return {}

    def _read(self, group: dict[str, Any]) -> _Group:
        if not (own := self._groups.get(id(group))) or own.group is not group:
            self._groups = dict([*self._groups.items()][-_MOST_GROUPS:])
            own = self._groups[id(group)] = _Group(group)
        own.refresh()
        return own

    def _with_inner(self, optimizer: Any) -> list[Any]:
        return [optimizer, *self._inner.get(id(optimizer), {}).values()]


def _over_groups(groups: list[_Group]) -> dict[str, list[float]]:
    values: dict[str, list[tuple[float, int]]] = {}
    for group in groups:
        for name, value in group.values.items():
            values.setdefault(name, []).append((value, group.size))
    return {
        name: [max(own)[0], sum(value * size for value, size in own) / sum(size for _, size in own)]
        for name, own in values.items()
    }
