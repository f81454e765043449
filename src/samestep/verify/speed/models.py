"""Speed verdicts. Reports hold them, so their fields are only ever added to."""

from typing import Literal

from samestep.common.stored import Stored
from samestep.records.measurement import Method
from samestep.run.job import StepKind
from samestep.verify.outcome import Outcome

SpeedVerdict = Literal["faster", "slower", "same", "inconclusive"]
SpeedReason = Literal[
    "measured",
    "too_noisy",
    "too_few_pairs",
    "too_short",
    "run_failed",
    "numerics_diverged",
    "work_differs",
    "disturbed",
]


class Gate(Stored):
    name: Literal["at_least", "budget_ms", "memory_mib"]
    limit: float
    measured: float | None
    outcome: Outcome


class SideSpeed(Stored):
    step_seconds: float
    """Total time over total steps, without warm-up."""
    interval: tuple[float, float] | None
    total_seconds: float
    startup_seconds: float
    """From the launch to the start of the first step, in the first pair."""
    warmup_seconds: float
    """What the first pair's warm-up steps took beyond as many ordinary ones. Compilation is in it."""
    compiles: bool
    """Whether torch.compile made a graph."""


class SpeedFinding(Stored):
    """A candidate's speed against its reference's."""

    verdict: SpeedVerdict
    reason: SpeedReason
    failed_side: str | None = None
    """The side that crashed while it was being timed, if one did."""
    relative: float | None = None
    """The reference's time over the candidate's."""
    interval: tuple[float, float] | None = None
    confidence: float
    """Of the intervals. It is above 0.95 where a report's comparisons share the error rate."""
    margin: float
    gates: list[Gate] = []
    reference: SideSpeed | None = None
    candidate: SideSpeed | None = None
    steps: int = 0
    """Timed on each side, over all pairs."""
    pair_relatives: list[float] = []
    """The relative speed in each pair of processes."""
    warmup_steps: int = 0
    """Left out of the first pair."""
    payoff_steps: int | None = None
    """After so many steps, a faster candidate has made up for its longer warm-up."""
    seconds: float = 0.0
    """Spent on measuring."""
    seconds_needed: float | None = None
    """About how much more would decide it."""
    method: Method = "turns"
    """Whether the sides took turns, alternated as whole processes, or are known from existing logs."""
    step_is: StepKind | None = None
    steady_allocator: bool = False
    summary: str
    details: list[str] = []


class SpeedCheck(SpeedFinding):
    """A finding on speed, with its outcome."""

    outcome: Outcome
    """The worst of the gates. A speed-up with diverged numerics does not pass."""
