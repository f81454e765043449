"""Compares two driven runs that hold rounding, also if they are wide. See docs/verdicts.md."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from samestep.records.double import Array
from samestep.records.sketches import COPY, SMALLEST_STATE, Distance, Errors, Sketched, Sketches, changes
from samestep.verify.models import Finding, Phase, diverged, equivalent, unknown
from samestep.verify.profiles import phase_profile
from samestep.verify.thresholds import (
    CONTROL,
    LARGEST_FLIP,
    LEAST_NOISE,
    LEAST_ROOM,
    MIN_STEPS,
    MOST_ROOM,
    MUST_SEE,
    ROOM_SCALE,
    UPDATE_NOISE,
    UPDATE_ROOM,
)

_PHASES: list[Phase] = ["init", "forward", "backward", "optimizer"]


@dataclass(frozen=True)
class _Gauge:
    """One thing's relative error at each step. NaN means that the step was not observed."""

    phase: Phase
    name: str
    what: str
    errors: Array
    noise: Array
    limits: Array
    in_one_step: Array | float = 0.0
    """Up to this, an error counts only if it lasts."""

    def first_excess(self) -> int | None:
        seen = np.flatnonzero(~np.isnan(self.errors))
        is_over, is_plain = (self.errors > self.limits)[seen], (self.errors > self.in_one_step)[seen]
        lasts = [is_over[i : i + MIN_STEPS].sum() == MIN_STEPS for i in range(len(seen))]
        return next(map(int, seen[is_over & (is_plain | np.array(lasts, bool))]), None)


def other_names(expected: Sketches, actual: Sketches) -> tuple[tuple[str, str], ...]:
    """Each renamed weight, with its name on the expected side. They are paired by shape and initial value."""
    free, own, found = _trained(expected), _trained(actual), {}
    for name, new in own.items() if own.keys() != free.keys() else ():
        apart = {
            key: _norm(old.initial - new.initial)[0] for key, old in free.items() if old.shape == new.shape
        }
        # Ties, as among zeroed biases, go by name and then by order.
        nearest = min(apart, key=lambda key: (apart[key], key != name), default=None)
        if nearest is not None and apart[nearest] <= 0.02 * _norm(new.initial)[0]:
            found[name] = nearest
            del free[nearest]
    return tuple((name, key) for name, key in found.items() if name != key)


def compare(
    expected: Sketches,
    actual: Sketches,
    jitter: Distance,
    other: str,
    is_wide: bool = False,
    may_flip: bool = True,
) -> Finding:
    """`jitter` says how far a rounding unit moves the coarser side."""
    with np.errstate(all="ignore"):
        loss = _loss(expected, actual, jitter, is_wide)
        if found := _unpaired(expected, actual, loss, other):
            return found
        gauges = [
            loss,
            *_of_weights(expected, actual, jitter, is_wide, may_flip),
            *_of_state(expected, actual, jitter),
        ]
        excesses = [(step, each) for each in gauges if (step := each.first_excess()) is not None]
    # An error in backward travels towards the input, so the last weight that has it is nearest its cause.
    step, worst = min(
        reversed(excesses),
        key=lambda each: (each[0], _PHASES.index(each[1].phase)),
        default=(len(loss.errors) - 1, None),
    )
    shown = {
        phase: phase_profile(
            [each.name for each in own],
            np.array([each.errors for each in own]),
            np.array([each.noise for each in own]),
            np.array([each.limits for each in own]),
            step,
            worst.name if worst else None,
        )
        for phase, what in zip(_PHASES[1:], ("loss", "gradient", "update"), strict=True)
        if (own := [each for each in gauges if each.what == what])
    }
    if worst:
        found = _divergence(worst, step, other)
    else:
        resolutions = [each.resolution.typical for each in shown.values() if each.resolution]
        found = _agreement(gauges, resolutions, other, is_wide)
    return found.model_copy(update={"phases": shown})


def in_real_training(
    errors: Array, first_step: Distance | None, drift: Distance, other: str
) -> Finding | None:
    """The signal is small, so it misses what an optimizer does to large gradients. Ordinary runs do not.

    `errors` are those of their losses, `first_step` those of the rest, and `drift` those of jitter.
    """
    limits = np.fmax(max(CONTROL, 8 * 2.0**-drift.bits), 100 * np.maximum.accumulate(drift.losses))
    steps = np.flatnonzero((errors > limits) & (errors[0] <= limits[0]) & (not drift.has_scaler))
    found = [(int(step), "next loss", float(errors[step])) for step in steps]
    if first_step and (apart := first_step.gradients.overall[0]) < MUST_SEE:
        noise = drift.updates.overall[0] * max(1, apart / (drift.gradients.overall[0] or np.inf))
        limit = max(MUST_SEE / 10, UPDATE_ROOM * max(noise, first_step.update_unit or 0))
        found[:0] = [(1, "update", error) for error in first_step.updates.overall[:1] if error > limit]
    if not found:
        return None
    step, what, error = found[0]
    details = [
        f"In ordinary training, the {what} is off by {error:.1e}.",
        "The optimizers agree on a signal, but not on the real gradients. Does one clip or keep them?",
    ]
    summary = f"diverged from {other} in optimizer at step {step}"
    return diverged("outside_trace", summary, *details, step=step, phase="optimizer", error=error)


