"""The verdict on two sides from their runs in float64, or the further run that it needs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samestep.records.double import Array, Double, Failure, Rounding, Widened
from samestep.verify.double import rounding
from samestep.verify.double.blame import Blame, Cause, first_operator
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import CLEAR, Mathematics
from samestep.verify.models import Finding, Phase, PhaseProfile, Resolution, TensorError, diverged, unknown

MIN_STEPS = 4
# Differences that stay this small through the whole run are those of a constant in float32.
_STAYS_SMALL = 2e-5
_FORMATS = {7: "bf16", 10: "fp16 or TF32", 23: "float32"}

Which = Literal["double", "undropped", "damped"]
"""One of a side's runs in float64, by its field in Widened."""


@dataclass(frozen=True)
class Need:
    """A further run that would decide. `why` continues "The run in float64 did not decide, because"."""

    what: Literal["repeat", "undropped", "damped", "driven", "open_loop"]
    why: str
    which: Which = "double"
    """For a repeat: the run to repeat."""
    step: int | None = None
    """For a repeat: the step that seems to diverge."""
    largest: float = math.inf
    """The largest error between the runs in float64."""


def judge_doubles(expected: Widened, actual: Widened, other: str) -> Finding | Need:
    found = _by_mathematics(expected, actual, "double", other)
    if isinstance(found, Need) and found.what == "undropped" and expected.undropped and actual.undropped:
        found = _by_mathematics(expected, actual, "undropped", other)
        if isinstance(found, Finding):
            note = "The sides draw other dropout masks, so dropout was turned off. Its rates were compared, "
            found = _with(found, f"{note}but not where it acts or how its masks are drawn.")
    if isinstance(found, Need) or not found.agrees:
        return found
    return _by_rounding(expected, actual, found, other)


def _with(found: Finding, *details: str) -> Finding:
    return found.model_copy(update={"details": [*found.details, *details]})


def _by_mathematics(expected: Widened, actual: Widened, which: Which, other: str) -> Finding | Need:
    old, new = getattr(expected, which), getattr(actual, which)
    if isinstance(old, Failure) or isinstance(new, Failure):
        who, failure = (other, old) if isinstance(old, Failure) else ("it", new)
        assert isinstance(failure, Failure)
        return Need("open_loop", f"{who} cannot run in float64: {failure.cause}")
    if old.version != new.version or len(old.steps) != len(new.steps) or not (old.weights and new.weights):
        return Need("open_loop", f"that of {other} was made another way")
    if any(np.isinf(weight.updates).any() for weight in old.weights):
        return Need("open_loop", f"{other} overflows in it")
    mathematics = Mathematics(differences := Differences(old, new))
    if not mathematics.is_exact or mathematics.steps < len(old.steps):
        cause = _cause(mathematics)
        if which == "double" and _masks_may_explain(differences, cause):
            return Need("undropped", "the sides draw other dropout masks")
        if old.noise is None:
            return Need("repeat", f"{other} was not run twice", which, cause.step if cause else None)
        if cause:
            return _diverged(mathematics, cause, expected, actual, other)
        largest = float(mathematics.errors.max(initial=0))
        is_close = mathematics.is_exact or largest <= _STAYS_SMALL
        is_amplified = which != "damped" and is_close and 0 < mathematics.steps < len(old.steps)
        if is_amplified and (found := _by_damped(expected, actual, mathematics.steps, other)):
            return found
        if mathematics.steps < min(MIN_STEPS, len(old.steps)):
            return Need(
                "open_loop", f"a second run of {other} gave other numbers at step {mathematics.steps + 1}"
            )
        if not is_close:
            return Need(
                "open_loop", "a difference as small as float32's rounding grew in training", largest=largest
            )
    return _lacking(differences, other) or _equivalent(mathematics, other)


def _by_damped(expected: Widened, actual: Widened, agreed: int, other: str) -> Finding | Need | None:
    """For training that amplifies any rounding after `agreed` steps. None if damping tells nothing."""
    if not (expected.damped and actual.damped):
        return Need("damped", "training amplifies any rounding")
    found = _by_mathematics(expected, actual, "damped", other)
    if isinstance(found, Need):
        return found if found.what == "repeat" else None
    # An optimizer that keeps a copy of the weights undoes the damping. That shows by the second step.
    if found.agrees or (found.verdict == "diverged" and (found.step or 0) > agreed >= 2):
        note = f"Training amplifies any rounding after step {agreed}, so the sides were also run "
        return _with(found, f"{note}with each update cut to a thousandth, and without dropout.")
    return None


