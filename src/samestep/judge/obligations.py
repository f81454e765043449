"""What a case must show. That follows from its config alone, before anything runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from samestep.config.cases import Case, Numerics, Side

Kind = Literal["run", "baseline", "reference", "base", "eager", "resume", "check", "work", "speed"]


@dataclass(frozen=True)
class Obligation:
    kind: Kind
    case: Case
    side: Side
    demand: Numerics = "equivalent"
    tolerance: float | None = None
    revision: str | None = None
    """The commit whose numbers the side must keep. Only such an obligation can be waived."""

    @property
    def follow_seconds(self) -> float:
        """A tolerance against the reference stands in place of all further runs."""
        return 0 if self.kind == "reference" and self.tolerance else self.case.follow_seconds


def obligations(case: Case) -> list[Obligation]:
    return [each for side in case.sides for each in _of_side(case, side)]


def _of_side(case: Case, side: Side) -> Iterator[Obligation]:
    """The baseline comes before what can be waived, because a waiver holds only while that is met."""
    yield Obligation("run", case, side)
    if side.skip:
        return
    reference = case.sides[0]
    if case.has_baseline(side):
        yield Obligation("baseline", case, side, case.numerics, case.tolerance)
    if side is not reference and (side.has_losses or side.infers or side.job.serving):
        yield Obligation("reference", case, side, side.numerics, side.tolerance, reference.job.revision)
    if side.base:
        yield Obligation("base", case, side, case.numerics, case.tolerance, side.base)
    if side.job.serving:
        yield Obligation("eager", case, side, tolerance=side.tolerance or case.tolerance)
    if side.resumed and not side.rev:
        yield Obligation("resume", case, side)
    if case.check and side.is_run and not (side.rev or side.log):
        yield Obligation("check", case, side)
    if case.work and (case.has_baseline(side) or side is not reference):
        yield Obligation("work", case, side)
    if side.speed:
        yield Obligation("speed", case, side)
