"""Findings and verdicts. Reports hold them, so fields are added and never removed."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from samestep.common.stored import Number, Stored
from samestep.records.double import Kernel
from samestep.records.models import Record
from samestep.verify.convergence.models import Convergence
from samestep.verify.outcome import Outcome
from samestep.verify.speed.models import SpeedCheck

Verdict = Literal["identical", "equivalent", "diverged", "inconclusive"]
Phase = Literal["init", "data", "forward", "backward", "optimizer", "validation", "saving"]
Lost = Literal["weights", "optimizer state", "schedule", "scaler", "random state", "position in the data"]
Reason = Literal[
    "bitwise",
    "as_printed",
    "within_tolerance",
    "within_band",
    "steps_missing",
    "not_finite",
    "losses_differ",
    "weights_differ",
    "buffers_differ",
    "steps_differ",
    "within_rounding",
    "beyond_rounding",
    "rounds_worse",
    "lossy",
    "not_identical",
    "accepted",
    "unseeded",
    "nondeterministic",
    "dropout_differs",
    "parameters_differ",
    "loss_scaled",
    "outside_trace",
    "not_traceable",
    "too_short",
    "too_noisy",
    "run_failed",
    "reference_failed",
    "no_room",
    "baseline_missing",
    "baseline_damaged",
    "outputs_match",
    "outputs_differ",
    "outputs_unchecked",
    "no_evidence",
    "differs_later",
    "length_differs",
    "fails_later",
    "state_lost",
    "not_resumed",
    "same_work",
    "more_work",
    "work_uncounted",
    "write_refused",
    "not_covered",
    "baseline_incomplete",
    "loss_unjudged",
    "ends_as_well",
    "ends_better",
    "ends_worse",
    "end_undecided",
]


class TensorError(Stored):
    """The figures are relative to the tensor's size. NaN means that it was not observed."""

    tensor: str
    error: Number
    noise: Number
    """What rounding explains."""
    limit: Number
    """Beyond this, an error that persists is a divergence."""


class Resolution(Stored):
    """The smallest relative error that would have shown, had it persisted."""

    typical: float
    """In the median tensor."""
    worst: float
    worst_tensor: str


class PhaseProfile(Stored):
    resolution: Resolution | None
    by_step: list[TensorError]
    """Of the tensor that is blamed, or else the one nearest its limit."""
    by_tensor: list[TensorError]
    """In the order of forward. At the step of the divergence, or else the median over the steps."""


class Coverage(Stored):
    """How much of a run a pass has seen."""

    computed: int
    """The steps whose numbers were compared."""
    followed: int
    """The steps whose hyperparameters, samples and modes were compared. That includes the computed ones."""
    to_end: bool = False
    epochs: int = 0
    """Zero if they could not be told."""
    validations: int = 0
    validations_computed: int = 0
    idle_lines: list[str] = []
    """The lines that are new in this side's code and never ran in a computed step, as `train.py:41-43`."""
    line: str
    """The same in words."""


class Origin(Stored):
    """Where a difference began. What is not known is null."""

    operator: str | None = None
    module: str | None = None
    """The innermost that was running. A model itself has its class's name."""
    file: str | None = None
    line: int | None = None
    """The innermost outside torch. For backward, the one that made the operator in forward."""


class Gap(Stored):
    """How far apart the sides' log-probabilities of the same generated tokens are, in their own precision."""

    tokens: int
    mean: Number
    largest: Number
    explained_mean: Number | None
    explained_largest: Number | None
    """What precision alone explains: the same between the coarser side and itself in float64."""


class Schedule(Stored):
    """A hyperparameter over the whole run, as pairs of a step and its value there."""

    name: str
    expected: list[tuple[int, Number]]
    actual: list[tuple[int, Number]]


class Finding(Stored):
    """What a comparison of one side's numbers with another run's showed."""

    verdict: Verdict
    reason: Reason
    method: Literal["float64", "float32", "open_loop", "followed"] | None = None
    """The kind of run that decided, if the ordinary runs did not."""
    width: int | None = None
    """The bits of the dtype that those runs were widened to."""
    kernel: str | None = None
    """The kernel that is at fault."""
    kernels: list[Kernel] = []
    """All the side's kernels, with their errors."""
    step: int | None = None
    """The first step that diverges, or that differs where the same bits are demanded. Steps count from 1."""
    phase: Phase | None = None
    tensor: str | None = None
    """The parameter, buffer, layer or input nearest the cause."""
    origin: Origin | None = None
    rank: int | None = None
    """The rank on which a NaN was born."""
    saved_file: str | None = None
    """The name of the file that `tensor` was saved to."""
    sequence: int | None = None
    token: int | None = None
    """The first generated token that differs. It and `sequence` count from 1."""
    log_probabilities: Gap | None = None
    convergence: Convergence | None = None
    """The verdict over seeds, in a suite with `converge`."""
    error: Number | None = None
    """The relative error that shows the divergence."""
    noise: Number | None = None
    """How much of such an error rounding explains."""
    starts: int | None = None
    """How often a command of the user's was started for this verdict."""
    largest_difference: float | None = None
    """The largest relative difference in any step's loss, in ordinary training."""
    phases: dict[str, PhaseProfile] = {}
    """The errors that were measured in forward, backward and optimizer."""
    coverage: Coverage | None = None
    """How much of the run a pass has seen."""
    schedules: list[Schedule] = []
    lost: list[Lost] = []
    """What a run that resumed did not get back."""
    other_fingerprint: bool = False
    """Whether it was compared with a baseline from a machine or a torch that rounds differently."""
    summary: str
    """Continues a sentence whose subject is the side."""
    details: list[str] = []
    repeat: str | None = None
    """A command that shows the divergence again."""

    @property
    def agrees(self) -> bool:
        return self.verdict in ("identical", "equivalent")

    def with_details(self, *details: str) -> Self:
        return self.model_copy(update={"details": [*self.details, *details]})


