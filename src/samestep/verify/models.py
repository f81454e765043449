"""Verdicts. Reports hold them, so their fields are only ever added to."""

from collections.abc import Iterable
from typing import Literal

from samestep.records.models import Record
from samestep.stored import Stored

Verdict = Literal["identical", "equivalent", "diverged", "inconclusive"]
Outcome = Literal["pass", "inconclusive", "fail"]
Reason = Literal[
    "bitwise",
    "within_tolerance",
    "losses_differ",
    "weights_differ",
    "buffers_differ",
    "steps_differ",
    "no_tolerance",
    "run_failed",
    "reference_failed",
    "baseline_missing",
    "baseline_not_comparable",
    "baseline_damaged",
]


class Check(Stored):
    """One side's numbers, against its reference's or its baseline's."""

    verdict: Verdict
    outcome: Outcome
    """Whether the verdict meets what the config demands."""
    reason: Reason
    step: int | None = None
    """The first step whose loss differs, or exceeds the tolerance if there is one. Steps count from 1."""
    largest_difference: float | None = None
    """The largest relative difference in any step's loss."""
    summary: str
    details: list[str] = []
    remedy: str | None = None
    """A command that resolves it."""


class UsedBaseline(Stored):
    path: str
    reason: str | None
    """Why it replaced an earlier one."""
    record: Record


class SideVerdict(Stored):
    name: str
    outcome: Outcome
    """The worst of its checks, and `fail` if the run is not ok."""
    against_reference: Check | None
    """Absent for the reference itself."""
    against_baseline: Check | None
    """Absent if the suite turns baselines off."""
    record: Record
    baseline: UsedBaseline | None

    def checks(self) -> list[Check]:
        return [check for check in (self.against_reference, self.against_baseline) if check]


class CaseVerdict(Stored):
    format_version: Literal[1] = 1
    suite: str
    name: str
    variables: dict[str, str | list[str]]
    outcome: Outcome
    sides: list[SideVerdict]
    """The reference comes first."""

    def run_id(self, side: SideVerdict) -> str:
        return f"{self.suite}/{self.name}/{side.name}"


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    """With nothing to judge, that is inconclusive."""
    order: list[Outcome] = ["pass", "inconclusive", "fail"]
    return max(outcomes, key=order.index, default="inconclusive")
