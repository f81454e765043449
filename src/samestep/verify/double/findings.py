"""The findings that two sides' runs in float64 lead to."""

import math

import numpy as np

from samestep.records.double import Array
from samestep.records.sketches import Distance
from samestep.verify.double import rounding
from samestep.verify.double.blame import Blame, Cause
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import Mathematics
from samestep.verify.models import Finding, Origin, Phase, PhaseProfile, diverged, unknown
from samestep.verify.profiles import phase_profile
from samestep.verify.thresholds import CLEAR, MIN_STEPS, STAYS_SMALL

_FORMATS = {7: "bf16", 10: "fp16 or TF32", 23: "float32"}


def cause_of(mathematics: Mathematics) -> Cause | None:
    if not mathematics.divergence:
        return None
    step, limit = mathematics.divergence
    return Blame(mathematics.differences, step, limit, float(mathematics.rounding[step])).cause()


def masks_may_explain(differences: Differences, cause: Cause | None) -> bool:
    """Only masks that differ from the first step on, at the same rates. Anything else is a finding."""
    if not cause or cause.step or cause.phase not in ("data", "forward"):
        return False
    old, new = differences.stages(0, cause.stage)
    # Ranks that share a layer each count its dropout.
    is_as_much = old.dropout == new.dropout or differences.expected.ranks != differences.actual.ranks
    return old.masks != new.masks and old.dropout.keys() == new.dropout.keys() and is_as_much


def lacking(differences: Differences, other: str) -> Finding | None:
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


def divergence(mathematics: Mathematics, cause: Cause, other: str) -> Finding:
    dtype = mathematics.differences.actual.dtype
    subject = cause.what if cause.tensor == "loss" else f"{cause.tensor}: {cause.what}"
    how = f"off by {cause.error:.1e} in {dtype}" if math.isfinite(cause.error) else "is not finite"
    details = [*([] if math.isnan(cause.error) else [f"{subject} {how}"]), *cause.hints]
    return Finding(
        verdict="diverged",
        reason="beyond_rounding",
        method="float64",
        step=cause.step + 1,
        phase=cause.phase,
        tensor=cause.tensor,
        origin=Origin(module=cause.tensor) if cause.what == "output" else None,
        error=None if math.isnan(cause.error) else cause.error,
        noise=float(mathematics.rounding[cause.step]),
        phases=_profiles(mathematics, cause),
        summary=f"diverged from {other} in {cause.phase} at step {cause.step + 1}",
        details=details,
    )


def has_operator(mathematics: Mathematics, cause: Cause) -> bool:
    """Whether one can be at fault. Where the loss is scaled otherwise, all those of backward differ."""
    is_scaled = abs(mathematics.differences.loss_ratios[cause.step] - 1) > CLEAR
    is_computed = cause.what not in ("buffer", "change") and not (cause.phase == "backward" and is_scaled)
    return is_computed and (mathematics.differences.is_cut_alike or cause.phase == "optimizer")


def agreement(mathematics: Mathematics, other: str) -> Finding:
    d, largest = mathematics.differences, float(mathematics.errors.max())
    shown = CLEAR if mathematics.is_exact else STAYS_SMALL
    agree = f"In {d.actual.dtype} the two agree to {max(largest, 1e-16):.0e}."
    details = [f"{agree} An error of {shown:.0e} would have shown."]
    if d.losses[: mathematics.steps].max() > STAYS_SMALL:
        details.append(
            f"The loss that it passes to backward is {d.loss_ratios[0]:.5g} times as large, to no effect."
        )
    return Finding(
        verdict="equivalent",
        reason="within_rounding",
        method="float64",
        phases=_profiles(mathematics, None),
        summary=f"is equivalent to {other}: the differences are rounding",
        details=details,
    )


def worse_rounding(old: Distance, new: Distance, other: str, dtype: str) -> Finding | None:
    """For driven runs. Only this sees what widening replaces: compiled code, loss scaling and casts."""
    if not (excess := rounding.excess(old, new)):
        return None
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
            f"{what} off by {excess.error:.1e} from {dtype} (rounding explains {excess.explained:.1e})",
            f"In {dtype} the sides agree. So this one loses precision, or errs in what {dtype} replaces: "
            "compiled code, a kernel for one dtype, or loss scaling.",
        ],
    )


def how_it_rounds(old: Distance, new: Distance, other: str, dtype: str) -> str:
    own, theirs = rounding.typical(new.gradients), rounding.typical(old.gradients)
    text = f"In {_FORMATS.get(new.bits, 'its own precision')}, its gradients are {own:.0e} from {dtype}'s"
    return f"{text}, and those of {other} are {theirs:.0e}."


def _profiles(mathematics: Mathematics, cause: Cause | None) -> dict[str, PhaseProfile]:
    d, steps = mathematics.differences, mathematics.steps
    names, noise = [pair.name for pair in d.pairs], mathematics.rounding[:steps]
    at, blamed = (cause.step, cause.tensor) if cause else (steps - 1, None)

    def profile(names: list[str], errors: Array) -> PhaseProfile:
        return phase_profile(names, errors[:, :steps], noise, np.fmax(CLEAR, noise), at, blamed)

    return {
        "forward": profile(["loss"], d.losses[None]),
        "backward": profile(names, d.gradients),
        "optimizer": profile(names, d.updates),
    }
