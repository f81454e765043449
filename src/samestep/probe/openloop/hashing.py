"""Pseudo-random numbers from integer arithmetic alone: the same on any device and torch version.

They leave the script's generators untouched.
"""

from __future__ import annotations

import zlib
from typing import Any

import torch

_MASK = (1 << 32) - 1
PERIOD = 65521  # A prime, so that a pattern lines up with no tensor's rows.


def key(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def words(count: int, *parts: object) -> Any:
    """32 random bits in each of `count` int64s on the CPU. No product overflows."""
    x = (torch.arange(count, dtype=torch.int64, device="cpu") * 0x61C88647 + key(*parts)) & _MASK
    for factor in (0x21F0AAAD, 0x735A2D97):
        x = ((x ^ (x >> 15)) * factor) & _MASK
    return x ^ (x >> 15)


def tiles(flat: Any, pattern: Any, offset: int) -> list[tuple[Any, Any]]:
    """Views that cover a flat tensor, each with the part of an endless pattern that falls on it."""
    pattern = pattern.roll(-(offset % PERIOD))
    whole = flat.numel() // PERIOD * PERIOD
    return [(flat[:whole].view(-1, PERIOD), pattern), (flat[whole:], pattern[: flat.numel() - whole])]
