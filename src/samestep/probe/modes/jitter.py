"""Moves the initial weights by about one rounding unit, to show how much the training amplifies that."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import taps
from ..gradients import Backward, unwrapped
from ..observer import Observer
from ..tensors import is_readable, parameters_of


class Jitter(Observer):
    def __init__(self, bits: int) -> None:
        """`bits` of each weight's mantissa stay as they are."""
        self._unit, self._has_trained = 2.0**-bits, False
        self._moved: set[int] = set()
        self._optimizers: list[Any] = []
        taps.watch_construction(self._optimizers.append)

    def before_model(self, module: Any) -> None:
        # Each time, because an earlier forward may have been a trial, after which the weights were set anew.
        self._move(() if self._has_trained else module.parameters())

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if not self._has_trained:
            weights = [*by_hand, *(each for own in self._optimizers for each in parameters_of(own))]
            self._move(each for each in weights if id(unwrapped(each)) not in self._moved)
        self._has_trained = True

    def _move(self, weights: Iterable[Any]) -> None:
        for weight in filter(is_readable, map(unwrapped, weights)):
            own = getattr(weight, "_local_tensor", weight).data
            if own.untyped_storage().size():
                # By the weight's value and not at random, so that replicas stay equal.
                own.copy_(own.double() * (1 + self._unit * (7919 * own.double() + 1).sin()))
            self._moved.add(id(weight))
