"""Decides the first steps of two sides whose bits differ: in float64, or else in open loop."""

from dataclasses import dataclass, replace

import numpy as np

from samestep.judge.plan import controls
from samestep.judge.plan.controls import DAMPED, DRIVEN, UNDROPPED, WIDE, VoidError
from samestep.judge.plan.traces import DecidedError, LackingError, Traces
from samestep.records.double import Array, Double, Operator
from samestep.records.models import Record
from samestep.records.sketches import Distance
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify import open_loop
from samestep.verify.controls import exaggerates, jitter_for, seem_apart
from samestep.verify.double import findings, rounding
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import Mathematics
from samestep.verify.models import Finding, diverged, unknown
from samestep.verify.thresholds import OTHER_SAMPLES, STAYS_SMALL
from samestep.verify.whole_run.tracks import tracks

_WITHOUT_DROPOUT = (
    "The sides draw other dropout masks, so dropout was turned off, and its rates were compared."
)
_DROPOUT_OFF = (
    "To compare the rest, turn dropout off on both sides: --no-dropout, or `dropout: false` in a config. "
    "Other random numbers in forward need a generator of their own."
)
_USE_THE_COMMIT = "Compare it with the commit that made the baseline: set `reference: {rev: baseline}`."


@dataclass(frozen=True)
class FirstSteps:
    traces: Traces
    records: tuple[Record, Record]
    other: str
    """What to call the expected side."""

    def judge(self) -> tuple[Finding, Spec]:
        """The finding, and the spec by which the later steps can be compared."""
        expected = self.traces.sides[0]
        try:
            return self._in_float64()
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
        try:
            found, spec = self._in_open_loop()
        except LackingError:
            return lacking, WIDE
        found = found.model_copy(update={"method": "open_loop"})
        return found.with_details(f"Open loop was used, because {why}."), spec

    def _follow(self, spec: Spec) -> None:
        """Has a run go on to the end at once, so that it need not be started a second time."""
        if self.traces.follow_seconds and not (spec == WIDE and self._seem_apart()):
            try:
                self.traces.followed(spec)
            except LackingError:
                return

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

    def _in_float64(self) -> tuple[Finding, Spec]:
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
        found, spec = self._mathematics(WIDE), WIDE
        if not found:
            if not self.traces.remedies:
                return self._other_masks(), WIDE
            spec = UNDROPPED if self.traces.has(self.traces.sides[0], UNDROPPED) else DAMPED
            self._follow(spec)
            found = (self._mathematics(spec) or self._other_masks()).with_details(_WITHOUT_DROPOUT)
        return self._rounding(found, controlled), spec

    def _other_masks(self) -> Finding:
        return unknown("dropout_differs", f"draws other dropout masks than {self.other}", _DROPOUT_OFF)

    def _require_control(self, spec: Spec, side: int, may_measure: bool = True) -> None:
        controls.require_control(
            self.traces, self.traces.sides[side], spec, (self.other, "it")[side], may_measure
        )

    def _require_controls(self, spec: Spec, mathematics: Mathematics, may_measure: bool) -> None:
        self._require_control(spec, 0, may_measure)
        try:
            self._require_control(spec, 1, may_measure)
        except VoidError as void:
            # Both runs in float64 agree with the other ordinary run. So this one may be at fault itself.
            if mathematics.is_exact and may_measure:
                agreed = findings.agreement(mathematics, self.other)
                if (found := self._rounding(agreed, spec)).verdict == "diverged":
                    raise DecidedError(found) from None
            cause = findings.cause_of(mathematics)
            seen = findings.divergence(mathematics, cause, [], self.other) if cause else None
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
                raise VoidError(f"float64 sets the sides further apart at step {step} than they are")

    def _mathematics(self, spec: Spec) -> Finding | None:
        """None if other dropout masks may be all that differs."""
        mathematics = Mathematics(differences := self._doubles(spec))
        if not mathematics.is_exact:
            cause = findings.cause_of(mathematics)
            if spec.dropout and findings.masks_may_explain(differences, cause):
                return None
            noise, operators = self._repeated(spec, cause.step if cause else None)
            mathematics = Mathematics(differences, noise)
            if not mathematics.steps:
                controls.unrepeatable(
                    self.traces, self.other, "a second run in float64 gave other numbers", True
                )
            if cause := findings.cause_of(mathematics):
                return findings.divergence(mathematics, cause, operators, self.other)
            is_close = mathematics.is_exact or mathematics.errors.max(initial=0) <= STAYS_SMALL
            if mathematics.steps < len(noise) or not is_close:
                # Rounding that could hide a bug hides none if the sides stay close all the same.
                if not (spec.damped and Mathematics(differences).errors.max() <= STAYS_SMALL):
                    return self._damped(spec, mathematics.steps if is_close else 0)
                mathematics = Mathematics(differences)
        return findings.lacking(differences, self.other) or findings.agreement(mathematics, self.other)

    def _damped(self, spec: Spec, agreed: int) -> Finding:
        """For training that amplifies a small difference, after `agreed` steps that were the same."""
        if spec.damped:
            raise VoidError("training amplifies rounding in float64, even if it is damped")
        found = self._mathematics(DAMPED) or self._other_masks()
        # An optimizer that keeps a copy of the weights undoes the damping. That shows by the second step.
        if found.verdict == "diverged" and (found.step or 0) <= max(agreed, 2):
            raise VoidError("training amplifies rounding in float64, and cannot be damped")
        note = "Training amplifies rounding, so the sides were also run with each update cut to a thousandth."
        return found.with_details(note)

    def _repeated(self, spec: Spec, step: int | None) -> tuple[Array, list[list[Operator]]]:
        """The noise at each step, from a jittered run. If both sides can run, that step's operators."""
        traces, jittered = self.traces, replace(spec, jitter=controls.FLOAT64_JITTER)
        if step is not None and not any(each.is_stored for each in traces.sides):
            wanted = zip(
                traces.sides, (replace(jittered, focus=step), replace(spec, focus=step)), strict=True
            )
            again = traces.get([*wanted])
            listed = [each.double.steps[step] for each in again if each.double and each.double.steps[step:]]
            operators = [[operator for stage in stages for operator in stage.operators] for stages in listed]
            noise = self._noise(traces.one(traces.sides[0], spec), again[0])
            return noise, operators if len(operators) == len(again) else []
        side = traces.sides[0] if traces.has(traces.sides[0], jittered) else traces.live
        return self._noise(traces.one(side, spec), traces.one(side, jittered)), []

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
            if worse := findings.worse_rounding(old, new, self.other):
                return worse
        return found.with_details(findings.how_it_rounds(old, new, self.other))

    def _distance(self, side: int, spec: Spec) -> Distance:
        if not (found := self.traces.distance(self.traces.sides[side], spec)):
            raise VoidError("how the sides round could not be measured")
        return found

    def _in_open_loop(self) -> tuple[Finding, Spec]:
        found, spec, runs = self._driven(Spec(driven=True))
        if (
            found.verdict == "diverged"
            and (found.step, found.phase) == (1, "forward")
            and _may_be_masks(*runs)
        ):
            if not self.traces.remedies:
                return self._other_masks(), spec
            found, spec, runs = self._driven(DRIVEN)
            return found.with_details(_WITHOUT_DROPOUT), spec
        if found.phase == "forward" and (step := _other_data(runs)) <= (found.step or 0):
            summary = f"diverged from {self.other} in data at step {step:.0f}"
            found = found.model_copy(update={"phase": "data", "step": int(step), "summary": summary})
        return (found.agrees and self._in_real_training(runs)) or found, spec

    def _in_real_training(self, runs: list[Trace]) -> Finding | None:
        traces, driven = self.traces, [each.sketches for each in runs if each.sketches]
        if traces.live.is_stored:
            return None
        bits, has_scaler = min(each.bits for each in driven), any(each.has_scaler for each in driven)
        if not (drift := traces.distance(traces.live, Spec(jitter=jitter_for(bits)))):
            return unknown("not_traceable", "cannot be judged: a second run failed")
        losses = [np.array(each.losses) for each in self.records]
        if not runs[0].spec.dropout or len(drift.losses) != len(losses[0]):
            return None
        first_step = traces.between(*traces.each(Spec())) if traces.has(traces.sides[0], Spec()) else None
        drift = drift.model_copy(update={"bits": bits, "has_scaler": has_scaler})
        errors = np.abs(losses[1] - losses[0]) / max(np.abs(losses[0]).max(), driven[0].loss_size)
        return open_loop.in_real_training(errors, first_step, drift, self.other)

    def _driven(self, spec: Spec) -> tuple[Finding, Spec, list[Trace]]:
        """The spec has the names that the actual side's weights need."""
        traces, (expected, actual) = self.traces, self.traces.sides
        if traces.has(expected, spec):
            self._follow(spec)
        runs = traces.each(spec)
        for who, run in zip((self.other, "it"), runs, strict=True):
            if not (run.sketches and run.sketches.is_whole(self.records[0].steps)):
                cause = run.failure or "it ended early"
                return (
                    unknown("not_traceable", f"cannot be judged: {who} failed in open loop: {cause}"),
                    spec,
                    [],
                )
        old, new = runs[0].sketches, runs[1].sketches
        assert old
        assert new
        if not np.isfinite(old.losses).all():
            summary = f"cannot be judged: {self.other} overflows in open loop"
            return (
                unknown("not_traceable", summary, "The signal drove its weights too far. Try fewer steps."),
                spec,
                [],
            )
        own = spec
        if names := open_loop.other_names(old, new):
            runs[1] = traces.one(actual, own := replace(spec, names=names))
        # The noise is the coarser side's. A baseline's is used where it holds it.
        jittered = replace(spec, jitter=jitter_for(old.bits))
        wanted = [(expected, jittered)] if traces.has(expected, jittered) and old.bits <= new.bits else []
        noises = [
            traces.distance(*each) for each in wanted or [(actual, replace(own, jitter=jitter_for(new.bits)))]
        ]
        if not (runs[1].sketches and noises[0]):
            return unknown("not_traceable", "cannot be judged: a second run in open loop failed"), spec, []
        found = open_loop.compare(old, runs[1].sketches, noises[0], self.other)
        return (found.agrees and _other_rates(runs, self.other)) or found, own, runs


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
