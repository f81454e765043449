"""Made-up scripts that train a model of two layers, for tests that run no training."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from records import record

from samestep.judge.plan.baseline import for_baseline
from samestep.judge.plan.numerics import compare_runs
from samestep.judge.plan.traces import MissingError, Source, Traces
from samestep.records.course import Course, Pause, Validation
from samestep.records.double import Double, Stage, Weight
from samestep.records.sketches import SKETCH_SIZE, Rank, Sketched, Sketches
from samestep.records.trace import Trace
from samestep.run.spec import Plan

NAMES = ("first.weight", "last.weight")
LOSSES = [3.0, 2.5, 2.0, 1.5, 1.2, 1.0]
FIRST_STEPS, UPDATE_SIZE = len(LOSSES), 0.01
SERIES = {"setting lr": "optimizer", "integers pattern": "data", "loss": "forward", "update": "optimizer"}
Scale = float | Sequence[float]
"""One number, or one for each step."""


def rows(count, seed):
    """Of length 1, so that a distance between two of them is also a relative error."""
    values = np.random.default_rng(seed).normal(size=(count, SKETCH_SIZE))
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def each_step(scale):
    return np.resize(np.array(scale, float), FIRST_STEPS)


@dataclasses.dataclass(frozen=True)
class Script:
    """Gives the trace of any spec. Its weights and gradients have norm 1, and its updates UPDATE_SIZE."""

    names: tuple[str, ...] = NAMES
    only: str | None = None
    """The weight that the next three apply to, if not to both."""
    initial: float = 1.0
    gradients: Scale = 1.0
    updates: Scale = 1.0
    losses: Scale = 1.0
    buffer: float = 1.0
    rate: str = "0.1"
    rounding: Scale = 1e-7
    """How far its gradients are from float64's, and what jitter does to them."""
    update_rounding: Scale = 1e-7
    loss_rounding: float = 1e-8
    bits: int = 23
    layer_bits: int = 23
    noise: float = 1e-15
    """What jitter does in float64."""
    in_float64: Mapping | None = dataclasses.field(default_factory=dict)
    """The fields that are otherwise in float64. None if it cannot run there."""
    again: Mapping = dataclasses.field(default_factory=dict)
    """The same for a repeat."""
    rung: int = 0
    """The first that it has the memory for: float64, the same but lean, float32, or none."""
    steps: int = FIRST_STEPS
    end: str = "finished"
    later: Mapping[str, Scale] = dataclasses.field(default_factory=dict)
    """Factors for the series of its course."""
    validation: float | None = None
    """The size of its outputs in a validation at the end."""

    def record(self):
        losses = LOSSES * each_step(self.losses) * (1 + self.loss_rounding)
        bits = repr([self.initial, self.gradients, self.updates, self.rounding, self.update_rounding])
        return record(losses.tolist(), weights=bits, buffers=[str(self.buffer)])

    def trace(self, spec):
        if spec.wide and self.in_float64 is None:
            return Trace(spec=spec, failure="no kernel")
        if spec.wide and (spec.lean + (spec.width < 64)) < self.rung:
            return Trace(spec=spec, failure="out of memory", lacked_memory=True)
        own = dataclasses.replace(
            self, **(self.in_float64 if spec.wide else self.again if spec.again else {})
        )
        return Trace(
            spec=spec,
            sketches=own.sketches(spec),
            double=own.double(spec) if spec.wide else None,
            course=own.course(spec.plan) if spec.plan else None,
        )

    def _scale(self, kind, name):
        return each_step(getattr(self, kind) if self.only in (None, name) else 1.0)[:, None]

    def sketches(self, spec):
        count, units = FIRST_STEPS if spec.driven else 1, (not spec.wide) + bool(spec.jitter)

        def rounded(kind, rounding, name, seed):
            error = units * each_step(rounding)[:, None]
            return (rows(FIRST_STEPS, seed) * self._scale(kind, name) * (1 + error))[:count]

        weights = {
            name: Sketched(
                shape=[4, 4],
                initial=rounded("initial", 0, name, (i, 0))[:1],
                gradients=rounded("gradients", self.rounding, name, (i, 1)),
                updates=rounded("updates", self.update_rounding, name, (i, 2)) * UPDATE_SIZE,
            )
            for i, name in enumerate(self.names)
        }
        return Sketches(
            bits=23 if spec.wide else self.bits,
            weight_bits=23,
            layer_bits=23 if spec.wide else self.layer_bits,
            losses=LOSSES * each_step(self.losses) * (1 + units * self.loss_rounding),
            ranks=[Rank(weights=weights, state={"mean": rows(count, 7) * self.buffer})],
        )

    def double(self, spec):
        def totals(seed, scale):
            sums = np.random.default_rng(seed).uniform(0.3, 0.7, size=(FIRST_STEPS, 2))
            return np.hstack([sums, np.ones((FIRST_STEPS, 1))]) * scale ** [1, 1, 2]

        def weight(i, name):
            scale = self._scale("gradients", name) * (1 + self.noise * bool(spec.jitter))
            return Weight(
                name=name,
                size=16,
                initial=totals((i, 0), self._scale("initial", name))[:1],
                gradients=(gradients := totals((i, 1), scale)),
                raw=gradients[:, 2],
                updates=totals((i, 2), UPDATE_SIZE * scale * self._scale("updates", name)),
                stages=[0] * FIRST_STEPS,
                groups=[0] * FIRST_STEPS,
            )

        stage = {"dropout": {}, "masks": [], "limits": [], "norms": [], "backwards": 1}
        stage |= {"groups": [{"lr": self.rate}], "seen": dict.fromkeys(["first", "last"], (1.0, 2.0))}
        return Double(
            ranks=1,
            halves=0,
            width=spec.width,
            steps=[[Stage(loss=loss, **stage)] for loss in LOSSES * each_step(self.losses)],
            weights=[*itertools.starmap(weight, enumerate(self.names))],
            untrained={},
            settings={},
            kinks=0,
        )

    def course(self, plan=Plan()):  # noqa: B008
        steps, end = (self.steps, self.end) if self.steps < plan.last else (plan.last, "stopped")
        values = np.random.default_rng(0).uniform(1, 2, (self.steps, len(SERIES)))
        series = {name: values[:, i] * self.later.get(name, 1) for i, name in enumerate(SERIES)}
        series |= {name: np.ones(steps) for name in ("computed", "updates", "damped")}
        series["outputs squares"] = series["outputs count"] = np.ones(steps)
        validates = self.validation is not None and end == "finished"
        return Course(
            plan=dataclasses.replace(plan, budget=0, seconds=0),
            end=end,
            steps=steps,
            series={name: each[:steps] for name, each in series.items()},
            pauses=[Pause(after=steps, validation=validation(self.validation))] if validates else [],
        )


