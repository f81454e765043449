"""Finds the updates of a script that has no optimizer: its weights differ from one backward to the next."""

from __future__ import annotations

from typing import Any

import torch

from .tensors import is_readable, local, parameters_of

_SAMPLE = 1024


class ByHand:
    """Stands in for the optimizer of such a script."""

    def __init__(self) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": []}]
        self.replaced: list[Any] = []
        """If the last update made new tensors, as torch.func does: the old ones, in the same order."""
        self._samples: list[tuple[int, Any]] = []

    @property
    def weights(self) -> list[Any]:
        return list(self.param_groups[0]["params"])

    def has_updated(self, now: list[Any]) -> bool:
        """`now` are the weights of the backward that is about to start. Any new ones replace the old."""
        old, samples = self.weights, self._samples
        is_replaced = _shapes(now) == _shapes(old) and set(map(id, now)).isdisjoint(map(id, old))
        self.replaced = old if is_replaced else []
        if is_replaced:
            self.param_groups[0]["params"] = now
        # A write through `.data` leaves the version alone, and a rate of zero leaves the values.
        return any(
            not torch.equal(values, _sample(weight)) or (version != weight._version and not is_replaced)
            for weight, (version, values) in zip(self.weights, samples)
        )

    def follow(self, weights: list[Any]) -> None:
        """Gradients for inputs, as in a gradient penalty, do not take the place of those for Parameters."""
        if weights and (_are_parameters(weights) or not _are_parameters(self.weights)):
            self.param_groups[0]["params"] = weights
        self._samples = [(weight._version, _sample(weight).clone()) for weight in self.weights]


class IdleOptimizers:
    """Notices a script that builds an optimizer, and then changes its weights without ever calling it."""

    def __init__(self) -> None:
        self._optimizers: list[Any] = []
        self._samples: list[Any] = []
        self._updates = 0

    def add(self, optimizer: Any) -> None:
        self._optimizers.append(optimizer)

    def count_updates(self) -> int:
        """How often the weights have changed from one call of this to the next."""
        weights = (each for optimizer in self._optimizers for each in parameters_of(optimizer))
        now = [_sample(each).clone() for each in weights if is_readable(each)]
        pairs = [
            (old, new)
            for old, new in zip(self._samples, now)
            if (old.shape, old.device) == (new.shape, new.device)
        ]
        self._updates += any(not torch.equal(*pair) for pair in pairs)
        self._samples = now
        return self._updates


def _shapes(tensors: list[Any]) -> list[Any]:
    return [tensor.shape for tensor in tensors]


def _are_parameters(tensors: list[Any]) -> bool:
    return any(isinstance(tensor, torch.nn.Parameter) for tensor in tensors)


def _sample(weight: Any) -> Any:
    flat = local(weight).reshape(-1)
    return flat[:: 1 + flat.numel() // _SAMPLE]
