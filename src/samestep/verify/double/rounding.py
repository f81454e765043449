"""Says whether the candidate rounds as well as the reference, each against its own run in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from samestep.records.double import Array
from samestep.records.sketches import Distance, Errors
from samestep.verify.thresholds import (
    CONTROL_IN_HALF,
    FP32_BITS,
    HARMLESS,
    MIN_STEPS,
    ROOM_IN_FP32,
    ROOM_IN_HALF,
    ROOM_TO_PASS_AT_ONCE,
    STEPS_FOR_A_MEDIAN,
)

Measured = Literal["gradient", "update", "value"]


@dataclass(frozen=True)
class Excess:
    what: Measured
    tensor: str | None
    step: int
    error: float
    explained: float
    """The reference's error, scaled to the candidate's precision."""


def typical(errors: Errors) -> float:
    seen = errors.overall[np.isfinite(errors.overall)]
    return float(np.median(seen)) if seen.size else float("nan")


def passes_at_once(expected: Distance, actual: Distance) -> bool:
    """Whether the first step of the ordinary runs, and their losses, leave no doubt."""
    factor = _coarser_gradients(expected, actual)
    drift = np.maximum.accumulate(expected.losses)
    # In half precision a first step that is this far off has drawn other dropout masks, or overflowed.
    is_seen = all(typical(each.gradients) < CONTROL_IN_HALF for each in (expected, actual))
    return (
        is_seen
        and bool(np.all(actual.losses <= 30 * factor * np.fmax(drift, 2.0**-expected.bits)))
        and not any(_excesses("gradient", expected.gradients, actual.gradients, factor, ROOM_TO_PASS_AT_ONCE))
        and not any(_excesses("update", expected.updates, actual.updates, factor, ROOM_TO_PASS_AT_ONCE))
    )


def excess(expected: Distance, actual: Distance) -> Excess | None:
    """For driven runs: the largest lasting error beyond what the candidate's precision explains."""
    weights = _coarser(expected.weight_bits, actual.weight_bits)
    gradients = _coarser_gradients(expected, actual)
    kinds: list[tuple[Measured, Errors | None, Errors | None, int, float]] = [
        # Driven updates do not depend on the gradients, but wrong updates spoil the next gradients.
        ("update", expected.updates, actual.updates, expected.weight_bits, weights),
        ("gradient", expected.gradients, actual.gradients, expected.bits, gradients),
        ("value", expected.copies, actual.copies, expected.weight_bits, weights),
    ]
    for what, old, new, old_bits, factor in kinds:
        room = ROOM_IN_HALF if old_bits < FP32_BITS else ROOM_IN_FP32
        if old and new and (found := list(_excesses(what, old, new, factor, room))):
            return max(found, key=lambda each: (bool(each.tensor), each.error / each.explained))
    return None


def at_every_step(first: Distance, steps: int) -> Distance:
    """Stands in for a driven run's, from an ordinary run's first step. Others may be twice as far off."""

    def spread(errors: Errors) -> Errors:
        by_tensor = {name: np.full(steps, 2 * each[0]) for name, each in errors.by_tensor.items()}
        return Errors(overall=np.full(steps, 2 * errors.overall[0]), by_tensor=by_tensor)

    return first.model_copy(update={"gradients": spread(first.gradients), "updates": spread(first.updates)})


def loss_rounds_worse(expected: Distance, actual: Distance) -> bool:
    """For driven runs. If it does, the gradients' error began in forward."""
    # A mean of many terms holds a small share of their rounding.
    coarser = 2.0**-actual.bits / 30 if actual.bits < expected.bits else 0
    return bool(np.median(actual.losses) > 3 * max(np.median(expected.losses), coarser, 2.0**-FP32_BITS))


def _coarser(old_bits: int, new_bits: int) -> float:
    return float(2 ** max(0, old_bits - new_bits))


def _coarser_gradients(old: Distance, new: Distance) -> float:
    # Autocast rounds only around matrix products. A model that is held in half rounds every result.
    rounds_more_often = old.bits < old.layer_bits and new.layer_bits < old.layer_bits == FP32_BITS
    return _coarser(old.bits, new.bits) * (2 if rounds_more_often else 1)


def _excesses(
    what: Measured, old: Errors, new: Errors, factor: float, room: tuple[float, float]
) -> Iterator[Excess]:
    overall = max(_largest(old.overall), 2.0**-FP32_BITS)
    shared = [name for name in new.by_tensor if name in old.by_tensor]
    for name in (None, *shared):
        errors = new.by_tensor[name] if name else new.overall
        explained = np.full(len(errors), max(overall, _largest(old.by_tensor[name]) if name else 0))
        if not name and room == ROOM_IN_HALF:
            # In half precision the error depends on the batch, and not on one flipped ReLU. So steps pair up.
            explained = np.fmax(old.overall, typical(old))
        steps = np.flatnonzero(~np.isnan(errors))
        if not steps.size or (name and np.isnan(old.by_tensor[name]).all()):
            continue
        is_over = errors > np.fmax(HARMLESS, room[bool(name)] * factor * explained)
        lasts = sliding_window_view(is_over[steps], min(MIN_STEPS, steps.size)).all(axis=1)
        if lasts.any():
            step = int(steps[lasts.argmax()])
            yield Excess(what, name, step, float(errors[step]), factor * float(explained[step]))
        elif name and room == ROOM_IN_HALF and steps.size >= STEPS_FOR_A_MEDIAN:
            # The reference's worst step can hide an error that is there in every step.
            usual, own = factor * max(typical(old), float(np.nanmedian(old.by_tensor[name]))), errors[steps]
            if np.median(own) > max(HARMLESS, room[1] * usual) and own.min() > room[0] * usual:
                yield Excess(what, name, int(steps[0]), float(np.median(own)), usual)


def _largest(errors: Array) -> float:
    return float(errors[np.isfinite(errors)].max(initial=0))
