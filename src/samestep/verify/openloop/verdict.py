"""The verdict on two runs that differ, from their traces."""

from dataclasses import replace
from typing import Any

import numpy as np

from samestep.records.models import Record
from samestep.records.trace import Obstacle, Trace, TracePair
from samestep.verify.models import Finding, diverged, equivalent, unknown
from samestep.verify.openloop import gauges, matching
from samestep.verify.openloop import measures as m
from samestep.verify.openloop.calibration import MAKE_IT_DETERMINISTIC
from samestep.verify.openloop.comparison import Comparison, Divergence
from samestep.verify.openloop.profile import profiles

MIN_TRACED_STEPS = 4
MASKS_PART = "Its dropout masks were the same at first, and now are not."
DROPOUT_OFF = (
    "To compare the rest, turn dropout off on both sides: --no-dropout, or `dropout: false` in a config. "
    "Other random numbers in forward need a generator of their own."
)


def judge_traces(pair: TracePair, records: tuple[Record, Record], other: str) -> Finding:
    """`records` are the ordinary runs, the expected one first. `other` is what to call that one."""
    expected, actual = pair.expected, pair.actual
    if isinstance(expected, Obstacle):
        return unknown(expected.reason, f"cannot be judged: {other} {expected.summary}", *expected.details)
    if isinstance(actual, Obstacle):
        return unknown(actual.reason, actual.summary, *actual.details)
    if expected.version != actual.version or not expected.noise or len(expected.steps) != len(actual.steps):
        return unknown("not_traceable", f"cannot be judged: the trace of {other} was made another way")
    if not np.isfinite(expected.losses()).all() or not np.isfinite(expected.noise.losses).all():
        advice = "The signal drove its weights too far. Try fewer steps."
        return unknown("not_traceable", f"cannot be judged: {other} overflows in open loop", advice)
    with np.errstate(all="ignore"):
        unpaired = _other_parameters(expected, actual, other)
        return unpaired or _judge(Comparison(expected, actual), records, other)


def _other_parameters(expected: Trace, actual: Trace, other: str) -> Finding | None:
    shared = matching.shared_parameters(expected, actual)
    lost, gained = (matching.trained_only_in(trace, shared) for trace in (expected, actual))
    if shared and not lost and not gained:
        return None
    details = [
        f"Only {who} trains {names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}."
        for who, names in ((other, lost), ("this side", gained))
        if names
    ]
    loss = gauges.loss(expected, actual)
    # Parameters that were merged or split compute the same first loss, but cannot share a signal.
    if bool(lost) == bool(gained) and loss.error[0] <= loss.peak_limit[0]:
        summary = f"has the same first loss as {other}, but parameters that do not pair up with its own"
        return unknown("parameters_differ", summary, *details)
    tensor = next(iter(gained + lost), None)
    summary = f"diverged from {other} in init at step 1"
    return diverged("beyond_rounding", summary, *details, step=1, phase="init", tensor=tensor)


def _judge(comparison: Comparison, records: tuple[Record, Record], other: str) -> Finding:
    # A loss that is off by a varying factor, with gradients that agree, is neither right nor wrong.
    loosely_scaled = comparison.loss_ratios is not None and comparison.loss.first_excess() is not None
    early, late = comparison.before_optimizer(not loosely_scaled), comparison.in_optimizer()
    # Masks that agree at first and part later are a finding.
    by_masks = early is not None and early.phase != "data" and comparison.masks_differ(0)
    seen = [each for each in (None if by_masks else early, late) if each]
    divergence = comparison.initial() or min(seen, key=lambda each: each.step, default=None)
    # A copy follows the buffers too, which other masks would move.
    divergence = divergence or (None if by_masks else comparison.in_copy())
    divergence = divergence or _in_real_update(comparison, records)
    shown = profiles(comparison, divergence)
    if divergence:
        if divergence is early and not comparison.masks_differ(0) and comparison.masks_differ(early.step):
            divergence = replace(early, hints=[*early.hints, MASKS_PART])
        found = _diverged(divergence, other)
    elif by_masks:
        found = unknown("dropout_differs", f"draws other dropout masks than {other}", DROPOUT_OFF)
    elif loosely_scaled:
        summary = f"has the gradients and updates of {other}, but a loss that is scaled by a varying factor"
        found = unknown("loss_scaled", summary, "To have the loss checked, divide it before backward.")
    else:
        found = _too_little(comparison, records, other) or _equivalent(comparison, shown, other)
    return found.model_copy(update={"phases": shown})


