"""Whether a check meets what is demanded of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["pass", "inconclusive", "fail"]


def gravity(outcome: Outcome) -> int:
    return ("pass", "inconclusive", "fail").index(outcome)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """With nothing to judge, that is inconclusive."""
    return max(outcomes, key=gravity, default="inconclusive")


@dataclass(frozen=True)
class Remedies:
    """The commands that make a baseline, and that replace one."""

    make: str
    accept: str
