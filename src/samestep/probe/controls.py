"""Makes a script repeatable from outside: seeds, deterministic algorithms, and dropout off."""

from __future__ import annotations

import functools
from typing import Any

from .patching import after_import

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")


def apply(seed: int | None, deterministic: bool, dropout: bool, cache_tag: str) -> None:
    if cache_tag:
        after_import("torch.compiler.config", lambda config: _tag_compiled_code(config, cache_tag))
    if seed is not None:
        after_import("random", lambda random: random.seed(seed))
        after_import("numpy.random", lambda random: random.seed(seed))
        after_import("torch", lambda torch: torch.manual_seed(seed))
    if deterministic:
        after_import("torch", _insist_on_determinism)
    if not dropout:
        after_import("torch", _turn_dropout_off)
        after_import(
            "torchvision.ops.stochastic_depth", lambda module: _zero_rate(module, "stochastic_depth", 1, "p")
        )


def _tag_compiled_code(config: Any, tag: str) -> None:
    """Keeps altered code apart from the user's, even in a cache folder that the script chooses itself."""
    if hasattr(config, "cache_key_tag"):
        config.cache_key_tag += f"samestep-{tag}"


def _insist_on_determinism(torch: Any) -> None:
    # Only a warning: an operation without a deterministic kernel shows when the run is repeated.
    torch.use_deterministic_algorithms(True, warn_only=True)
    # Many scripts turn the benchmark on, which picks kernels by their timing.
    type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda _, value: None)


def _turn_dropout_off(torch: Any) -> None:
    for name in _DROPOUTS:
        _zero_rate(torch.nn.functional, name, 1, "p")
    _zero_rate(torch.nn.functional, "scaled_dot_product_attention", 4, "dropout_p")
    torch.nn.RNNBase.dropout = property(lambda _: 0.0, lambda _, value: None)


def _zero_rate(module: Any, name: str, position: int, keyword: str) -> None:
    original = getattr(module, name)

    @functools.wraps(original)
    def without_dropout(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return original(*args[:position], 0.0, *args[position + 1 :], **kwargs)
        return original(*args, **{**kwargs, keyword: 0.0})

    setattr(module, name, without_dropout)