def validation(size):
    inputs, none = (8, 1.0, 2.0), (0, 0.0, 0.0)
    sums = {"integers": none, "floats": inputs, "computed_inputs": inputs, "scalars": none}
    modes = {"weights": [1.0], "evaluating": ["the model"], "dropout": []}
    return Validation(calls=1, computed_calls=1, outputs=(8, size, size**2), **sums, **modes)


def until_known(find, scripts, traces):
    """Makes up the runs that `find` asks for. Both mappings are by the side's name."""
    while True:
        try:
            return find()
        except MissingError as missing:
            for name, spec in missing.wanted:
                traces[name].append(scripts[name].trace(spec))


def baseline_of(script, follow_seconds=np.inf):
    made = {"it": []}
    side = Traces((Source("it", made["it"]),), follow_seconds)
    return until_known(lambda: for_baseline(side, script.record(), False), {"it": script}, made)


def compared(old, new, follow_seconds=np.inf, from_baseline=False):
    """The finding, and each side's traces."""
    made = {"old": baseline_of(old, follow_seconds).traces if from_baseline else [], "new": []}
    sides = (Source("old", made["old"], from_baseline), Source("new", made["new"]))

    def find():
        return compare_runs(old.record(), new.record(), "the reference", Traces(sides, follow_seconds))

    return until_known(find, {"old": old, "new": new}, made), made["old"], made["new"]


def judged(new, old=Script(), **how):
    return compared(old, new, **how)[0]
