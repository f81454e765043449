"""Keeps the widened copy of a NumPy array up to date, since the ordinary run's tensor shares its memory."""

from __future__ import annotations

from typing import Any

import torch

_SOURCE = "_samestep_source"
# Each use compares the whole array with what it held before. A larger one is taken for a fixed data set.
_LARGEST = 1 << 22


class Arrays:
    def __init__(self) -> None:
        self._has_any = False

    def note(self, narrow: Any, wide: Any) -> None:
        if wide is not narrow and narrow.numel() <= _LARGEST and not narrow.untyped_storage().resizable():
            setattr(wide.untyped_storage(), _SOURCE, (narrow, narrow.clone(), wide.stride()))
            self._has_any = True

    def refresh(self, args: Any) -> None:
        """Copies into an operator's arguments what the script has written to their arrays."""
        for each in args if self._has_any else ():
            if isinstance(each, (list, tuple)):
                self.refresh(each)
            elif type(each) is torch.Tensor and torch._C._has_storage(each):
                storage = each.untyped_storage()
                if (source := getattr(storage, _SOURCE, None)) and not torch.equal(*source[:2]):
                    narrow, before, stride = source
                    wide = each.new_empty(0).set_(storage, 0, narrow.shape, stride)
                    wide.copy_(narrow.where(narrow != before, wide))
                    before.copy_(narrow)
