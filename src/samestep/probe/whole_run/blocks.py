"""Cuts a very long run into blocks of steps, of which only means are kept. The records use it too."""

from __future__ import annotations

from typing import Any

_FIRST_BLOCK_BITS = 3
"""The first blocks have 8 steps. They double as the run does."""


def ends_a_block(step: int, single_steps: int, singly: Any) -> bool:
    """`singly` are the first and the last of a stretch of later steps that are kept one by one too."""
    if step <= single_steps or singly[0] - 1 <= step <= singly[1]:
        return True
    return not step % (1 << (step - 1).bit_length() - single_steps.bit_length() + _FIRST_BLOCK_BITS)


def weight(step: Any) -> Any:
    """Of a step in its block's mean. The weights are unequal, so that the order within a block counts."""
    return 1 + (step - 1) * 0.6180339887498949 % 1
