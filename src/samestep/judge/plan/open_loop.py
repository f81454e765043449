"""Decides the first steps by driven runs, where rounding would build up in real training."""

from dataclasses import dataclass, replace

import numpy as np

from samestep.judge.plan import controls
from samestep.judge.plan.traces import LackingError, Source, Traces
from samestep.records.models import Record
from samestep.records.sketches import Distance, Sketches
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify import open_loop
from samestep.verify.controls import jitter_for
from samestep.verify.double.floor import may_flip
from samestep.verify.models import Finding, diverged, unknown
from samestep.verify.thresholds import FP32_BITS, OTHER_SAMPLES
from samestep.verify.whole_run.tracks import tracks

_FLOAT64_BITS = 52


@dataclass(frozen=True)
class OpenLoop:
    traces: Traces
    records: tuple[Record, Record]
    other: str
    base: Spec
    """The runs that are driven: the ordinary ones, or wide ones that hold rounding."""

    def judge(self) -> tuple[Finding, Spec]:
        """The finding, and the spec by which the later steps can be compared."""
        found, spec = self._judge()
        width = self.traces.width if self.base.wide else None
        return found.model_copy(update={"method": "open_loop", "width": width}), spec

    def _judge(self) -> tuple[Finding, Spec]:
        found, spec, runs = self._driven(driven := replace(self.base, driven=True))
        is_at_once = found.verdict == "diverged" and (found.step, found.phase) == (1, "forward")
        if is_at_once and _may_be_masks(*runs):
            if not self.traces.remedies:
                return controls.other_masks(self.other), spec
            found, spec, runs = self._driven(replace(driven, dropout=False))
            return found.with_details(controls.WITHOUT_DROPOUT), spec
        if found.phase == "forward" and (step := _other_data(runs)) <= (found.step or 0):
            summary = f"diverged from {self.other} in data at step {step:.0f}"
            found = found.model_copy(update={"phase": "data", "step": int(step), "summary": summary})
        return (found.agrees and self._in_real_training(runs)) or found, spec

    def _sketches(self, run: Trace) -> Sketches | None:
        """A wide run has not computed in the dtypes that it asked for."""
        if not (run.sketches and self.base.wide):
            return run.sketches
        held = _FLOAT64_BITS if self.traces.width == 64 else FP32_BITS
        return run.sketches.model_copy(update={"bits": FP32_BITS, "weight_bits": held, "layer_bits": held})

    def _in_real_training(self, runs: list[Trace]) -> Finding | None:
        traces, driven = self.traces, [*filter(None, map(self._sketches, runs))]
        if traces.live.is_stored:
            return None
        bits, has_scaler = min(each.bits for each in driven), any(each.has_scaler for each in driven)
        if self.base.wide:
            drift = traces.distance(controls.coarsest(traces), controls.dithered(traces, self.base))
            doubles = [each.double for each in traces.each(self.base) if each.double]
            losses = [np.array([sum(x.loss or 0 for x in step) for step in each.steps]) for each in doubles]
        else:
            drift = traces.distance(traces.live, Spec(jitter=jitter_for(bits)))
            losses = [np.array(each.losses) for each in self.records]
        if not drift:
            return unknown("not_traceable", "cannot be judged: a second run failed")
        if not runs[0].spec.dropout or len(drift.losses) != len(losses[0]):
            return None
        has_both = traces.has(traces.sides[0], self.base)
        first_step = traces.between(*traces.each(self.base)) if has_both else None
        drift = drift.model_copy(update={"bits": bits, "has_scaler": has_scaler})
        errors = np.abs(losses[1] - losses[0]) / max(np.abs(losses[0]).max(), driven[0].loss_size)
        return open_loop.in_real_training(errors, first_step, drift, self.other)

    def _driven(self, spec: Spec) -> tuple[Finding, Spec, list[Trace]]:
        """The spec has the names that the actual side's weights need."""
        traces, (expected, actual) = self.traces, self.traces.sides
        if not traces.has(expected, spec):
            raise LackingError
        traces.follow(spec)
        runs = traces.each(spec)
        for who, run in zip((self.other, "it"), runs, strict=True):
            if not (run.sketches and run.sketches.is_whole(self.records[0].steps)):
                summary = f"cannot be judged: {who} failed in open loop: {run.failure or 'it ended early'}"
                return unknown("not_traceable", summary), spec, []
        old, new = map(self._sketches, runs)
        assert old
        assert new
        if not np.isfinite(old.losses).all():
            summary = f"cannot be judged: {self.other} overflows in open loop"
            hint = "The signal drove its weights too far. Try fewer steps."
            return unknown("not_traceable", summary, hint), spec, []
        own = spec
        if names := open_loop.other_names(old, new):
            runs[1] = traces.one(actual, own := replace(spec, names=names))
        noise = self._noise({expected.name: spec, actual.name: own}, old.bits, new.bits)
        if not ((new := self._sketches(runs[1])) and noise):
            return unknown("not_traceable", "cannot be judged: a second run in open loop failed"), spec, []
        doubles = [each.double for each in runs if each.double]
        flips = not doubles or may_flip(doubles, float(np.nansum(noise.gradients.overall)))
        found = open_loop.compare(old, new, noise, self.other, self.base.wide, flips)
        return (found.agrees and _other_rates(runs, self.other)) or found, own, runs

    def _noise(self, specs: dict[str, Spec], old_bits: int, new_bits: int) -> Distance | None:
        """The coarser side's. A baseline's is used where it holds it."""
        traces, (expected, actual) = self.traces, self.traces.sides
        if self.base.wide:
            side: Source = controls.coarsest(traces)
            return traces.distance(side, controls.dithered(traces, specs[side.name]))
        jittered = replace(specs[expected.name], jitter=jitter_for(old_bits))
        if traces.has(expected, jittered) and old_bits <= new_bits:
            return traces.distance(expected, jittered)
        return traces.distance(actual, replace(specs[actual.name], jitter=jitter_for(new_bits)))


def _other_data(runs: list[Trace]) -> float:
    """The first step at which the models got other inputs, or infinity."""
    old, new = (each.course for each in runs) if runs else (None, None)
    found = tracks(old, new) if old and new and old.shapes == new.shapes else []
    return min((each.first_over(OTHER_SAMPLES) for each in found if each.phase == "data"), default=np.inf)


def _rates(trace: Trace) -> list[str]:
    return trace.sketches.dropout if trace.sketches else []


def _may_be_masks(*runs: Trace) -> bool:
    known = [each.sketches for each in runs if each.sketches]
    return (
        len(known) == len(runs) > 0
        and all(each.dropout for each in known)
        and known[0].masks != known[1].masks
    )


def _other_rates(runs: list[Trace], other: str) -> Finding | None:
    old, new = map(_rates, runs)
    if old == new or runs[0].spec.dropout:
        return None
    detail = f"Its dropout rates are {', '.join(new)}, not {', '.join(old)}."
    return diverged(
        "beyond_rounding", f"diverged from {other} in forward at step 1", detail, step=1, phase="forward"
    )
