"""Makes a script repeatable from outside: seeds, deterministic algorithms, and dropout off."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import Replacement, after_import, replaces

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
# No script would choose it. So a side that has lost its own seed does not happen to get the same.
_FALLBACK_SEED = 1_618_033_988

dropout_listeners: list[Callable[[Any, tuple[int, ...], float], None]] = []
"""Each gets a tensor, the shape of its mask and the rate that the script asks for, even if dropout is off."""

_relies_on_our_seed: list[Callable[[], bool]] = []
_is_watched: list[bool] = []


def apply(
    seed: int | None,
    remedies: bool,
    deterministic: bool,
    dropout: bool,
    watches_dropout: bool,
    cache_tag: str,
    strict: bool,
) -> None:
    """With `strict`, an operation that has no deterministic kernel is an error."""
    if cache_tag:
        after_import("torch.compiler.config", lambda config: _tag_compiled_code(config, cache_tag))
    if seed is not None or remedies:
        after_import("random", lambda module: _seed(module, "seed", module.getstate, seed))
        after_import("numpy.random", lambda module: _seed_numpy(module, seed))
        after_import("torch", lambda torch: _seed_torch(torch, seed))
    if deterministic:
        after_import("torch", lambda torch: _insist_on_determinism(torch, strict))
    if watches_dropout or not dropout:
        watch_dropout(dropout)


def watch_dropout(is_on: bool = True) -> None:
    """Only the first call counts."""
    if not _is_watched:
        _is_watched.append(True)
        after_import("torch", lambda torch: _watch_dropout(torch, is_on))
        parameters = ("input", "p", "mode", "training")
        after_import(
            "torchvision.ops.stochastic_depth",
            lambda module: _watch_rate(module, "stochastic_depth", parameters, is_on),
        )


def has_seeded() -> bool:
    """Whether the script drew random numbers that only the fallback seed makes repeatable."""
    return any(relies() for relies in _relies_on_our_seed)


def _seed_for_rank() -> int:
    """Ranks get different ones, as they would without a seed. Or a missing broadcast would not show."""
    process = getattr(sys.modules.get("multiprocessing.process"), "current_process", lambda: None)()
    number = getattr(process, "name", "").rpartition("-")[2]
    rank = os.environ.get("RANK", "")
    return _FALLBACK_SEED + (int(rank) if rank.isdigit() else int(number) - 1 if number.isdigit() else 0)


def _seed(module: Any, name: str, state: Callable[[], Any], seed: int | None) -> None:
    getattr(module, name)(_seed_for_rank() if seed is None else seed)
    if seed is None:
        fresh, reseeded = str(state()), list[Any]()

        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            reseeded[:] = [True]
            return function(*args, **kwargs)

        Replacement(module, name, call)
        _relies_on_our_seed.append(lambda: not reseeded and str(state()) != fresh)


def _seed_numpy(module: Any, seed: int | None) -> None:
    _seed(module, "seed", module.get_state, seed)
    source = sys.modules["random"].Random(_seed_for_rank() if seed is None else seed)

    # A generator that is made without a seed, such as default_rng(), gets one from here.
    def randbits(count: int) -> int:
        # Libraries make generators that they never use, and RandomState asks even when it is given a seed.
        caller = sys._getframe(1).f_code
        if "-packages" not in caller.co_filename and "RandomState" not in caller.co_names:
            _relies_on_our_seed.append(lambda: seed is None)
        return int(source.getrandbits(count))

    module.bit_generator.randbits = randbits


def _seed_torch(torch: Any, seed: int | None) -> None:
    torch.manual_seed(own := _seed_for_rank() if seed is None else seed)
    fresh = torch.get_rng_state()
    _relies_on_our_seed.append(
        lambda: seed is None and torch.initial_seed() == own and not torch.equal(torch.get_rng_state(), fresh)
    )


def _tag_compiled_code(config: Any, tag: str) -> None:
    """Keeps altered code apart from the user's, even in a cache folder that the script chooses itself."""
    if hasattr(config, "cache_key_tag"):
        config.cache_key_tag += f"samestep-{tag}"


def _insist_on_determinism(torch: Any, strict: bool) -> None:
    # Where torch only warns, it also keeps the nondeterministic backward of attention on CUDA.
    torch.use_deterministic_algorithms(True, warn_only=not strict)
    # Many scripts turn the benchmark on, which picks kernels by their timing.
    type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda _, value: None)


def _tell(tensor: Any, shape: tuple[int, ...], rate: float) -> None:
    if not sys.modules["torch"].compiler.is_compiling():
        for listener in dropout_listeners:
            listener(tensor, shape, rate)


def _watch_dropout(torch: Any, is_on: bool) -> None:
    functional, draw = torch.nn.functional, torch.Tensor.bernoulli_
    for name in _DROPOUTS:
        _watch_rate(functional, name, ("input", "p", "training"), is_on)
    _watch_rate(functional, "scaled_dot_product_attention", ("query", "key", "", "", "dropout_p"), is_on)

    # Dropout that is written by hand, and stochastic depth, divide this mask by its mean.
    @replaces(torch.Tensor, "bernoulli_")
    def bernoulli_(mask: Any, p: Any = 0.5, **kwargs: Any) -> Any:
        if not (isinstance(p, float) and mask.is_floating_point()):
            return draw(mask, p, **kwargs)
        if p < 1:
            _tell(mask, tuple(mask.shape), 1 - p)
        return draw(mask, p, **kwargs) if is_on else mask.fill_(p)

    def before_rnn(rnn: Any, tensor: Any, *args: Any) -> None:
        if rnn.training and rnn.num_layers > 1 and (rate := vars(rnn).get("dropout")):
            _tell(tensor, tuple(tensor.shape), rate)
        check(rnn, tensor, *args)

    check, torch.nn.RNNBase.check_input = torch.nn.RNNBase.check_input, before_rnn
    if not is_on:
        torch.nn.RNNBase.dropout = property(lambda _: 0.0, lambda rnn, rate: vars(rnn).update(dropout=rate))


def _watch_rate(module: Any, name: str, parameters: tuple[str, ...], is_on: bool) -> None:
    """`parameters` name the function's first ones, among them its rate."""
    original, keyword = getattr(module, name), "p" if "p" in parameters else "dropout_p"
    position = parameters.index(keyword)

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if dropout_listeners:
            given = {**dict(zip(parameters, args)), **kwargs}
            if (rate := given.get(keyword, 0.5 if keyword == "p" else 0)) and given.get("training", True):
                tensor = given[parameters[0]]
                width = given["key"].shape[-2:-1] if "key" in given else tensor.shape[-1:]
                _tell(tensor, (*tensor.shape[:-1], *width), rate)
        if is_on:
            return original(*args, **kwargs)
        if len(args) > position:
            return original(*args[:position], 0.0, *args[position + 1 :], **kwargs)
        return original(*args, **{**kwargs, keyword: 0.0})

    setattr(module, name, watched)
