"""The verdict on two sides' final quality. Reports may hold it, so fields are added and never removed."""

from typing import Literal

from samestep.common.stored import Number, Stored
from samestep.config.cases import Direction
from samestep.verify.outcome import Outcome


class Band(Stored):
    """The metric over a side's seeds, at some steps."""

    steps: list[float]
    low: list[Number]
    mean: list[Number]
    high: list[Number]


class Reach(Stored):
    """What one side needs to get within the margin of the reference's final mean. Intervals are of 95%."""

    runs: int
    """Those that get there. The figures are their means."""
    steps: float | None = None
    steps_interval: tuple[float, float] | None = None
    seconds: float | None = None
    seconds_interval: tuple[float, float] | None = None


class Convergence(Stored):
    """Pairs have the reference first."""

    verdict: Literal["better", "same", "worse", "inconclusive"]
    outcome: Outcome = "inconclusive"
    metric: str | None = None
    better: Direction | None = None
    runs: tuple[int, int]
    """Those that count in the means."""
    failed: tuple[int, int] = (0, 0)
    finals: tuple[list[Number], list[Number]] = ([], [])
    means: tuple[Number, Number] | None = None
    difference: Number | None = None
    """The candidate's mean less the reference's."""
    interval: tuple[Number, Number] | None = None
    """Welch's, of the difference."""
    confidence: float | None = None
    """Of that interval. It is above 95% where seeds are added until there is a verdict."""
    margin: Number | None = None
    more_seeds: int | None = None
    """How many more a side are likely to bring a verdict."""
    target: Number | None = None
    to_quality: tuple[Reach, Reach] | None = None
    bands: tuple[Band, Band] | None = None
    summary: str
    details: list[str] = []
