"""Sets each altered run beside its side's ordinary run, and each side beside itself."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from samestep.judge.plan.traces import DecidedError, Source, Traces
from samestep.records.double import Double
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.controls import first_fault, jitter_for
from samestep.verify.models import Finding, unknown
from samestep.verify.thresholds import FP32_BITS

WIDE = Spec(wide=True)
UNDROPPED = Spec(wide=True, dropout=False)
DAMPED = Spec(wide=True, damped=True, dropout=False)
DRIVEN = Spec(driven=True, dropout=False)
FLOAT64_JITTER = 49
"""A few of float64's rounding units."""

SEED_IT = (
    "Look for an unseeded generator (--seed 0), the clock, or nondeterministic kernels (--deterministic)."
)
WITHOUT_DROPOUT = (
    "The sides draw other dropout masks, so dropout was turned off, and its rates were compared."
)
_DROPOUT_OFF = (
    "To compare the rest, turn dropout off on both sides: --no-dropout, or `dropout: false` in a config. "
    "Other random numbers in forward need a generator of their own."
)


class VoidError(Exception):
    """The wide runs prove neither a divergence nor an agreement."""

    def __init__(self, why: str, seen: Finding | None = None) -> None:
        """`why` continues "Open loop was used, because". `seen` is a divergence that they showed."""
        self.why, self.seen = why, seen


def double_of(trace: Trace, who: str, steps: int) -> Double:
    if not (double := trace.double):
        raise VoidError(f"{who} cannot run in float{trace.spec.width}: {trace.failure or 'it left nothing'}")
    if len(double.steps) != steps or not double.weights:
        raise VoidError(f"{who} does not take the same steps in {double.dtype}")
    return double


def other_masks(other: str) -> Finding:
    return unknown("dropout_differs", f"draws other dropout masks than {other}", _DROPOUT_OFF)


def dithered(traces: Traces, spec: Spec) -> Spec:
    """The wide run whose rounding falls otherwise."""
    return replace(spec, jitter=FLOAT64_JITTER if traces.width == 64 else jitter_for(FP32_BITS))


def coarsest(traces: Traces) -> Source:
    """The side whose wide run rounds most. Of equal ones, that with more kernels, or else the first."""
    doubles = [each.double for each in traces.each(WIDE)]
    ranks = [
        (each.coarsest_bits, -sum(x.has_floor for x in each.kernels)) if each else (0, 0) for each in doubles
    ]
    return traces.sides[ranks.index(min(ranks))]


def has_dropout(double: Double) -> bool:
    return any(stage.dropout for stage in double.steps[0])


def require_control(traces: Traces, side: Source, spec: Spec, who: str, may_measure: bool = True) -> None:
    """With `may_measure`, a run that is further off than usual is judged by how sensitive its model is."""
    if not (found := traces.distance(side, spec)):
        raise VoidError(f"the run of {who} in float{traces.width} has no ordinary run to be checked against")
    # These are facts of the model. Where a baseline does not hold them, the other side has them too.
    like = traces.sides[-1]
    kinks = [each.double.kinks for each in (traces.one(side, WIDE), traces.one(like, WIDE)) if each.double]
    kinked = next((each for each in kinks if each is not None), 10**9)
    theirs = traces.distance(like, spec) if found.update_unit is None else found
    unit = theirs.update_unit if theirs and theirs.update_unit is not None else np.inf
    if (fault := first_fault(found, kinked, unit)) and may_measure and fault.what != "initial value":
        jittered = replace(spec, jitter=jitter_for(found.bits))
        sensitivity = traces.distance(side if traces.has(side, jittered) else like, jittered)
        fault = first_fault(found, kinked, unit, sensitivity)
    if fault:
        raise VoidError(f"{who} computes something else in float{traces.width}: {fault}")


def require_repeats(traces: Traces, side: Source, who: str) -> None:
    """Ends the search if a second ordinary run is not within rounding of the first."""
    if side.is_stored:
        return
    if not (found := traces.distance(side, Spec(again=True))):
        raise DecidedError(unknown("not_traceable", f"cannot be judged: a second run of {who} failed"))
    # After a forward with the same bits, no ReLU has flipped.
    if fault := first_fault(found, 10**9 * bool(found.losses[0]), found.update_unit or 0):
        if fault.what == "initial value":
            how = f"a second run began with other values of {fault.tensor}"
            summary = f"cannot be judged: {who} does not repeat itself: {how}"
            raise DecidedError(unknown("unseeded", summary, SEED_IT))
        unrepeatable(traces, who, f"in a second run {fault}", may_be_kernels=not found.losses[0])


def unrepeatable(traces: Traces, who: str, how: str, may_be_kernels: bool) -> NoReturn:
    found = unknown("nondeterministic", f"cannot be judged: {who} does not repeat itself: {how}", SEED_IT)
    if may_be_kernels and traces.remedies:
        traces.retry("deterministic", found)
    raise DecidedError(found)