def _in_real_update(comparison: Comparison, records: tuple[Record, Record]) -> Divergence | None:
    """Checks that the same first gradients lead to the same second loss in real training.

    The signal is small, so it misses what an optimizer does only to large gradients, such as clipping.
    """
    old, new = comparison.gradients_at(0)
    if not np.array_equal(old, new) or comparison.masks_differ(1) or any(len(r.losses) < 2 for r in records):
        return None
    loss, size = comparison.loss, np.abs(records[0].losses[1:2])
    error = np.abs(np.array(records[1].losses[1:2]) / comparison.loss_scale - records[0].losses[1])
    # The real update may take the loss to where it is more sensitive than anywhere in open loop.
    moved = abs(records[0].losses[1] - comparison.expected.steps[1].loss)
    noise = np.array([loss.noise.max() + moved * gauges.UPDATE_NOISE])
    limit = gauges.MOST_ROOM * noise
    gauge = gauges.Gauge("optimizer", "loss", size, error, noise, limit, limit)
    if gauge.first_excess() is None:
        return None
    hint = "The optimizers agree on the signal, but not on the real gradients. Does one clip or skip them?"
    return Divergence(0, "optimizer", "loss", gauge, "loss after one real update", [hint])


def _too_little(comparison: Comparison, records: tuple[Record, Record], other: str) -> Finding | None:
    """An inconclusive finding, if the traces hold too little to rule out a difference."""
    steps = len(comparison.expected.steps)
    compared = np.array([(gauge.size > 0) & np.isfinite(gauge.error) for gauge in comparison.gradients])
    if (count := int(compared.any(axis=0).sum())) < MIN_TRACED_STEPS:
        why = "" if count == steps else " In the others they overflowed, or there were none."
        summary = f"has gradients to compare in only {count} of {steps} steps"
        summary += f", and {MIN_TRACED_STEPS} are needed"
        return unknown("too_short", summary, f"Run more steps.{why}")
    for phase, each in (("backward", comparison.gradients), ("optimizer", comparison.updates)):
        limits = np.array([m.median(m.ratio(gauge.limit, gauge.size)) for gauge in each if gauge.size.any()])
        if not limits.size or np.mean(limits >= 1) > 0.5:
            summary = f"shows no difference from {other}, but rounding drowns most of the {phase} phase"
            advice = "Even a missing gradient or update would not show. Compare in a finer precision."
            return unknown("too_noisy", summary, advice)
    if comparison.lone_buffers:
        summary = f"agrees with {other}, but only one of them updates the buffer {comparison.lone_buffers[0]}"
        return unknown("parameters_differ", summary)
    unmoved = not any(np.nansum(gauge.error) for each in comparison.phases.values() for gauge in each)
    apart = np.abs(np.subtract(records[0].losses, records[1].losses)) > comparison.loss.peak_limit
    if unmoved and apart.any() and _repeatable(comparison):
        step = np.argmax(apart) + 1
        summary = f"has the same trace as {other}, yet another loss at step {step} of real training"
        advice = "The change acts only on real gradients or trained weights, which open loop replaces."
        return unknown("outside_trace", summary, advice)
    return None


def _repeatable(comparison: Comparison) -> bool:
    return all(trace.noise.repeatable for trace in (comparison.expected, comparison.actual) if trace.noise)


def _diverged(divergence: Divergence, other: str) -> Finding:
    gauge, step = divergence.evidence, divergence.step
    error, noise = (float(gauge.relative(distances)[step]) for distances in (gauge.error, gauge.noise))
    subject = divergence.what if gauge.name == "loss" else f"{gauge.name}: {divergence.what}"
    subject += f" on rank {gauge.rank}" if gauge.rank else ""
    how = f"off by {error:.1e} (rounding explains {noise:.1e})" if np.isfinite(error) else "is not finite"
    summary = f"diverged from {other} in {divergence.phase} at step {step + 1}"
    place = {"step": step + 1, "phase": divergence.phase, "tensor": divergence.tensor}
    details = [f"{subject} {how}", *divergence.hints]
    return diverged("beyond_rounding", summary, *details, **place, error=error, noise=noise)


def _equivalent(comparison: Comparison, shown: dict[str, Any], other: str) -> Finding:
    words = {"forward": "the loss", "backward": "a typical gradient", "optimizer": "a typical update"}
    smallest = ", ".join(f"{shown[phase].resolution.typical:.1e} in {words[phase]}" for phase in shown)
    details = [f"The smallest errors that would have shown: {smallest}."]
    if comparison.bits < 23:
        details.append(f"That is at the rounding of {'bf16' if comparison.bits < 10 else 'fp16 or TF32'}.")
    if (scale := comparison.loss_scale) != 1:
        details.append(f"Its loss is scaled by {scale:.5g} for backward, and the gradients back.")
    if spikes := {i + 1 for g in comparison.gradients for i in np.flatnonzero(g.error > 2 * g.tail_limit)}:
        where = f"step{'s' if len(spikes) > 1 else ''} {', '.join(map(str, sorted(spikes)))}"
        details.append(f"Gradients jumped in {where} alone, as they do when rounding flips a ReLU.")
    if not _repeatable(comparison):
        details.append(f"It does not repeat bit for bit, though within rounding. {MAKE_IT_DETERMINISTIC}")
    summary = f"is equivalent to {other}: the differences are rounding"
    return equivalent("within_rounding", summary, *details)
