"""The mathematics that kernels often have. A kernel is known by its results, and not by its name."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ..modes.attention import attend, positions
from .calls import is_dense
from .entries import dtype_of

_LARGEST_EPSILON = 1e-2
_ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "SiLU": functional.silu,
    "GELU": functional.gelu,
    "GELU by tanh": functools.partial(functional.gelu, approximate="tanh"),
}


class Known(NamedTuple):
    name: str
    compute: Callable[[list[Any]], Any]
    """From the values of a call, in plain torch and in their dtypes."""


def guesses(values: list[Any]) -> Iterator[Known]:
    """What a kernel with these arguments may compute. Those that do not fit them raise an error."""
    numbers = [*dict.fromkeys(each for each in values if isinstance(each, float) and each > 0)]
    tensors = _floats(values)
    if tensors[0].dim() > 2:
        yield from _attentions(values, numbers)
    for epsilon in (each for each in numbers if each < _LARGEST_EPSILON):
        yield Known("an RMS norm", functools.partial(_norm, epsilon, False))
        yield Known("a layer norm", functools.partial(_norm, epsilon, True))
    for name, activation in _ACTIVATIONS.items() if len(tensors) < 3 else ():
        yield Known(f"gated {name}" if tensors[1:] else name, functools.partial(_gated, activation))
    if len(tensors) == 1:
        yield Known("softmax", lambda own: _floats(own)[0].softmax(-1))
    if len(tensors) == 2:
        yield Known("a matrix product", lambda own: torch.matmul(*_floats(own)))
    if len(tensors) in (2, 3):
        yield Known("a linear layer", lambda own: functional.linear(*_floats(own)))


def _floats(values: list[Any]) -> list[Any]:
    return [each for each in values if is_dense(each) and dtype_of(each)]


def _norm(epsilon: float, is_centred: bool, values: list[Any]) -> Any:
    x, *rest = _floats(values)
    x = x - x.mean(-1, keepdim=True) if is_centred else x
    x = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)
    return x * rest[0] + rest[1] if rest[1:] else x * rest[0] if rest else x


def _gated(activation: Callable[[Any], Any], values: list[Any]) -> Any:
    x, *gate = _floats(values)
    return activation(x) * gate[0] if gate else activation(x)


def _attentions(values: list[Any], numbers: list[float]) -> Iterator[Known]:
    length = max(_floats(values)[0].shape[:-1])
    windows = [*dict.fromkeys(each for each in values if type(each) is int and 0 < each < length)]
    options = itertools.product((False, True), (None, *numbers), (None, *windows[:3]), (True, False))
    for heads_first, scale, window, is_causal in options:
        if is_causal or not window:
            name = "causal attention" if is_causal else "attention"
            yield Known(name, functools.partial(_attention, heads_first, scale, window, is_causal))


def _attention(heads_first: bool, scale: Any, window: Any, is_causal: bool, values: list[Any]) -> Any:
    """In flash-attention's forms: apart or packed, and as a batch or as one row of sequences."""
    tensors = _floats(values)
    if len(tensors) < 3:
        tensors = [*tensors[:-1], *tensors[-1].unbind(-3)]
    query, key, value = tensors[:3]
    bounds = [each for each in values if is_dense(each) and each.dtype == torch.int32 and each.dim() == 1]

    def hide(scores: Any, start: int, rows: int) -> Any:
        row, column = positions(scores, start)
        back = row - column + scores.shape[-1] - rows
        return scores.masked_fill((back < 0) | (back > (window or back)), -torch.inf) if is_causal else scores

    def mixed(*three: Any) -> Any:
        queries, keys, own = (each if heads_first else each.transpose(-2, -3) for each in three)
        found = attend(queries, keys, own, scale, functools.partial(hide, rows=queries.shape[-2]))[0]
        return found if heads_first else found.transpose(-2, -3)

    if not bounds or heads_first:
        return mixed(query, key, value)
    rows, columns = (each.diff().tolist() for each in (bounds[0], bounds[:2][-1]))
    return torch.cat([*map(mixed, query.split(rows), key.split(columns), value.split(columns))])
