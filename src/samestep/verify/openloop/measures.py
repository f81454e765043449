"""Distances between the parts of two traces, step by step."""

from collections.abc import Iterator

import numpy as np

from samestep.records.trace import Array, Buffer, Trace, TraceStep


def norm(sketches: Array) -> Array:
    return np.asarray(np.linalg.norm(sketches, axis=-1))


def distance(expected: Array, actual: Array) -> Array:
    """Of rows. NaN where either is unknown or both are infinite, and infinite where only one is."""
    with np.errstate(invalid="ignore"):
        return norm(actual - expected)


def ratio(top: Array, bottom: Array) -> Array:
    """With 0/0 as 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(top == 0, 0.0, top / bottom)


def finite(values: Array) -> Array:
    return values[np.isfinite(values)]


def median(values: Array) -> float:
    return float(np.median(finite(values))) if finite(values).size else 0.0


def scale_between(expected: Array, actual: Array) -> float:
    """The factor that takes one nearest to the other."""
    known = np.isfinite(expected) & np.isfinite(actual)
    old, new = expected[known], actual[known]
    return float(old @ new / (old @ old)) if old.any() else 1.0


def gradients_at(trace: Trace, names: list[str], step: int) -> Array:
    return np.array([trace.parameters[name].gradients[step] for name in names])


def clipping(trace: Trace) -> Array:
    return np.array([np.prod(step.clipping) if step.clipping else np.nan for step in trace.steps])


def clipping_ratio(expected: Trace, actual: Trace) -> Array:
    """NaN unless both clip in as many calls. Other calls clip other groups, whose factors do not compare."""
    alike = [len(a.clipping) == len(b.clipping) for a, b in zip(expected.steps, actual.steps, strict=True)]
    return np.where(alike, clipping(actual) / clipping(expected), np.nan)


def outputs(trace: Trace, layer: str) -> Array:
    return np.sqrt([step.outputs.get(layer, np.nan) for step in trace.steps])


def layers(trace: Trace) -> list[str]:
    return list(dict.fromkeys(layer for step in trace.steps for layer in step.outputs))


def buffer_values(buffer: Buffer, steps: int) -> Array:
    return np.broadcast_to(buffer.values, (steps, buffer.values.shape[1]))


def same_forward(expected: Trace, actual: Trace) -> Iterator[bool]:
    """Whether each step's forward gave the same bits, as far as the loss and the layers' outputs show."""
    for old, new in zip(expected.steps, actual.steps, strict=True):
        yield (
            old.loss == new.loss and bool(old.outputs) and [*old.outputs.values()] == [*new.outputs.values()]
        )


def differing_input(expected: TraceStep, actual: TraceStep, bits: int) -> str | None:
    """Inputs may have been cast to the run's precision, or generated with other rounding."""
    for name in (name for name in expected.inputs if name in actual.inputs):
        old, new = expected.inputs[name], actual.inputs[name]
        size = np.sqrt(max(old[-1], new[-1])) + norm(old[:-1]) * 2.0**-4
        if distance(old[:-1], new[:-1]) > size * max(4 * 2.0**-bits, 1e-4):
            return f"input {name}"
    return None
