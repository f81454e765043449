"""Whether a check meets what is demanded of it."""

from collections.abc import Iterable
from typing import Literal

Outcome = Literal["pass", "inconclusive", "fail"]


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """With nothing to judge, that is inconclusive."""
    order: list[Outcome] = ["pass", "inconclusive", "fail"]
    return max(outcomes, key=order.index, default="inconclusive")
