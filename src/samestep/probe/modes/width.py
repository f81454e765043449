"""The dtype that this process computes in, if its run is a wide one."""

from __future__ import annotations

from typing import Any

import torch

HALVES = (torch.float16, torch.bfloat16)


class _Wide:
    def __init__(self) -> None:
        self.choose(64)
        self.is_paused = False
        """Whether a kernel is running in a narrower dtype."""

    def choose(self, width: int) -> None:
        self.dtype = torch.float64 if width == 64 else torch.float32
        self.wider = dict.fromkeys(HALVES, self.dtype)
        """What each narrower dtype becomes."""
        if width == 64:
            self.wider |= {torch.float32: torch.float64, torch.complex64: torch.complex128}


WIDE = _Wide()


def widened(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(WIDE.wider[value.dtype]) if value.dtype in WIDE.wider else value
    if isinstance(value, (list, tuple)):
        return (tuple if isinstance(value, tuple) else list)(map(widened, value))
    return WIDE.wider.get(value, value) if isinstance(value, torch.dtype) else value
