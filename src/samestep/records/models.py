"""The record of a run. Reports and baselines hold it, so its fields are only ever added to."""

import math
from typing import Literal

from samestep.common.stored import Number, Stored
from samestep.logs.terms import Precision
from samestep.records.fingerprint import Fingerprint
from samestep.records.status import Status
from samestep.run.job import StepKind


class Timing(Stored):
    startup_seconds: float | None
    """From the launch to the start of the first step. A log does not tell."""
    warmup_seconds: list[float]
    """Each warm-up step's time."""
    step_seconds: list[float]
    """Each later step's time, on the rank that took longest in total."""
    mean_step_seconds: float
    samples_per_second: float | None
    """Total samples over total time, without the warm-up."""
    repeat_step_seconds: list[float] = []
    """The mean step of each run, where there are repeats. The other figures are the first run's."""


class Telemetry(Stored):
    """Sampled from outside, after warm-up. What could not be measured is absent."""

    cpu_percent: float | None = None
    """Of one core, over all the job's processes."""
    resident_bytes: int | None = None
    """The largest sum over its processes, in which shared pages count more than once."""
    gpu_percent: float | None = None
    gpu_bytes: int | None = None
    """The most in use on its GPUs, by anyone."""
    watts: float | None = None
    joules_per_sample: float | None = None
    throttled_by: list[str] | None = None
    neighbours: int | None = None
    """The most processes of others on its GPUs. With any, its timings are disturbed."""


class Served(Stored):
    """One run of a server. Times are in seconds, and latencies leave out the first request."""

    batch_size: int
    compile: bool
    rate: float | None
    """Requests a second, if they were sent at a fixed rate."""
    requests: int
    warmup_latency: float
    average_latency: float
    max_latency: float
    min_latency: float
    p50_latency: float
    p95_latency: float
    p99_latency: float
    throughput: float
    """Samples a second."""
    gpu_util: float | None
    torch_load_time: float | None
    m_compile_time: float | None
    output_error: Number | None
    """The largest relative error of a response against the eager model."""
    output_rounding: Number | None
    """How far the eager model is from exact arithmetic."""
    output_sample: list[Number] = []
    """Some numbers of the first response, to compare with another side's."""


class Digests(Stored):
    """SHA-256 digests. Ranks that agree share one entry."""

    initial_weights: list[str] = []
    weights: list[str] = []
    """After the last step."""
    buffers: list[str] = []
    """Those that training changed, such as batch-norm statistics."""


class FurtherLoss(Stored):
    """A log's loss beside its main one. The last four fields are like the main one's."""

    part: str
    """training, validation or averages. Or `numbers`, for a training column that is not named as a loss."""
    name: str
    places: list[tuple[float | None, float | None]]
    losses: list[Number]
    precision: Precision
    repeats: list[list[Number | None]] = []


class Logged(Stored):
    """Of a run that is known from its log alone."""

    format: str
    places: list[tuple[float | None, float | None]]
    """The epoch and the step of each loss."""
    precision: Precision
    repeats: list[list[Number | None]] = []
    """The losses at those places in the side's further logs."""
    step_times: list[tuple[int, float]] = []
    """For each of its logs that tells, the steps after warm-up and their seconds."""
    warnings: list[str] = []
    loss_name: str | None = None
    """What the log calls its main loss."""
    further: list[FurtherLoss] = []
    """Empty if the config chooses the loss."""


class Record(Stored):
    format_version: Literal[1] = 1
    command: str
    """A shell line, with secrets hidden."""
    status: Status
    """Only a run that is `ok` is evidence."""
    cause: str = ""
    """Why the status is not `ok`."""
    log_tail: list[str] = []
    """The end of the job's output. A baseline leaves it out."""
    started_at: str
    """Empty for an existing log, as is the command."""
    steps: int
    """How many steps were asked for."""
    step_is: StepKind = "optimizer"
    """Only an optimizer's steps have losses and digests."""
    ranks: int = 0
    """How many processes trained."""
    losses: list[Number] = []
    """From step 1 on: the sum of a step's micro-batch losses, averaged over the ranks."""
    rank_losses: list[list[Number]] = []
    """Each rank's own losses, if there are several ranks."""
    digests: Digests = Digests()
    fewest_updates: int | None = None
    """If an optimizer sits out some steps, as a GAN's generator may: how often the rarest one updated."""
    seeded: bool = False
    """Whether it drew random numbers without a seed, so that samestep gave it one."""
    repeat_difference: float | None = None
    """The largest relative difference of a repeat's loss from these. Absent if all have the same bits."""
    timing: Timing | None = None
    """Absent unless the run is `ok` and had the machine to itself."""
    peak_resident_bytes: int | None = None
    """Of the largest training process."""
    peak_cuda_bytes: int | None = None
    telemetry: Telemetry | None = None
    served: list[Served] = []
    """Each repeat of a serving run."""
    revision: str | None = None
    """The commit that ran in place of the working tree."""
    fingerprint: Fingerprint | None = None
    log: Logged | None = None
    """Such a run has no fingerprint, and its `losses` are those that were printed."""

    @property
    def is_disturbed(self) -> bool:
        return bool(self.telemetry and self.telemetry.neighbours)

    @property
    def peak_bytes(self) -> int | None:
        """On the GPU if it used one."""
        return self.peak_cuda_bytes or self.peak_resident_bytes

    @property
    def is_complete(self) -> bool:
        """Whether it holds all that a comparison reads, such as each step's loss and the final weights."""
        if self.step_is != "optimizer":
            return True
        if self.log:
            return {len(self.losses), len(self.log.places), *map(len, self.log.repeats)} == {self.steps}
        curves = [self.losses, *self.rank_losses]
        whole = all(0 < len(each) == self.steps and all(map(math.isfinite, each)) for each in curves)
        return whole and bool(self.digests.weights) and self.ranks == (len(self.rank_losses) or 1)

    def loss_steps(self) -> list[float]:
        """The step of each loss, or its epoch, or else its number."""
        for part in (1, 0):
            places = [place[part] for place in self.log.places] if self.log else []
            if places and None not in places and len(set(places)) == len(places):
                return [place or 0 for place in places]
        return list(range(1, len(self.losses) + 1))


def relative_difference(expected: float, actual: float) -> float:
    size = max(abs(expected), abs(actual))
    return abs(actual / size - expected / size) if size else 0.0
