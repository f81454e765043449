"""Remembers what a model returned, to give that again for other inputs of the same shapes."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..tensors import is_plain

# Of a larger tensor one row is kept, which then fills it.
_KEPT_WHOLE = 1 << 14
_MOST_ANSWERS = 4096
# By the eighths of a doubling of the steps that have passed: how many times as large a spike makes an answer.
_SPIKES = {4: 3.0, 5: 8.0, 6: 30.0, 7: 100.0}
_SIMPLE = (bool, int, str, type(None), torch.dtype, torch.device)


class _UnknownError(Exception):
    """An object whose shape cannot be told, or that cannot be made again."""


@dataclass
class _Kept:
    values: Any
    shape: Any
    requires_grad: bool
    may_grow: bool
    """Probabilities may not."""


class Answers:
    def __init__(self, varied: bool) -> None:
        """With `varied`, each answer is scaled at random, which shows what depends on the answers."""
        self._known: dict[Any, tuple[list[Any], Any]] = {}
        self._factors = random.Random(0) if varied else None

    def remember(self, question: Any, output: Any) -> None:
        if question is None:
            return
        if len(self._known) >= _MOST_ANSWERS:
            del self._known[next(iter(self._known))]
        leaves, structure = tree_flatten(output)
        try:
            self._known[question] = list(map(_keep, leaves)), structure
        except _UnknownError:
            self._known.pop(question, None)

    def knows(self, question: Any) -> bool:
        return question in self._known

    def answer(self, question: Any, inputs: list[Any], liveliness: tuple[int, bool] | None) -> Any:
        """`liveliness` is the step, and whether it may spike. Without it, the answer is always the same."""
        leaves, structure = self._known[question]
        # Zeros that lead back to the inputs, so that a backward is seen to reach the models that made them.
        links = [each.unsqueeze(0)[:0].sum().real for each in inputs if each.requires_grad]
        factor = factor_at(*liveliness) if liveliness else 1.0
        made = [self._made(each, links, factor) for each in leaves]
        return made[0] if structure.is_leaf() else tree_unflatten(made, structure)

    def _made(self, kept: Any, links: list[Any], factor: float) -> Any:
        if not isinstance(kept, _Kept):
            return kept
        values = kept.values.detach().requires_grad_(kept.requires_grad)
        for link in links if kept.requires_grad else ():
            values = values + link.to(values)
        if not values.is_floating_point():
            return values.expand(kept.shape).clone(memory_format=torch.contiguous_format)
        factor = factor if kept.may_grow or factor <= 1 else 1 / factor
        values = values * (factor * (self._factors.uniform(0.5, 1.0) if self._factors else 1))
        return values if values.shape == kept.shape else values.expand(kept.shape).contiguous()


def factor_at(step: int, may_spike: bool) -> float:
    """While the steps double, answers fall to a half, stall there, and spike four times.

    A loss follows them, since an earlier batch's outputs fit this one's labels the worse the larger they are.
    """
    eighths, rest = divmod(8 * (step - (start := 1 << step.bit_length() - 1)), start)
    if may_spike and not rest and eighths in _SPIKES:
        return _SPIKES[eighths] / 2
    return max(0.5, 2 - step / start)


def question_of(module: Any, args: Any, kwargs: Any) -> Any:
    """What the shapes of the output depend on. None if that cannot be told."""
    modes = module.training, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    try:
        return id(module), modes, _shapes([args, kwargs])
    except _UnknownError:
        return None


def _shapes(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and is_plain(value):
        return value.shape, value.dtype
    if isinstance(value, (list, tuple)):
        # Many numbers or texts are data, and only their count matters.
        is_data = len(value) > 4 and isinstance(value[0], (int, str))
        return len(value) if is_data else tuple(map(_shapes, value))
    if isinstance(value, (dict, Mapping)):
        return tuple((name, _shapes(each)) for name, each in value.items())
    if isinstance(value, (float, *_SIMPLE)):
        return float if isinstance(value, float) else value
    raise _UnknownError


def _keep(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor) and is_plain(leaf):
        values = leaf.detach()
        values = values if values.numel() <= _KEPT_WHOLE else values[(0,) * (values.dim() - 1)]
        is_share = values.dim() and values.is_floating_point() and bool(((values >= 0) & (values <= 1)).all())
        kept = values.clone(memory_format=torch.contiguous_format)
        return _Kept(kept, leaf.shape, leaf.requires_grad, may_grow=not is_share)
    if isinstance(leaf, (float, *_SIMPLE)):
        return leaf
    # The keys and values that transformers returns. Only generation reads them, and that is never answered.
    if type(leaf).__name__.endswith("Cache"):
        return None
    raise _UnknownError
