"""The outcomes, and their order. Only the judge turns a finding into one."""

from collections.abc import Iterable
from typing import Literal, get_args

Outcome = Literal["measured", "pass", "inconclusive", "fail"]
"""`measured` means that a run succeeded, and that no check applied to it."""


def gravity(outcome: Outcome) -> int:
    return get_args(Outcome).index(outcome)


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """The worst of no outcomes is inconclusive."""
    return max(outcomes, key=gravity, default="inconclusive")
