"""Finds a prompt among another run's, whatever their order and padding. The verdicts use it too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def likeness(own: Sequence[int], other: Sequence[int]) -> float:
    """1 for equal prompts, and 0 for unrelated ones. In between, one is padded or cut at its start."""
    short, long = (own, other) if len(own) <= len(other) else (other, own)
    is_padded = tuple(long[: len(short)]) == tuple(short) and len(set(long[len(short) :])) == 1
    is_end = tuple(long[len(long) - len(short) :]) == tuple(short)
    if not (short and (is_end or is_padded)):
        return 0
    return 1 if len(short) == len(long) else 0.5 + 0.25 * len(short) / len(long)


def best_match(own: Sequence[int], others: Mapping[int, Sequence[int]]) -> int | None:
    """The first of those that are most like it."""
    best, most = None, 0.0
    for number, other in others.items():
        if (found := likeness(own, other)) > most:
            best, most = number, found
            if most == 1:
                break
    return best
