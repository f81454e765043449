"""Counts the samples and tokens of the profiled steps."""

from __future__ import annotations

import collections
from typing import Any

import torch

from ..steps import first_tensor


class Inputs:
    def __init__(self, trains: bool) -> None:
        self._trains = trains
        self._model: Any = None
        self._of_loaders: collections.Counter[str] = collections.Counter()
        self._of_model = self._of_loaders.copy()

    def clear(self) -> None:
        self._of_loaders.clear()
        self._of_model.clear()

    def counts(self) -> dict[str, int]:
        """A loader is trusted more. A model may be called twice, in parts, or with the sequence first."""
        is_confirmed = self._of_loaders["samples"] in (0, self._of_model["samples"])
        return dict(self._of_model if is_confirmed else self._of_loaders)

    def see_batch(self, batch: Any) -> None:
        self._count(first_tensor(batch), self._of_loaders)

    def see_call(self, module: Any, arguments: Any) -> None:
        """Only the first model counts. A teacher, or a head on that model, sees the same samples."""
        if (first := first_tensor(arguments)) is None or first.dim() < 2:
            return
        if self._model is None and next(module.parameters(), None) is not None:
            self._model = module if torch.is_grad_enabled() or not self._trains else None
        if module is self._model:
            self._count(first, self._of_model)

    def _count(self, first: Any, counts: collections.Counter[str]) -> None:
        if first is not None and (torch.is_grad_enabled() or not self._trains):
            is_text = first.dim() == 2 and first.dtype in (torch.int32, torch.int64)
            counts.update(samples=first.size(0), tokens=first.numel() if is_text else 0)
