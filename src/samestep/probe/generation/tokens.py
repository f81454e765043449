"""Finds the tokens, their mask and the logits among a model's inputs and outputs."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..summaries import batch_sums, words
from ..tensors import is_plain, tensors_in

_IDS = (torch.int64, torch.int32)
_NOT_TOKENS = ("mask", "pos", "type", "label", "length")
_PROJECTIONS = 4


def tokens_and_mask(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The tokens have a row for each sequence, and the mask is false for padding. Either may be None."""
    named = [(name, each) for name, each in tensors_in({**dict(enumerate(args)), **kwargs}) if is_plain(each)]
    if any(name.endswith("decoder_input_ids") for name, _ in named):
        named = [each for each in named if "decoder" in each[0]]
    ids = [
        (not name.endswith("input_ids"), i)
        for i, (name, each) in enumerate(named)
        if each.dtype in _IDS and each.dim() in (1, 2) and not any(word in name for word in _NOT_TOKENS)
    ]
    if not ids or not (tokens := named[min(ids)[1]][1]).numel():
        return None, None
    tokens = tokens[:, None] if tokens.dim() == 1 else tokens
    for name, each in named:
        fits = each.dim() == 2 and len(each) == len(tokens) and each.shape[1] >= tokens.shape[1]
        is_unnamed = name.isdecimal() and each is not named[min(ids)[1]][1] and fits and _is_mask(each)
        if fits and ("mask" in name or is_unnamed):
            mask = each[:, -tokens.shape[1] :] != 0
            return tokens, ~mask if "pad" in name else mask
    return tokens, None


def _is_mask(tensor: Any) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all() and tensor.any(1).all())


def carries_state(args: Any, kwargs: Any) -> bool:
    """Whether the model is handed what it computed before: keys and values, or a hidden state."""
    values = (*args, *kwargs.values())
    has_floats = any(each.is_floating_point() for _, each in tensors_in(values))
    return has_floats or any("cache" in type(each).__name__.lower() for each in values)


def logits_in(output: Any, rows: int) -> Any:
    """With a row for each sequence, and one or all of its positions. None if there are none."""
    named = [(name, each) for name, each in tensors_in(output) if each.is_floating_point() and is_plain(each)]
    for _, each in sorted(named, key=lambda own: "logits" not in own[0]):
        if each.dim() in (2, 3) and len(each) == rows and each.numel() and each.shape[-1] > 1:
            return each[:, None] if each.dim() == 2 else each
    return None


def distributions(logits: Any) -> tuple[Any, list[list[float]]]:
    """The log-probabilities, and a sketch of each row. The distance of two estimates Hellinger's."""
    logs = logits.double().log_softmax(-1)
    sketches = (logs / 2).exp() @ _signs(logits.shape[-1], logits.device)
    return logs, sketches.nan_to_num(9.0).tolist()


@functools.lru_cache(maxsize=4)
def _signs(size: int, device: Any) -> Any:
    """A token has the same ones in a vocabulary of any size. They vary in size, so that few cancel."""
    values = words(size * _PROJECTIONS, "tokens").view(size, _PROJECTIONS).double() / 2**31 - 1
    return (values * (3 / _PROJECTIONS) ** 0.5).to(device)


def unpadded_sums(args: Any, kwargs: Any, outputs: list[Any]) -> dict[str, Any]:
    """The sums of the tokens and of the outputs without the padding, which do not depend on the batch."""
    tokens, mask = tokens_and_mask(args, kwargs)
    if tokens is None:
        return {}
    mask = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask
    own = (each for each in outputs if is_plain(each) and each.dim() in (2, 3) and len(each) == len(tokens))
    is_padded = not mask.all()
    kept = (
        each[mask.to(each.device)] if is_padded and each.shape[:-1] == tokens.shape else each for each in own
    )
    return {"unpadded_tokens": batch_sums([tokens[mask] + 1]), "unpadded": batch_sums(kept)}