def _cause(mathematics: Mathematics) -> Cause | None:
    if not mathematics.divergence:
        return None
    step, limit = mathematics.divergence
    return Blame(mathematics.differences, step, limit, float(mathematics.rounding[step])).cause()


def _masks_may_explain(differences: Differences, cause: Cause | None) -> bool:
    """Only masks that differ from the first step on, at the same rates. Anything else is a finding."""
    if not cause or cause.step or cause.phase not in ("data", "forward"):
        return False
    old, new = differences.stages(0, cause.stage)
    # Ranks that share a layer each count its dropout.
    is_as_much = old.dropout == new.dropout or differences.expected.ranks != differences.actual.ranks
    return old.masks != new.masks and old.dropout.keys() == new.dropout.keys() and is_as_much


def _lacking(differences: Differences, other: str) -> Finding | None:
    moved = int(np.sum(np.nansum(differences.both("gradients")[0][..., 2], axis=0) > 0))
    moved = max(moved, int(np.sum(np.nansum(differences.both("updates")[0][..., 2], axis=0) > 0)))
    if moved < MIN_STEPS:
        summary = (
            f"trains in only {moved} of {len(differences.expected.steps)} steps, and {MIN_STEPS} are needed"
        )
        return unknown("too_short", summary, "Run more steps.")
    if lost := [name.removeprefix("every ") for name in differences.untrained_only_in(0)]:
        # Any other buffer may be a cache, or be kept in another form.
        if "running_mean" in lost and all(each.in_copy for each in differences.actual.untrained.values()):
            summary, hint = f"diverged from {other} in forward at step 1", "It keeps no running statistics."
            return diverged("buffers_differ", summary, hint, step=1, phase="forward", method="float64")
        return unknown("parameters_differ", f"trains as {other} does, but does not update {lost[0]}")
    return None


def _diverged(
    mathematics: Mathematics, cause: Cause, expected: Widened, actual: Widened, other: str
) -> Finding:
    subject = cause.what if cause.tensor == "loss" else f"{cause.tensor}: {cause.what}"
    how = f"off by {cause.error:.1e} in float64" if math.isfinite(cause.error) else "is not finite"
    details = [*([] if math.isnan(cause.error) else [f"{subject} {how}"]), *cause.hints]
    # Where the loss is scaled otherwise, every operator of backward differs, and none is at fault for that.
    is_scaled = abs(mathematics.differences.loss_ratios[cause.step] - 1) > CLEAR
    has_operator = (
        cause.what != "buffer" if cause.phase == "forward" else cause.phase == "backward" and not is_scaled
    )
    if has_operator and expected.operators and actual.operators and mathematics.differences.is_cut_alike:
        details += filter(None, [first_operator(expected.operators, actual.operators, cause.phase)])
    return Finding(
        verdict="diverged",
        reason="beyond_rounding",
        method="float64",
        step=cause.step + 1,
        phase=cause.phase,
        tensor=cause.tensor,
        error=None if math.isnan(cause.error) else cause.error,
        noise=float(mathematics.rounding[cause.step]),
        phases=_profiles(mathematics, cause),
        summary=f"diverged from {other} in {cause.phase} at step {cause.step + 1}",
        details=details,
    )


def _equivalent(mathematics: Mathematics, other: str) -> Finding:
    d, largest = mathematics.differences, float(mathematics.errors.max())
    shown = CLEAR if mathematics.is_exact else _STAYS_SMALL
    details = [
        f"In float64 the two agree to {max(largest, 1e-16):.0e}. An error of {shown:.0e} would have shown."
    ]
    if mathematics.steps < len(d.expected.steps):
        details.append(
            f"That holds for {mathematics.steps} steps. After them, training amplifies any rounding."
        )
    if d.losses[: mathematics.steps].max() > _STAYS_SMALL:
        details.append(
            f"The loss that it passes to backward is {d.loss_ratios[0]:.5g} times as large, to no effect."
        )
    if gained := d.untrained_only_in(1):
        details.append(f"Only this side updates {gained[0]}, which is therefore not checked.")
    return Finding(
        verdict="equivalent",
        reason="within_rounding",
        method="float64",
        phases=_profiles(mathematics, None),
        summary=f"is equivalent to {other}: the differences are rounding",
        details=details,
    )


