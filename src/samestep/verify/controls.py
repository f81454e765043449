"""Checks an altered run against the ordinary run of its own side. One that fails is void."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samestep.records.double import Array
from samestep.records.sketches import Distance, Errors

FP32 = 23
# In float32, initial weights and a loss are about 1e-7 from float64's, and gradients 3e-7.
_USUAL = 1e-4
# A table of positions holds the rounding of its largest angle, and later losses hold that of earlier steps.
_OF_A_TABLE = 1e-3
# In half precision, so many rounding units: of a value, and of a gradient up to this share of it.
_UNITS, _GRADIENT_UNITS, _IN_HALF = 8, 25, 0.1
# Among so many numbers that pass a ReLU, rounding is likely to flip one. That moves gradients by up to this.
_MANY_KINKS, _FLIPPED = 20_000, 0.03
_ONE_TENSOR = 30
# Training amplifies a difference by less than this from one step's loss to the next.
_GROWTH = 1e3
# How many times the error of a jittered run is still rounding, in float32 and in half precision.
_ROOM_IN_FP32, _ROOM_IN_HALF = 30, 3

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
        how = f"off by {self.error:.1e}" if np.isfinite(self.error) else "not finite"
        return f"{subject} is {how} at step {self.step}"


def jitter_for(bits: int) -> int:
    """In float32, long sums add more error than one rounding. Half precision keeps its sums in float32."""
    return bits - 3 if bits == FP32 else bits


def first_fault(
    found: Distance, kinks: int, update_unit: float, sensitivity: Distance | None = None
) -> Fault | None:
    """`sensitivity` is how far the same model is from itself, when its weights move by a rounding unit."""
    return next(_faults(found, kinks, update_unit, sensitivity), None)


def _faults(found: Distance, kinks: int, update_unit: float, sensitivity: Distance | None) -> Iterator[Fault]:
    unit, room = 2.0**-found.bits, _ROOM_IN_FP32 if found.bits == FP32 else _ROOM_IN_HALF
    of_a_value = max(_USUAL, _UNITS * unit)

    def beyond(what: What, kind: str, overall: float, of_one: float) -> Iterator[Fault]:
        errors: Errors | None = getattr(found, kind)
        measured: Errors | None = getattr(sensitivity, kind, None) if what != "initial value" else None
        for name, own in [*errors.by_tensor.items(), (None, errors.overall)] if errors else ():
            known = (measured.by_tensor.get(name, own * 0) if name else measured.overall) if measured else [0]
            usual = measured.overall[0] if measured and what != "buffer" else 0
            if own[0] > np.nanmax([of_one if name else overall, room * known[0], room * usual]):
                yield Fault(what, name, 1, float(own[0]))

    yield from beyond("initial value", "initial", np.inf, of_a_value)
    yield from beyond("buffer", "state", np.inf, max(_OF_A_TABLE, of_a_value))
    limits = np.fmax(max(_OF_A_TABLE, of_a_value), _GROWTH * _before(found.losses))
    # A scaler leaves out the steps that overflow, which a run in float64 takes.
    limits[0], limits[1:] = of_a_value, np.inf if found.has_scaler else limits[1:]
    if sensitivity and len(sensitivity.losses) == len(limits):
        limits = np.fmax(limits, _ROOM_IN_FP32 * np.maximum.accumulate(sensitivity.losses))
    losses = [
        Fault("loss", None, int(i) + 1, float(found.losses[i])) for i in np.flatnonzero(found.losses > limits)
    ]
    yield from (each for each in losses if each.step == 1)
    gradients = max(_USUAL, min(_IN_HALF, _GRADIENT_UNITS * unit), _FLIPPED * (kinks > _MANY_KINKS))
    yield from beyond("gradient", "gradients", gradients, _ONE_TENSOR * gradients)
    # Adam takes the sign of each element of its first gradient, and so turns a small error into its root.
    updates = 0.05 + 4 * np.sqrt(np.nan_to_num(found.gradients.overall[0])) + 4 * update_unit
    yield from beyond("update", "updates", updates, np.inf)
    yield from losses


def _before(errors: Array) -> Array:
    """At each step, the largest of the earlier ones."""
    return np.concatenate([[0], np.fmax.accumulate(errors)[:-1]])


def exaggerates(ordinary: list[Array], wide: list[Array], bits: int) -> int | None:
    """The step, from 1, at which two sides' losses are far further apart in float64 than they really are."""
    real, claimed = (np.abs(new - old) for old, new in (ordinary, wide))
    allowed = _ROOM_IN_FP32 * np.fmax(
        np.maximum.accumulate(real), _UNITS * 2.0**-bits * np.abs(ordinary[0]).max()
    )
    return next((int(i) + 1 for i in np.flatnonzero(claimed > np.fmax(allowed, _USUAL))), None)