def identical(reason: Reason, summary: str, **fields: Any) -> Finding:
    return Finding(verdict="identical", reason=reason, summary=summary, **fields)


def equivalent(reason: Reason, summary: str, *details: str, **fields: Any) -> Finding:
    return Finding(verdict="equivalent", reason=reason, summary=summary, details=[*details], **fields)


def diverged(reason: Reason, summary: str, *details: str, **fields: Any) -> Finding:
    return Finding(verdict="diverged", reason=reason, summary=summary, details=[*details], **fields)


def unknown(reason: Reason, summary: str, *details: str) -> Finding:
    return Finding(verdict="inconclusive", reason=reason, summary=summary, details=[*details])


def gravest(findings: Iterable[Finding]) -> Finding:
    order = ["identical", "equivalent", "inconclusive", "diverged"]
    return max(findings, key=lambda each: (order.index(each.verdict), each.error or 0))


class Check(Finding):
    """A finding, with its outcome."""

    outcome: Outcome
    """Whether the verdict meets what the config demands."""
    tolerance: float | None = None
    """The tolerance that the config or a flag gave."""
    remedy: str | None = None
    """A command that resolves it."""

    @property
    def passes_so_far(self) -> bool:
        """Also if it agrees with all that a baseline holds, and that is only a part of the run."""
        return self.outcome == "pass" or self.reason == "baseline_incomplete"


class UsedBaseline(Stored):
    path: str
    reason: str | None
    """Why it replaced an earlier one."""
    accepted_as: str | None = None
    """The hash of the baseline that was first given this reason."""
    lacks_runs: bool = False
    """Whether it has no sound run by which other bits could be judged. An update adds one."""
    lacks_seeds: bool = False
    """Whether its suite has `converge`, and it holds no runs over seeds. An update adds them."""
    record: Record

    def differences(self, record: Record) -> list[str]:
        """How its numeric fingerprint differs from a run's."""
        if not record.fingerprint or not self.record.fingerprint:
            return [] if record.fingerprint == self.record.fingerprint else ["another kind of evidence"]
        return record.fingerprint.differences(self.record.fingerprint)


class SideVerdict(Stored):
    name: str
    outcome: Outcome
    """The worst of its checks. It is `fail` if the run failed, and `measured` if nothing was checked."""
    against_reference: Check | None
    """Absent for the reference itself, and in a suite without an optimizer."""
    against_baseline: Check | None
    """Absent if the suite turns baselines off."""
    against_eager: Check | None = None
    """A server's responses, against the eager model's."""
    other_checks: dict[str, Check] = {}
    """By kind. `base` is against the baseline of the branch that this one would be merged into.

    `resume` is against the run that went through, and `work` compares the counters of work. `check` says
    whether the side repeats itself and stays finite.
    """
    speed: SpeedCheck | None = None
    """Absent unless the config asks for it."""
    record: Record
    baseline: UsedBaseline | None
    ends_sweep: bool = False
    """It ran out of memory, or a smaller size did. In a sweep that is a result."""
    disturbed: bool = False
    """Its timings are its result, and other processes used its GPUs."""

    @property
    def has_diverged(self) -> bool:
        """Whether a check found a divergence of the numbers that was not accepted."""
        return any(
            check.verdict == "diverged" and check.reason not in ("accepted", "more_work")
            for check in self.checks()
        )

    def checks(self) -> list[Check]:
        named = (self.against_reference, self.against_eager, self.against_baseline)
        return [*filter(None, named), *self.other_checks.values()]


class CaseVerdict(Stored):
    format_version: Literal[1] = 1
    suite: str
    name: str
    variables: dict[str, str | list[str]]
    outcome: Outcome
    sides: list[SideVerdict]
    """The reference comes first."""

    def records(self) -> dict[str, Record]:
        return {side.name: side.record for side in self.sides}

    def run_id(self, side: SideVerdict) -> str:
        return f"{self.suite}/{self.name}/{side.name}"
