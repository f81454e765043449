"""Sees how a script chooses the next tokens from the logits, and may hand it others.

The functions are patched only between two calls of a model, so that torch.compile never meets them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..gradients import aside

Chosen = Callable[[Any, Any, bool, Any], Any]
"""Gets the scores, the tokens, whether they were drawn, and the order of the scores if they are sorted.

Returns the tokens that the script is to get, or None.
"""
_NAMES = ("argmax", "max", "topk", "sort", "multinomial")


class Choices:
    def __init__(self, chosen: Chosen) -> None:
        self._chosen, self._seen = chosen, aside(self._see)
        self._originals: dict[tuple[Any, str], Any] = {}
        self._shape, self._order = (0, 0), None
        self.has_beams = False
        """Whether rows have competed with each other, and so may change places."""

    def listen(self, rows: int, vocabulary: int) -> None:
        self._shape, self._order, self.has_beams = (rows, vocabulary), None, False
        for owner in () if self._originals else (torch, torch.Tensor):
            for name in _NAMES:
                self._originals[owner, name] = vars(owner).get(name)
                setattr(owner, name, self._watching(name, getattr(owner, name)))

    def stop(self) -> None:
        originals, self._originals, self._order = self._originals, {}, None
        for (owner, name), original in originals.items():
            if original:
                setattr(owner, name, original)
            else:  # It is inherited.
                delattr(owner, name)

    def _watching(self, name: str, function: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if args and self._originals and not torch.compiler.is_compiling():
                self._seen(name, args[0], result)
            return result

        return call

    def _see(self, name: str, scores: Any, result: Any) -> None:
        indices, (rows, vocabulary) = getattr(result, "indices", None), self._shape
        indices = indices if isinstance(indices, torch.Tensor) else result
        is_of_scores = type(scores) is torch.Tensor and scores.is_floating_point() and scores.dim()
        if not (is_of_scores and isinstance(indices, torch.Tensor) and indices.dtype == torch.int64):
            return
        width = scores.shape[-1]
        self.has_beams |= width > vocabulary and scores.numel() == rows * vocabulary
        if scores.numel() != rows * width:
            return
        scores = scores.reshape(rows, width)
        if indices.numel() != rows:
            if (
                name in ("sort", "topk")
                and width == vocabulary
                and indices.shape[-1] * rows == indices.numel()
            ):
                self._order = indices.reshape(rows, -1)
            return
        order = self._order if self._order is not None and self._order.shape[1] == width else None
        order = order if order is not None and bool((scores[:, 1:] <= scores[:, :-1]).all()) else None
        if order is None and width != vocabulary:
            return
        own = indices.reshape(rows, 1)
        tokens = self._chosen(
            scores, own if order is None else order.gather(1, own), name == "multinomial", order
        )
        if tokens is not None and order is not None:
            is_token = order == tokens
            tokens = is_token.long().argmax(1, keepdim=True).where(is_token.any(1, keepdim=True), own)
        if tokens is not None:
            indices.copy_(tokens.view(indices.shape))
