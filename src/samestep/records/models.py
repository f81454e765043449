"""The record of a run. Reports and baselines hold it, so its fields are only ever added to."""

from typing import Literal

from samestep.records.fingerprint import Fingerprint
from samestep.run.job import Step
from samestep.stored import Number, Stored

Status = Literal[
    "ok",
    "crashed",
    "timeout",
    "out_of_memory",
    "empty",
    "short",
    "nonfinite",
    "unobserved",
    "untrained",
    "misplaced",
]
STATUS_WORDS: dict[Status, str] = {
    "ok": "ok",
    "crashed": "crashed",
    "timeout": "timed out",
    "out_of_memory": "ran out of memory",
    "empty": "did not train",
    "short": "ended early",
    "nonfinite": "is not finite",
    "unobserved": "could not be observed",
    "untrained": "did not train",
    "misplaced": "ran elsewhere",
}


class Timing(Stored):
    startup_seconds: float
    """From the launch to the start of the first step."""
    warmup_seconds: list[float]
    """Each warm-up step's time."""
    step_seconds: list[float]
    """Each later step's time, on the rank that took longest in total."""
    mean_step_seconds: float
    samples_per_second: float | None
    """Total samples over total time, without the warm-up."""


class Digests(Stored):
    """SHA-256 digests. Ranks that agree share one entry."""

    initial_weights: list[str] = []
    weights: list[str] = []
    """After the last step."""
    buffers: list[str] = []
    """Those that training changed, such as batch-norm statistics."""


class Record(Stored):
    format_version: Literal[1] = 1
    command: str
    """A shell line, with secrets hidden."""
    status: Status
    """Only a run that is `ok` is evidence."""
    cause: str = ""
    """Why the status is not `ok`."""
    log_tail: list[str] = []
    """The end of the job's output, if the status is not `ok`."""
    started_at: str
    steps: int
    """How many steps were asked for."""
    step_is: Step = "optimizer"
    """Only an optimizer's steps have losses and digests."""
    ranks: int = 0
    """How many processes trained."""
    losses: list[Number] = []
    """From step 1 on: the sum of a step's micro-batch losses, averaged over the ranks."""
    rank_losses: list[list[Number]] = []
    """Each rank's own losses, if there are several ranks."""
    digests: Digests = Digests()
    timing: Timing | None = None
    """Absent unless the run is `ok` and had the machine to itself."""
    peak_resident_bytes: int | None = None
    """Of the largest training process."""
    peak_cuda_bytes: int | None = None
    fingerprint: Fingerprint | None = None