def _norm(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=-1))


def _trained(run: Sketches) -> dict[str, Sketched]:
    return {name: each for name, each in run.ranks[0].weights.items() if np.nan_to_num(each.updates).any()}


def _unpaired(expected: Sketches, actual: Sketches, loss: _Gauge, other: str) -> Finding | None:
    old, new = ({(name, *each.shape) for name, each in _trained(run).items()} for run in (expected, actual))
    details = [
        f"Only {who} trains {min(names)[0]}{f' and {len(names) - 1} more' if len(names) > 1 else ''}."
        for who, names in ((other, old - new), ("this side", new - old))
        if names
    ]
    if old and not details:
        return None
    # Parameters that were merged, split or sharded compute the same first loss, but cannot share a signal.
    if len(details) != 1 and loss.first_excess() != 0:
        summary = f"has the same first loss as {other}, but parameters that do not pair up with its own"
        return unknown("parameters_differ", summary, *details)
    phase: Phase = "init" if loss.first_excess() == 0 else "optimizer"
    return diverged(
        "beyond_rounding", f"diverged from {other} in {phase} at step 1", *details, step=1, phase=phase
    )


def _measured(errors: Errors | None, name: str, least: float, steps: int) -> Array:
    """The typical step's, since one step's can be near zero by chance, or hold a flipped ReLU."""
    rows = errors.by_tensor.get(name, np.empty(0)) if errors else np.empty(0)
    if errors and rows.size and np.isnan(rows).all():
        # Too small a gradient to be measured is as noisy as the rest, and under a tenth of its error's floor.
        rows = errors.overall / 10
    return np.full(steps, max(least, np.median(rows[np.isfinite(rows)]) if np.isfinite(rows).any() else 0))


def _with_room(noise: Array, is_wide: bool = False) -> Array:
    """In a wide run the noise comes from the very roundings that the sides differ by, so it needs less."""
    # What is mostly noise, such as the gradient of a bias before a norm, has no natural size.
    room = np.clip(np.sqrt(ROOM_SCALE / noise), LEAST_ROOM, MOST_ROOM)
    room = np.fmin(room, np.fmax(LEAST_ROOM, CONTROL / noise)) if is_wide else room
    return np.asarray(noise * np.where(noise > 0.5, MOST_ROOM, room))


def _loss(expected: Sketches, actual: Sketches, jitter: Distance, is_wide: bool) -> _Gauge:
    old, new = expected.losses, actual.losses
    # A side that scales its loss, and its gradients back, is judged by those.
    scale = float(np.median(new / old))
    new = new / scale if scale > 0 and not 1 / 1.5 < scale < 1.5 else new
    errors = np.where(np.isfinite(new), np.abs(new - old) / expected.loss_size, np.inf)
    unit = 2.0 ** -min(expected.bits, actual.bits)
    noise = np.full(len(old), np.nanmax([unit / 4, LEAST_NOISE / 8, jitter.losses.max()]))
    return _Gauge("forward", "loss", "loss", errors, noise, 2 * _with_room(noise, is_wide))


