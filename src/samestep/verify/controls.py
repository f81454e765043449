"""Checks an altered run against the ordinary run of its own side. One that fails is void."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samestep.records.double import Array
from samestep.records.sketches import Distance, Errors
from samestep.verify.thresholds import (
    CONTROL,
    CONTROL_GRADIENT_UNITS,
    CONTROL_IN_HALF,
    CONTROL_OF_ONE_TENSOR,
    CONTROL_OF_TABLE,
    CONTROL_UNITS,
    FAR_APART,
    FLIPPED,
    FP32_BITS,
    JITTER_ROOM_IN_FP32,
    JITTER_ROOM_IN_HALF,
    LOSS_GROWTH,
    MANY_KINKS,
)

What = Literal["initial value", "buffer", "loss", "gradient", "update"]


@dataclass(frozen=True)
class Fault:
    what: What
    tensor: str | None
    step: int
    """From 1."""
    error: float

    def __str__(self) -> str:
        subject = f"the {self.what} of {self.tensor}" if self.tensor else f"the {self.what}"
        subject = f"the buffer {self.tensor}" if self.what == "buffer" else subject
        how = f"off by {self.error:.1e}" if np.isfinite(self.error) else "zero or not finite"
        return f"{subject} is {how} at step {self.step}"


def jitter_for(bits: int) -> int:
    """In float32, long sums add more error than one rounding. Half precision keeps its sums in float32."""
    return bits - 3 if bits == FP32_BITS else bits


def first_fault(
    found: Distance, kinks: int, update_unit: float, sensitivity: Distance | None = None
) -> Fault | None:
    """`sensitivity` is how far the same model is from itself, when its weights move by a rounding unit."""
    return next(_faults(found, kinks, update_unit, sensitivity), None)


def _faults(found: Distance, kinks: int, update_unit: float, sensitivity: Distance | None) -> Iterator[Fault]:
    unit, room = 2.0**-found.bits, JITTER_ROOM_IN_FP32 if found.bits == FP32_BITS else JITTER_ROOM_IN_HALF
    of_a_value = max(CONTROL, CONTROL_UNITS * unit)

    def beyond(what: What, kind: str, overall: float, of_one: float) -> Iterator[Fault]:
        errors: Errors | None = getattr(found, kind)
        measured: Errors | None = getattr(sensitivity, kind, None) if what != "initial value" else None
        for name, own in [*errors.by_tensor.items(), (None, errors.overall)] if errors else ():
            known = (measured.by_tensor.get(name, own * 0) if name else measured.overall) if measured else [0]
            usual = measured.overall[0] if measured and what != "buffer" else 0
            if own[0] > np.nanmax([of_one if name else overall, room * known[0], room * usual]):
                yield Fault(what, name, 1, float(own[0]))

    yield from beyond("initial value", "initial", np.inf, of_a_value)
    yield from beyond("buffer", "state", np.inf, max(CONTROL_OF_TABLE, of_a_value))
    limits = np.fmax(max(CONTROL_OF_TABLE, of_a_value), LOSS_GROWTH * _before(found.losses))
    # A scaler leaves out the steps that overflow, which a run in float64 takes.
    limits[0], limits[1:] = of_a_value, np.inf if found.has_scaler else limits[1:]
    if sensitivity and len(sensitivity.losses) == len(limits):
        limits = np.fmax(limits, JITTER_ROOM_IN_FP32 * np.maximum.accumulate(sensitivity.losses))
    losses = [
        Fault("loss", None, int(i) + 1, float(found.losses[i])) for i in np.flatnonzero(found.losses > limits)
    ]
    yield from (each for each in losses if each.step == 1)
    gradients = max(
        CONTROL, min(CONTROL_IN_HALF, CONTROL_GRADIENT_UNITS * unit), FLIPPED * (kinks > MANY_KINKS)
    )
    yield from beyond("gradient", "gradients", gradients, CONTROL_OF_ONE_TENSOR * gradients)
    updates = 0.05 + _of_an_update(found.gradients.overall[0], update_unit)
    if not (found.has_scaler and np.isnan(found.gradients.overall[0])):
        yield from beyond("update", "updates", updates, np.inf)
    yield from losses


def _of_an_update(of_gradients: float, update_unit: float) -> float:
    """Adam takes the sign of each element of its first gradient, and so turns a small error into its root."""
    return float(4 * np.sqrt(np.nan_to_num(of_gradients)) + 4 * update_unit)


def seem_apart(losses: list[Array], first_step: Distance | None) -> bool:
    """Whether two sides' ordinary runs begin further apart than rounding is likely to set them."""
    old, new = losses
    apart = float(np.abs(new / old - 1).max(initial=0)) if len(old) == len(new) and old.all() else 0
    if FAR_APART[0] < apart < FAR_APART[1]:
        return True
    if not first_step or first_step.has_scaler:
        return False
    rounding = _of_an_update(
        min(first_step.gradients.overall[0], CONTROL_IN_HALF), first_step.update_unit or 0
    )
    return bool(first_step.updates.overall[0] > CONTROL + rounding)


def _before(errors: Array) -> Array:
    """At each step, the largest of the earlier ones."""
    return np.concatenate([[0], np.fmax.accumulate(errors)[:-1]])


def exaggerates(ordinary: list[Array], wide: list[Array], bits: int) -> int | None:
    """The step, from 1, at which two sides' losses are far further apart in float64 than they really are."""
    real, claimed = (np.abs(new - old) for old, new in (ordinary, wide))
    allowed = JITTER_ROOM_IN_FP32 * np.fmax(
        np.maximum.accumulate(real), CONTROL_UNITS * 2.0**-bits * np.abs(ordinary[0]).max()
    )
    return next((int(i) + 1 for i in np.flatnonzero(claimed > np.fmax(allowed, CONTROL))), None)
