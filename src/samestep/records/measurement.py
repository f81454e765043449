"""The raw step times of one speed comparison."""

from typing import Literal

from samestep.common.stored import Stored
from samestep.records.status import Status
from samestep.records.work import Profile
from samestep.run.job import StepKind
from samestep.run.pair import Pair

SIDES = ("reference", "candidate")
Method = Literal["turns", "processes", "logs"]


class Failure(Stored):
    side: str
    status: Status
    cause: str
    log_tail: list[str]


class Measurement(Stored):
    format_version: Literal[1] = 1
    method: Method = "turns"
    obstacle: str = ""
    """Why the sides could not take turns."""
    step_is: StepKind | None = None
    """Absent where the times are those that the commands printed."""
    steady_allocator: bool = False
    ended_early: list[str] = []
    """The sides whose script came to its end while it was being timed."""
    pairs: list[Pair] = []
    pair_seconds: list[float] = []
    """How long each pair took, with start-up."""
    failure: Failure | None = None
    has_forked: bool = False
    """Whether the sides started as forks of a process that had imported torch."""
    profiles: list[Profile] = []
    """Of both sides, or of neither."""

    @property
    def is_disturbed(self) -> bool:
        return any(pair.neighbours for pair in self.pairs)

    @property
    def is_spoilt(self) -> bool:
        return bool(self.failure) or self.is_disturbed
