"""Speed verdicts. Reports hold them, so their fields are only ever added to."""

from typing import Literal

from samestep.common.stored import Stored
from samestep.records.measurement import Method
from samestep.records.work import Work
from samestep.run.job import StepKind
from samestep.verify.outcome import Outcome

SpeedVerdict = Literal["faster", "slower", "same", "inconclusive"]
CostVerdict = Literal["more", "less", "same", "inconclusive"]
StepPhase = Literal["data", "forward", "backward", "optimizer", "communication", "rest"]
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
    name: Literal["at_least", "budget_ms", "memory_mib", "memory_at_most", "first_step_at_most"]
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
    samples_per_second: float | None = None
    tokens_per_second: float | None = None
    """Totals over all ranks, divided by the total time."""
    mfu: float | None = None
    """The share of its GPU's peak in half precision that its FLOPs take."""
    work: Work | None = None
    trace: str | None = None
    """A file for Perfetto."""


class SideCost(Stored):
    """The candidate's peak memory in bytes, or its seconds to the end of the first step."""

    verdict: CostVerdict
    ratio: float
    """The candidate's over the reference's."""
    interval: tuple[float, float] | None
    reference: float
    candidate: float


class Cause(Stored):
    name: str
    seconds: float
    """What the candidate adds to a step. It is negative for a saving."""
    phase: StepPhase | None = None
    source: str | None = None
    """The user's line, as file:number."""


class Explanation(Stored):
    """Where the sides' steps differ. It is empty unless one is faster."""

    phases: dict[StepPhase, float] = {}
    """The seconds that the candidate adds to a step in each. They add up to the measured difference."""
    causes: list[Cause] = []
    """Operators and the like, the largest first."""
    modules: list[Cause] = []


class SpeedFinding(Explanation):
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
    memory: SideCost | None = None
    first_step: SideCost | None = None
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