def _by_rounding(expected: Widened, actual: Widened, found: Finding, other: str) -> Finding | Need:
    """Widening replaces compiled code, loss scaling and every cast. Only this check sees what they do."""
    assert isinstance(expected.double, Double)
    assert isinstance(actual.double, Double)
    first = expected.first_step, actual.first_step
    # A cast that only one side makes may be in the optimizer, where the gradients' rounding hides it.
    casts_alike = expected.double.halves == actual.double.halves
    if first[0] and first[1] and casts_alike and rounding.passes_at_once(first[0], first[1]):
        return _with(found, _how_it_rounds(first[0], first[1], other))
    old, new = expected.driven, actual.driven
    if not (old and new):
        return Need("driven", "how the sides round was not measured")
    if not (isinstance(old, Rounding) and isinstance(new, Rounding)):
        cause = next(each.cause for each in (old, new) if isinstance(each, Failure))
        return Need("open_loop", f"how the sides round could not be measured: {cause}")
    if math.isnan(rounding.typical(new.gradients)) or not rounding.is_faithful(old):
        return Need("open_loop", "the script computes other gradients in float64 than in its own precision")
    if not (excess := rounding.excess(old, new)):
        return _with(found, _how_it_rounds(old, new, other))
    what = f"{excess.tensor or 'all parameters'}: {excess.what}"
    phase: Phase = "optimizer"
    if excess.what == "gradient":
        phase = "forward" if rounding.loss_rounds_worse(old, new) else "backward"
    return Finding(
        verdict="diverged",
        reason="rounds_worse",
        method="float64",
        step=excess.step + 1,
        phase=phase,
        tensor=excess.tensor,
        error=excess.error,
        noise=excess.explained,
        summary=f"diverged from {other} in {phase} at step {excess.step + 1}",
        details=[
            f"{what} off by {excess.error:.1e} from float64 (rounding explains {excess.explained:.1e})",
            "In float64 the sides agree. So this one loses precision, or errs in what float64 replaces: "
            "compiled code, a kernel for one dtype, or loss scaling.",
        ],
    )


def _how_it_rounds(old: Rounding, new: Rounding, other: str) -> str:
    own, theirs = rounding.typical(new.gradients), rounding.typical(old.gradients)
    text = f"In {_FORMATS.get(new.bits, 'its own precision')}, its gradients are {own:.0e} from float64's"
    is_blind = max(own, theirs) > rounding.BLIND
    caveat = " That is too far to tell whether it rounds worse than it must." if is_blind else ""
    return f"{text}, and those of {other} are {theirs:.0e}.{caveat}"


def _profiles(mathematics: Mathematics, cause: Cause | None) -> dict[str, PhaseProfile]:
    d, steps = mathematics.differences, mathematics.steps
    names = [pair.name for pair in d.pairs]
    limits = np.fmax(CLEAR, mathematics.rounding)

    def error(name: str, errors: Array, step: int) -> TensorError:
        noise = float(mathematics.rounding[step])
        return TensorError(tensor=name, error=float(f"{errors[step]:.3g}"), noise=noise, limit=limits[step])

    def profile(names: list[str], rows: Array) -> PhaseProfile:
        at = cause.step if cause else steps - 1
        worst = names.index(cause.tensor) if cause and cause.tensor in names else int(rows[:, at].argmax())
        return PhaseProfile(
            resolution=Resolution(typical=CLEAR, worst=float(limits[at]), worst_tensor=names[worst]),
            by_step=[error(names[worst], rows[worst], step) for step in range(steps)],
            by_tensor=[error(name, row, at) for name, row in zip(names, rows, strict=True)],
        )

    return {
        "forward": profile(["loss"], d.losses[None]),
        "backward": profile(names, d.gradients),
        "optimizer": profile(names, d.updates),
    }
