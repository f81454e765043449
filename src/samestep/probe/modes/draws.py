"""Random numbers for wide tensors that are those of the ordinary run, to its rounding.

torch draws other numbers for float64 than for float32, so each draw is made in the dtype that was asked for.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .width import WIDE

_FACTORIES = {"rand": "uniform_", "rand_like": "uniform_", "randn": "normal_", "randn_like": "normal_"}
_IN_PLACE = ("cauchy_", "exponential_", "log_normal_", "random_")
_FROM_PARAMETERS = ("bernoulli", "multinomial", "poisson", "_sample_dirichlet", "_standard_gamma")
NAMES = {*_FACTORIES, *_IN_PLACE, *_FROM_PARAMETERS, "uniform_", "normal_", "normal"}
IN_PLACE = {*_IN_PLACE, "uniform_", "normal_"}
_BLOCK = 16


def draw(op: Any, name: str, args: Any, kwargs: dict[str, Any], asked: Any) -> Any:
    """`kwargs` ask for the wide dtype already. `asked` is the dtype that the ordinary run would draw in."""
    options = dict(kwargs)
    generator, out = options.pop("generator", None), options.pop("out", None)
    if name in _FACTORIES:
        empty = torch.empty_like if name.endswith("_like") else torch.empty
        return _fill(_FACTORIES[name], empty(*args, **options) if out is None else out, asked, generator)
    if name in ("uniform_", "normal_"):
        first, second = args[1] if args[1:] else 0.0, args[2] if args[2:] else 1.0
        return _fill(name, args[0], asked, generator).mul_(second - first * (name == "uniform_")).add_(first)
    if name == "normal":
        mean, deviation = args[0], args[1] if args[1:] else 1.0
        if out is None and len(args) > 2:
            out = torch.empty(args[2], **options)
        elif out is None:
            like = mean + deviation
            out = like.new_empty(like.shape)
        return _fill("normal_", out, asked, generator).mul_(deviation).add_(mean)
    drawn = op(args[0].to(asked) if args[0].dtype == WIDE.dtype else args[0], *args[1:], **kwargs)
    return args[0].copy_(drawn) if name in _IN_PLACE else drawn


def _fill(name: str, target: Any, asked: Any, generator: Any) -> Any:
    """With the standard distribution. The caller scales it, in the wide dtype."""
    if target.dtype != WIDE.dtype or target.is_meta:
        return getattr(target, name)(generator=generator)
    narrow = torch.empty_like(target, dtype=asked)
    source = generator or torch.default_generator
    is_blockwise = (
        name == "normal_"
        and asked == torch.float32 != WIDE.dtype
        and narrow.is_cpu
        and narrow.numel() >= _BLOCK
    )
    state = source.get_state() if is_blockwise else None
    target.copy_(getattr(narrow, name)(generator=generator))
    if state is not None:
        exact = _box_muller(target.numel(), state).view(target.shape)
        if torch.allclose(exact, target, atol=1e-3):
            target.copy_(exact)
    return target


def _box_muller(count: int, state: Any) -> Any:
    """torch's own method on CPU, in float64. In float32 its last bits depend on the instruction set."""
    generator = torch.Generator().set_state(state)

    def normals(number: int) -> Any:
        uniform = torch.rand(number, generator=generator, dtype=torch.float32, device="cpu")
        halves = uniform[: number - number % _BLOCK].to(WIDE.dtype).view(-1, 2, _BLOCK // 2)
        radius, angle = (-2 * (1 - halves[:, 0]).log()).sqrt(), 2 * math.pi * halves[:, 1]
        return torch.stack([radius * angle.cos(), radius * angle.sin()], 1).view(-1)

    whole = normals(count)
    return torch.cat([whole[: count - _BLOCK], normals(_BLOCK)]) if count % _BLOCK else whole
