"""What a config comes to: cases, each with a reference and its candidates, ready to run."""

from dataclasses import dataclass

from samestep.config.matrix import Cell
from samestep.config.models import Numerics
from samestep.run.job import Job

REFERENCE = "reference"


@dataclass(frozen=True)
class Side:
    name: str
    job: Job
    samples_per_step: int | None = None
    numerics: Numerics = "equivalent"
    tolerance: float | None = None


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

    @property
    def id(self) -> str:
        return f"{self.suite}/{self.name}"

    def run_id(self, side: Side) -> str:
        return f"{self.id}/{side.name}"