def _of_weights(
    expected: Sketches, actual: Sketches, jitter: Distance, is_wide: bool, may_flip: bool
) -> Iterator[_Gauge]:
    steps, bits = len(expected.losses), min(expected.bits, actual.bits)
    held, stored = (
        2.0 ** -min(getattr(run, key) for run in (expected, actual)) for key in ("layer_bits", "weight_bits")
    )
    trained = _trained(expected)
    pairs = [
        (
            name,
            f" on rank {i}" if i else "",
            expected.ranks[min(i, len(expected.ranks) - 1)].weights[name],
            each,
        )
        for i, rank in reversed([*enumerate(actual.ranks)])
        for name, each in rank.weights.items()
        if name in trained and name in expected.ranks[min(i, len(expected.ranks) - 1)].weights
    ]
    sizes = np.array([[_norm(each.gradients) for each in both] for _, _, *both in pairs])
    # A scaler would have left out a step that overflowed.
    overflowed = np.isinf(sizes).any(axis=(0, 1)) & (expected.has_scaler or actual.has_scaler)
    # A gradient that should be zero holds the rounding of larger ones.
    floor = 1e-3 * np.sqrt(np.square(np.nan_to_num(sizes[:, 0], posinf=0)).sum(axis=0))
    # After a forward with the same bits, nothing can have flipped.
    flips = np.where(expected.losses == actual.losses, 0.01 + 2.0 ** (3 - bits), LARGEST_FLIP) * may_flip
    for name, rank, old, new in pairs:
        noise = np.full(1, max(LEAST_NOISE, held / 2, stored / 2))
        errors = _norm(new.initial - old.initial) / (_norm(old.initial) + 1e-30)
        yield _Gauge("init", name + rank, "initial value", errors, noise, UPDATE_ROOM * noise)
        noise = _measured(jitter.gradients, name, max(LEAST_NOISE, 2.0**-bits / 4), steps)
        errors = np.where(
            overflowed, np.nan, _norm(new.gradients - old.gradients) / (_norm(old.gradients) + floor)
        )
        limits = _with_room(noise, is_wide)
        yield _Gauge("backward", name + rank, "gradient", errors, noise, limits, np.fmax(flips, 3 * limits))
        after = old.initial + np.cumsum(np.nan_to_num(old.updates, posinf=0), axis=0)
        rounding = stored / 2 * np.fmax(_norm(after), _norm(after - old.updates))
        size = np.fmax(_norm(old.updates), rounding) + 1e-30
        noise = np.fmax(max(UPDATE_NOISE, stored), rounding / size)
        noise = np.fmax(noise, _measured(jitter.updates, name, 0, steps)) if is_wide else noise
        errors = _norm(new.updates - old.updates) / size
        yield _Gauge("optimizer", name + rank, "update", errors, noise, UPDATE_ROOM * noise, 12 * noise)


def _of_state(expected: Sketches, actual: Sketches, jitter: Distance) -> Iterator[_Gauge]:
    old, new = expected.ranks[0].state, actual.ranks[0].state
    unit = max(LEAST_NOISE / 8, 2.0 ** -min(expected.bits, actual.bits))
    for name in (
        each for each in reversed(old) if each in new and (changes(old[each]) or changes(new[each]))
    ):
        is_copy = name.startswith(COPY)
        noise = _measured(jitter.copies if is_copy else jitter.state, name, unit, len(expected.losses))
        errors = _norm(new[name] - old[name]) / (_norm(old[name]) + SMALLEST_STATE)
        yield _Gauge(
            "optimizer" if is_copy else "forward", name, "value", errors, noise, 2 * _with_room(noise)
        )


def _divergence(gauge: _Gauge, step: int, other: str) -> Finding:
    error, noise = float(gauge.errors[step]), float(gauge.noise[step])
    subject = gauge.what if gauge.what == gauge.name else f"{gauge.name}: {gauge.what}"
    how = f"off by {error:.1e} (rounding explains {noise:.1e})" if np.isfinite(error) else "is not finite"
    summary = f"diverged from {other} in {gauge.phase} at step {step + 1}"
    place = {"step": step + 1, "phase": gauge.phase, "tensor": gauge.name, "error": error, "noise": noise}
    return diverged("beyond_rounding", summary, f"{subject} {how}", **place)


def _agreement(gauges: list[_Gauge], resolutions: list[float], other: str, is_wide: bool) -> Finding:
    seen = np.isfinite([each.errors for each in gauges if each.what == "gradient"]).any(axis=0)
    if seen.sum() < MIN_STEPS:
        summary = (
            f"has gradients to compare in only {seen.sum()} of {seen.size} steps, and {MIN_STEPS} are needed"
        )
        return unknown("too_short", summary, "Run more steps.")
    smallest = "{:.1e} in the loss, {:.1e} in a typical gradient, {:.1e} in a typical update".format(
        *resolutions
    )
    detail = f"The smallest errors that would have shown: {smallest}."
    if resolutions[1] > MUST_SEE or (is_wide and resolutions[2] > MUST_SEE):
        what = "a gradient" if resolutions[1] > MUST_SEE else "an update"
        summary = f"shows no difference from {other}, but {what} error of {MUST_SEE:.0%} would not show"
        hint = (
            "Let the kernels take float32, or give both sides the same."
            if is_wide
            else "Compare both sides in float32."
        )
        return unknown("too_noisy", summary, detail, hint)
    return equivalent("within_rounding", f"is equivalent to {other}: the differences are rounding", detail)
