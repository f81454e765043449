"""Chooses the runs that a new baseline holds, and checks that its side is fit to be one."""

import contextlib
import math
from dataclasses import dataclass, replace

from samestep.common.stored import Stored
from samestep.judge.plan import controls, later_steps
from samestep.judge.plan.controls import DAMPED, DRIVEN, UNDROPPED, WIDE, VoidError
from samestep.judge.plan.traces import LackingError, Source, Traces, base_of, course_of, kind_of, replay
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.controls import jitter_for
from samestep.verify.double.differences import Differences
from samestep.verify.double.mathematics import Mathematics
from samestep.verify.models import Finding, identical
from samestep.verify.thresholds import CALM
from samestep.verify.whole_run.search import Search


class Calibrated(Stored):
    """What a new baseline holds beyond its record."""

    traces: list[Trace] = []
    seeds: list[SeedRun] = []
    obstacle: Finding | None = None
    """Why the run cannot be a baseline."""
    starts: int = 0


def for_baseline(traces: Traces, record: Record, counts_work: bool) -> Calibrated:
    """`traces` has the one side."""
    kept: list[Trace] = []

    def gather(traces: Traces) -> Finding:
        kept[:] = _Baseline(traces, record).traces() if record.step_is == "optimizer" else []
        kept.extend(traces.each(Spec(counted=True)) if counts_work else [])
        return identical("bitwise", "repeats itself")

    found = traces.decide(gather)
    starts = 1 + (found.starts or 0)
    return (
        Calibrated(traces=kept, starts=starts) if found.agrees else Calibrated(obstacle=found, starts=starts)
    )


def lacks_runs(stored: list[Trace]) -> bool:
    """Whether it has neither a sound run in float64 nor a whole one in open loop, to judge other bits."""
    traces = Traces((side := Source("", stored, is_stored=True),), 0)
    if any(each.spec.driven and not each.spec.wide and each.spec.plan for each in stored):
        return False
    for spec in (WIDE, UNDROPPED):
        with contextlib.suppress(VoidError, LackingError):
            controls.require_control(traces, side, spec, "it")
            return False
    return not (
        traces.has(side, WIDE)
        and traces.has(side, Spec(driven=True))
        and not any(each.course for each in stored)
    )


@dataclass(frozen=True)
class _Baseline:
    runs: Traces
    record: Record

    def traces(self) -> list[Trace]:
        runs, side = self.runs, self.runs.live
        ordinary = self._run(Spec())
        if runs.follow_seconds:
            later_steps.require_sound(runs, course_of(ordinary), "it")
            later_steps.require_end(runs, side, ordinary, "cannot be a baseline: it")
        try:
            specs = self._in_float64(ordinary)
        except VoidError as void:
            controls.require_repeats(runs, side, "it")
            self._require_whole_repeat(ordinary)
            runs.retry_in_float32(void.why)
            driven = self._run(spec := Spec(driven=True)).sketches
            specs = [WIDE, spec, *([replace(spec, jitter=jitter_for(driven.bits))] if driven else [])]
        return [self._to_store(spec, specs) for spec in (Spec(), *specs)]

    def _run(self, spec: Spec) -> Trace:
        goes_on = self.runs.follow_seconds and not (spec.jitter or spec == replace(DRIVEN, wide=True))
        return self.runs.followed(spec)[0] if goes_on else self.runs.one(self.runs.live, spec)

    def _in_float64(self, ordinary: Trace) -> list[Spec]:
        """The specs of the runs that later comparisons will need."""
        runs, side, wide = self.runs, self.runs.live, self._run(WIDE)
        double, specs = controls.double_of(wide, "it", self.record.steps), [WIDE]
        has_dropout = controls.has_dropout(double)
        try:
            controls.require_control(runs, side, WIDE, "it", may_measure=not has_dropout)
        except VoidError:
            if not has_dropout:
                raise
            controls.require_repeats(runs, side, "it")
            self._run(UNDROPPED)
            controls.require_control(runs, side, UNDROPPED, "it")
            specs.append(UNDROPPED)
        if double.is_rounded:
            return self._with_floor(specs, ordinary)
        if ordinary.sketches and ordinary.sketches.losses.tolist() != self.record.losses:
            jittered = runs.one(side, replace(WIDE, jitter=controls.FLOAT64_JITTER))
            differences = Differences(double, controls.double_of(jittered, "it", self.record.steps))
            if not Mathematics(differences, differences.largest()).steps:
                controls.unrepeatable(runs, "it", "a second run in float64 gave other numbers", True)
        found = runs.distance(side, WIDE)
        assert found
        is_calm = found.losses.max() < max(CALM, 2.0**-found.bits)
        if runs.follow_seconds:
            search = Search(course_of(ordinary), course_of(wide), self.record.steps, Spec())
            is_calm &= search.drift() < max(CALM, 2.0**-found.bits)
            if search.has_jumped() or course_of(wide).end != course_of(ordinary).end:
                self._require_whole_repeat(ordinary)
        # One run serves for other masks, and for training that amplifies another machine's rounding.
        specs += [DAMPED] if UNDROPPED not in specs and (has_dropout or not is_calm) else []
        if math.isnan(found.gradients.overall[0]):  # Its first step has overflowed.
            specs.append(replace(DRIVEN, wide=True))
        return [*specs, *self._sensitivities()]

    def _sensitivities(self) -> list[Spec]:
        used = (each.spec for _, each in self.runs.used.values())
        return [kind_of(each) for each in used if 0 < each.jitter < controls.FLOAT64_JITTER]

    def _with_floor(self, specs: list[Spec], ordinary: Trace) -> list[Spec]:
        """Where the wide run holds rounding, a later comparison needs its floor, and open loop."""
        controls.require_repeats(self.runs, self.runs.live, "it")
        self._require_whole_repeat(ordinary)
        driven = replace(WIDE, driven=True)
        return [
            *specs,
            driven,
            *(controls.dithered(self.runs, each) for each in (WIDE, driven)),
            *self._sensitivities(),
        ]

    def _require_whole_repeat(self, ordinary: Trace) -> None:
        if not self.runs.follow_seconds or (course := course_of(ordinary)).steps <= self.record.steps:
            return
        again = course_of(self.runs.one(self.runs.live, Spec(again=True, plan=replay(course))))
        search = Search(course, again, self.record.steps, Spec())
        suspects = (search.first_jump(), search.first())
        if suspect := next((each for each in suspects if each and each.is_clear), None):
            controls.unrepeatable(self.runs, "it", f"a second run differs {suspect.when()}", False)

    def _to_store(self, spec: Spec, specs: list[Spec]) -> Trace:
        """Without the sketches that only its own control reads, and with a course that does not grow."""
        trace, is_altered = (
            self._run(spec),
            base_of(spec) != spec and not spec.damped and spec != replace(WIDE, driven=True),
        )
        driven = [each for each in specs if each.driven and each.dropout and not each.jitter]
        needs_sketches = any(spec in (each, replace(each, driven=False)) for each in driven)
        is_floor = spec == controls.dithered(self.runs, WIDE)
        update: dict[str, object] = {
            "sources": {},
            "course": trace.course and trace.course.for_baseline(),
            "distance": self.runs.distance(self.runs.live, spec) if is_altered else None,
            "sketches": trace.sketches if needs_sketches else None,
            "double": trace.double if is_floor or not (spec.jitter or spec.driven) else None,
        }
        return trace.model_copy(update=update)
