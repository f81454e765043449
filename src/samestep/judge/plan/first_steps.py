"""Decides the first steps of two sides whose bits differ: by wide runs, or else in open loop."""

from dataclasses import dataclass, replace

import numpy as np

from samestep.judge.plan import controls
from samestep.judge.plan.controls import DAMPED, DRIVEN, UNDROPPED, WIDE, VoidError
from samestep.judge.plan.open_loop import OpenLoop
from samestep.judge.plan.placing import as_other_labels
from samestep.judge.plan.traces import DecidedError, LackingError, Traces
from samestep.records.double import Array, Double
from samestep.records.models import Record
from samestep.records.sketches import Distance
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.controls import exaggerates, seem_apart
from samestep.verify.double import findings, floor, kernels, rounding
from samestep.verify.double.blame import Cause
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import Mathematics
from samestep.verify.models import Finding, unknown
from samestep.verify.origin import Looks
from samestep.verify.thresholds import LOOK_ROOM, SAME_TENSOR, STAYS_SMALL

_USE_THE_COMMIT = "Compare it with the commit that made the baseline: set `reference: {rev: baseline}`."


class _RoundedError(Exception):
    """The wide runs of this spec hold rounding, and show no difference above it."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec


@dataclass(frozen=True)
class FirstSteps:
    traces: Traces
    records: tuple[Record, Record]
    other: str
    """What to call the expected side."""

    def judge(self) -> tuple[Finding, Spec]:
        """The finding, and the spec by which the later steps can be compared."""
        found, spec = self._judge()
        doubles = [each.double for each in self.traces.made(WIDE) if each.double and each.double.weights]
        if doubles[1:] and len(doubles[0].steps) == len(doubles[1].steps):
            found = kernels.explained(found, Differences(*doubles), self.other)
        return found, spec

    def _judge(self) -> tuple[Finding, Spec]:
        expected = self.traces.sides[0]
        try:
            found, spec = self._in_wide_runs()
            return self._with_width(found), spec
        except VoidError as void:
            why, seen = void.why, void.seen
        except LackingError:
            why, seen = f"{self.other} holds no such run in float64", None
        lacking = unknown("not_traceable", f"has other bits than {self.other}, and {why}", _USE_THE_COMMIT)
        if not (seen or self.traces.has(expected, Spec(driven=True))):
            return lacking, WIDE
        controls.require_repeats(self.traces, expected, self.other)
        try:
            controls.require_repeats(self.traces, self.traces.sides[1], "it")
        except DecidedError:
            if not seen:
                raise
            return seen.with_details(f"It does not repeat itself, and {self.other} does."), WIDE
        self.traces.retry_in_float32(why)
        try:
            found, spec = OpenLoop(self.traces, self.records, self.other, Spec()).judge()
        except LackingError:
            return lacking, WIDE
        return found.with_details(f"Open loop was used, because {why}."), spec

    def _follow(self, spec: Spec) -> None:
        if self.traces.follow_seconds and not (
            spec == WIDE and (self.traces.width < 64 or self._seem_apart())
        ):
            self.traces.follow(spec)

    def _with_width(self, found: Finding) -> Finding:
        width = self.traces.width
        method = found.method if found.method == "open_loop" else f"float{width}"
        found = found.model_copy(update={"width": width, "method": method})
        why = self.traces.why_not_float64 or (
            f"{self.other} holds no float64"
            if self.traces.sides[0].is_stored
            else "float64 did not fit in memory"
        )
        return found.with_details(f"It was decided in float32, because {why}.") if width < 64 else found

    def _seem_apart(self) -> bool:
        """Whether the first steps are likely to decide. A wrong guess only costs starts."""
        try:
            runs = self.traces.followed(Spec())
        except LackingError:
            runs = []
        shapes = [
            [{name: each.shape for name, each in rank.weights.items()} for rank in run.sketches.ranks]
            for run in runs
            if run.sketches
        ]
        first_step = Traces.between(*runs) if shapes[1:] and shapes[0] == shapes[1] else None
        return seem_apart([np.array(each.losses[:2]) for each in self.records], first_step)

    def _doubles(self, spec: Spec) -> Differences:
        runs = zip((self.other, "it"), self.traces.each(spec), strict=True)
        return Differences(*(controls.double_of(trace, who, self.records[0].steps) for who, trace in runs))

    def _in_wide_runs(self) -> tuple[Finding, Spec]:
        if not self.traces.has(self.traces.sides[0], WIDE):
            raise LackingError
        if not self.traces.sides[0].is_stored or self.traces.one(self.traces.sides[0], WIDE).double:
            self._follow(WIDE)
        differences = self._doubles(WIDE)
        has_dropout = controls.has_dropout(differences.expected) or controls.has_dropout(differences.actual)
        mathematics = Mathematics(differences)
        try:
            self._require_controls(WIDE, mathematics, may_measure=not has_dropout)
            controlled = WIDE
        except VoidError:
            if not has_dropout:
                raise
            # Masks can depend on the dtype and on compilation.
            self._require_controls(controlled := UNDROPPED, Mathematics(self._doubles(UNDROPPED)), True)
        if worse := kernels.rounds_worse(differences.expected, differences.actual, self.other):
            return worse, WIDE
        try:
            found, spec = self._with_any_masks()
        except _RoundedError as rounded:
            found, spec = self._in_wide_open_loop(rounded.spec)
        return self._rounding(found, controlled), spec

    def _with_any_masks(self) -> tuple[Finding, Spec]:
        found, spec = self._mathematics(WIDE), WIDE
        if not found:
            if not self.traces.remedies:
                return controls.other_masks(self.other), WIDE
            spec = UNDROPPED if self.traces.has(self.traces.sides[0], UNDROPPED) else DAMPED
            self._follow(spec)
            found = (self._mathematics(spec) or controls.other_masks(self.other)).with_details(
                controls.WITHOUT_DROPOUT
            )
        return found, spec

    def _in_wide_open_loop(self, spec: Spec) -> tuple[Finding, Spec]:
        try:
            found, driven = OpenLoop(
                self.traces, self.records, self.other, replace(spec, damped=False)
            ).judge()
        except LackingError:
            summary = f"differs from {self.other} by what may be rounding, and that lacks the runs to tell"
            found, driven = unknown("baseline_incomplete", summary, _USE_THE_COMMIT), spec
        # Other layouts cannot share a signal. Sides that stay close all the same hide no bug.
        mathematics = Mathematics(self._doubles(spec))
        if (
            found.reason in ("parameters_differ", "baseline_incomplete")
            and mathematics.errors.max() <= STAYS_SMALL
        ):
            found, driven = findings.agreement(mathematics, self.other), spec
        elif found.agrees and (step := floor.parts_at_once(mathematics.differences)):
            summary = f"agrees with {self.other} until step {step}, and parts there by what may be rounding"
            found = unknown("too_noisy", summary, "Look for code that first runs in that step.")
        elif found.agrees:
            found = findings.lacking(mathematics.differences, self.other) or found
        if found.method == "open_loop" and self.traces.width == 64:
            found = found.with_details("Open loop was used in float64, because kernels round there too.")
        return found if spec.dropout else found.with_details(controls.WITHOUT_DROPOUT), driven

    def _require_control(self, spec: Spec, side: int, may_measure: bool = True) -> None:
        controls.require_control(
            self.traces, self.traces.sides[side], spec, (self.other, "it")[side], may_measure
        )

    def _require_controls(self, spec: Spec, mathematics: Mathematics, may_measure: bool) -> None:
        self._require_control(spec, 0, may_measure)
        d = mathematics.differences
        try:
            self._require_control(spec, 1, may_measure)
        except VoidError as void:
            # Both runs in float64 agree with the other ordinary run. So this one may be at fault itself.
            if mathematics.is_exact and may_measure:
                if worse := kernels.rounds_worse(d.expected, d.actual, self.other):
                    raise DecidedError(worse) from None
                agreed = findings.agreement(mathematics, self.other)
                if (found := self._rounding(agreed, spec)).verdict == "diverged":
                    raise DecidedError(found) from None
            cause = None if d.is_rounded else findings.cause_of(mathematics)
            seen = findings.divergence(mathematics, cause, self.other) if cause else None
            raise VoidError(void.why, seen) from None
        own = [self.traces.distance(side, spec) for side in self.traces.sides]
        ordinary = [np.array(each.losses) for each in self.records]
        if (
            spec == WIDE
            and all(each and not each.has_scaler for each in own)
            and len({*map(len, ordinary)}) == 1
        ):
            bits = min(each.bits for each in own if each)
            if step := exaggerates(ordinary, mathematics.differences.both_losses, bits):
                raise VoidError(f"{d.actual.dtype} sets the sides further apart at step {step} than they are")

    def _mathematics(self, spec: Spec) -> Finding | None:
        """None if other dropout masks may be all that differs."""
        mathematics = Mathematics(differences := self._doubles(spec))
        if not mathematics.is_exact:
            cause = findings.cause_of(mathematics)
            # Rounding in an earlier layer can hide where other masks act.
            seeming = cause or (Cause(0, "forward", "", "", 0) if differences.is_rounded else None)
            if spec.dropout and findings.masks_may_explain(differences, seeming):
                return None
            if differences.is_rounded:
                return self._above_floor(spec, mathematics, cause)
            noise, looks = self._repeated(spec, step := cause.step if cause else None)
            mathematics = Mathematics(differences, noise)
            if not mathematics.steps:
                controls.unrepeatable(
                    self.traces, self.other, "a second run in float64 gave other numbers", True
                )
            if cause := findings.cause_of(mathematics):
                found = findings.divergence(mathematics, cause, self.other)
                can_look = cause.step == step and findings.has_operator(mathematics, cause)
                return _placed(found, looks) if looks and can_look else found
            is_close = mathematics.is_exact or mathematics.errors.max(initial=0) <= STAYS_SMALL
            if mathematics.steps < len(noise) or not is_close:
                # Rounding that could hide a bug hides none if the sides stay close all the same.
                if not (spec.damped and Mathematics(differences).errors.max() <= STAYS_SMALL):
                    return self._damped(spec, mathematics.steps if is_close else 0)
                mathematics = Mathematics(differences)
        return findings.lacking(differences, self.other) or findings.agreement(mathematics, self.other)

    def _above_floor(self, spec: Spec, mathematics: Mathematics, cause: Cause | None) -> Finding:
        differences, traces = mathematics.differences, self.traces
        side, again = controls.coarsest(traces), controls.dithered(traces, spec)
        if not traces.has(side, again):
            raise _RoundedError(spec)
        # If the side does not repeat itself, that shows here too.
        own = [
            controls.double_of(traces.one(side, each), "a second run", self.records[0].steps)
            for each in (spec, again)
        ]
        noise = Differences(*own)
        if floor.is_unsound(noise):
            controls.require_repeats(traces, side, self.other if side is traces.sides[0] else "it")
        if not (cause and floor.begins_outside_kernels(differences, cause)):
            cause = floor.above_floor(differences, noise)
        if not cause:
            raise _RoundedError(spec)
        return findings.divergence(mathematics, cause, self.other)

    def _damped(self, spec: Spec, agreed: int) -> Finding:
        """For training that amplifies a small difference, after `agreed` steps that were the same."""
        if spec.damped:
            raise VoidError("training amplifies rounding in float64, even if it is damped")
        found = self._mathematics(DAMPED) or controls.other_masks(self.other)
        # An optimizer that keeps a copy of the weights undoes the damping. That shows by the second step.
        if found.verdict == "diverged" and (found.step or 0) <= max(agreed, 2):
            raise VoidError("training amplifies rounding in float64, and cannot be damped")
        note = "Training amplifies rounding, so the sides were also run with each update cut to a thousandth."
        return found.with_details(note)

    def _repeated(self, spec: Spec, step: int | None) -> tuple[Array, Looks | None]:
        """The noise at each step, from a jittered run. If both sides can run, a look at that step."""
        traces, jittered = self.traces, replace(spec, jitter=controls.FLOAT64_JITTER)
        if step is not None and not any(each.is_stored for each in traces.sides):
            wanted = zip(
                traces.sides, (replace(jittered, focus=step), replace(spec, focus=step)), strict=True
            )
            again = traces.get([*wanted])
            noise = self._noise(traces.one(traces.sides[0], spec), again[0])
            # The earlier steps' rounding has grown, but stays under the noise that is allowed for.
            limit = max(SAME_TENSOR, LOOK_ROOM * float(noise[: step + 1].max()))
            return noise, Looks(again[0].look, again[1].look, limit)
        side = traces.sides[0] if traces.has(traces.sides[0], jittered) else traces.live
        return self._noise(traces.one(side, spec), traces.one(side, jittered)), None

    def _noise(self, first: Trace, jittered: Trace) -> Array:
        if jittered.noise is not None:
            return jittered.noise
        steps = self.records[0].steps
        doubles: list[Double] = [
            controls.double_of(each, "a second run", steps) for each in (first, jittered)
        ]
        return Differences(*doubles).largest()

    def _rounding(self, found: Finding, controlled: Spec) -> Finding:
        if not found.agrees:
            return found
        traces, doubles = self.traces, self._doubles(WIDE)
        old, new = (self._distance(side, controlled) for side in (0, 1))
        # A cast that only one side makes may be in the optimizer, where the gradients' rounding hides it.
        if doubles.expected.halves != doubles.actual.halves or not rounding.passes_at_once(old, new):
            driven = replace(DRIVEN, wide=True)
            is_known = traces.has(traces.sides[0], driven)
            sides = [side for side in traces.sides if not side.is_stored]
            traces.get([(side, spec) for side in sides for spec in (DRIVEN, driven)])
            new = self._distance(1, driven)
            old = self._distance(0, driven) if is_known else rounding.at_every_step(old, len(new.losses))
            if np.isnan([rounding.typical(each.gradients) for each in (old, new)]).any():
                raise VoidError("how the sides round could not be measured")
            if is_known and np.isnan(self._distance(0, controlled).gradients.overall[0]):
                self._require_control(driven, 0)  # Its first step has overflowed, so no gradient was checked.
            if worse := findings.worse_rounding(old, new, self.other, doubles.actual.dtype):
                return worse
        return found.with_details(findings.how_it_rounds(old, new, self.other, doubles.actual.dtype))

    def _distance(self, side: int, spec: Spec) -> Distance:
        if not (found := self.traces.distance(self.traces.sides[side], spec)):
            raise VoidError("how the sides round could not be measured")
        return found


def _placed(found: Finding, looks: Looks) -> Finding:
    found = as_other_labels(found) if found.tensor == "loss" and looks.has_other_labels() else found
    place = looks.place(found.phase or "forward")
    # The totals have named the input or the layer already.
    return replace(place, layer=None, tensor=None).added_to(found)
