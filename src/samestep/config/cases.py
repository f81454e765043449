"""The cases that a config expands to, each with a reference and its candidates, ready to run."""

from dataclasses import dataclass
from typing import Literal

from samestep.logs.terms import LogOptions
from samestep.run.job import Job

REFERENCE = "reference"

Cell = dict[str, str | list[str]]
"""The values of a case's variables."""
Device = Literal["auto", "cpu", "cuda"]
Numerics = Literal["identical", "equivalent"]
Direction = Literal["lower", "higher"]
"""Which values of a metric are better."""
Counter = Literal[
    "operators", "flops", "bytes_allocated", "host_syncs", "graph_breaks", "recompiles", "collectives"
]


@dataclass(frozen=True)
class Speed:
    """A candidate's speed gates, and how it is timed. config/models.py describes each field."""

    at_least: float = 0.0
    budget_ms: float | None = None
    memory_mib: float | None = None
    memory_at_most: float | None = None
    first_step_at_most: float | None = None
    margin: float = 0.02
    max_seconds: float = 120.0
    turns: bool = True
    steady_allocator: bool = True
    fresh_starts: bool = False
    warmup: int = 1
    intervals: int = 1
    """How many intervals share the error rate."""

    @property
    def own_intervals(self) -> int:
        return 1 + sum(map(bool, (self.budget_ms, self.memory_at_most, self.first_step_at_most)))

    @property
    def needs_fresh_starts(self) -> bool:
        """A fork starts sooner than the user's process would, and has touched less memory."""
        return bool(self.fresh_starts or self.memory_at_most or self.first_step_at_most)


@dataclass(frozen=True)
class Question:
    """What is asked of two sides' final quality. config/models.py describes the fields."""

    metric: str | None = None
    better: Direction | None = None
    margin: float | None = None
    step: float | None = None
    max_seeds: int | None = None
    """If it is set, seeds are added until there is a verdict."""
    is_of_config: bool = False
    other: str = "the reference"
    """What the verdict calls the expected side."""

    def option(self, name: str) -> str:
        """How the user sets it."""
        return f"converge.{name}" if self.is_of_config else f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class LogSource:
    """Where a side's log is, and how to read it."""

    files: str | None
    """A glob pattern. Absent for the output of the side's command."""
    reading: LogOptions
    steps: int | None
    """How many of its first steps are compared. None for all."""


@dataclass(frozen=True)
class Remedies:
    """The commands that make a baseline, and that replace one."""

    make: str | None = None
    accept: str | None = None


@dataclass(frozen=True)
class Side:
    name: str
    job: Job
    samples_per_step: int | None = None
    numerics: Numerics = "equivalent"
    tolerance: float | None = None
    speed: Speed | None = None
    timed_job: Job | None = None
    """The job with more {steps}, if the case's speed is measured."""
    log: LogSource | None = None
    rev: str | None = None
    """The git revision that it runs, as the config names it."""
    skip: str = ""
    """Why it cannot be run here."""
    smaller: str | None = None
    """In a sweep, the run of the size before."""
    base: str | None = None
    """A commit of the base branch that has other baselines for this run than the working tree."""
    former: str | None = None
    """The run of that commit that it may have been renamed from."""
    resumed: Job | None = None
    """The job that goes on from its checkpoint."""
    seeded: Job | None = None
    """The job that is trained with several seeds. It still has its {seed}."""
    infers: bool = False
    """Whether it never trains, and its model's outputs are compared."""

    @property
    def has_losses(self) -> bool:
        return bool(self.log) or self.job.step == "optimizer"

    @property
    def is_run(self) -> bool:
        return not (self.skip or (self.log and self.log.files))


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    variables: Cell
    sides: list[Side]
    """The reference comes first."""
    warmup: int
    baseline: bool
    numerics: Numerics = "equivalent"
    """What is demanded against a baseline of the same fingerprint."""
    tolerance: float | None = None
    """For a log against its baseline."""
    scales: bool = False
    """Whether it is one of its suite's several topologies."""
    swept: str | None = None
    """The variable that its suite doubles."""
    epochs: int = 1
    must_run: bool = True
    """Whether a failed run fails the case. Outside a project it only leaves the question open."""
    follow_seconds: float = 0
    """How long a run is followed after its first steps. It is infinite if the end must be reached."""
    check: bool = False
    """Whether each side must repeat itself and stay finite."""
    converge: Question | None = None
    """If it is set, numbers may change, and are judged by how well the training ends."""
    work: tuple[Counter, ...] = ()
    """The counters that must not grow."""
    reference_is: str = "the reference"
    """What a verdict on the numbers calls the first side."""

    @property
    def measures(self) -> bool:
        """Whether the timings of its ordinary runs are a result, and not only context."""
        return bool(self.scales or self.swept or self.sides[0].job.serving)

    def has_baseline(self, side: Side) -> bool:
        """A side that runs an older revision has none, nor has a candidate whose numbers may change."""
        may_change = bool(self.converge) and side.name != REFERENCE
        return self.baseline and not (side.rev or side.skip or may_change)

    @property
    def id(self) -> str:
        return f"{self.suite}/{self.name}"

    @property
    def has_speed(self) -> bool:
        return any(side.speed for side in self.sides)

    def seeded(self, name: str) -> Job:
        return next(side.seeded for side in self.sides if side.name == name and side.seeded)

    def run_id(self, side: Side) -> str:
        return f"{self.id}/{side.name}"
