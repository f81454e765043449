"""Made-up open-loop traces of a model with two layers, for tests that run no training."""

import numpy as np

from samestep.records.trace import SKETCH_SIZE, Noise, Parameter, Trace, TraceStep

NAMES = ("first.weight", "last.weight")
LAYERS = ("first", "last")
LOSSES = [3.0, 2.5, 2.0, 1.5, 1.2, 1.0]
UPDATE_SIZE = 0.01
ROUNDING = 1e-6


def sketches(rows, seed):
    """Rows of length 1, so that a distance between two of them is also a relative error."""
    values = np.random.default_rng(seed).normal(size=(rows, SKETCH_SIZE))
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def trace(
    steps=6,
    *,
    names=NAMES,
    only=None,
    initial_scale=1.0,
    gradient_scale=1.0,
    update_scale=1.0,
    loss_scale=1.0,
    rounding=ROUNDING,
    **fields,
) -> Trace:
    """A calibrated fp32 trace. Weights and gradients have norm 1, and updates have norm UPDATE_SIZE.

    The gradient, update and loss scales are one number, or a list with one for each step. The scales apply
    to every parameter, or to the one that `only` names. `rounding` is the relative noise that calibration
    measured. `fields` replace those of the Trace.
    """

    def scaled(values, scale, name):
        return values * np.reshape(scale, (-1, 1)) if only in (None, name) else values

    losses = np.resize(LOSSES, steps) * loss_scale
    parameters = {
        name: Parameter(
            shape=[4, 4],
            bits=23,
            initial_bits=23,
            initial=scaled(sketches(1, (i, 0)), initial_scale, name),
            gradients=scaled(sketches(steps, (i, 1)), gradient_scale, name),
            updates=scaled(sketches(steps, (i, 2)) * UPDATE_SIZE, update_scale, name),
        )
        for i, name in enumerate(names)
    }
    each_step = np.full(steps, rounding)
    noise = Noise(
        repeatable=True,
        losses=np.abs(losses) * rounding,
        clipping=np.full(steps, np.nan),
        outputs=dict.fromkeys(LAYERS, each_step),
        gradients=dict.fromkeys(names, each_step),
        backward=dict.fromkeys(names, each_step),
        updates=dict.fromkeys(names, each_step * UPDATE_SIZE),
        buffers={},
    )
    made = {
        "version": 1,
        "bits": 23,
        "loss_bits": 23,
        "steps": [step(loss) for loss in losses],
        "parameters": parameters,
        "buffers": {},
        "noise": noise,
    }
    return Trace(**made | fields)


def step(loss, **fields) -> TraceStep:
    inputs = {"0": [*sketches(1, 0)[0], 1.0]}
    made = {"inputs": inputs, "outputs": dict.fromkeys(LAYERS, 1.0), "draws": [], "clipping": []}
    return TraceStep(loss=loss, **made | fields)


def with_steps(made: Trace, **fields) -> Trace:
    """The trace with these fields of TraceStep replaced in every step."""
    return made.model_copy(update={"steps": [step(each.loss, **fields) for each in made.steps]})
