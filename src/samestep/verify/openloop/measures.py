"""Distances between the parts of two traces, step by step."""

import numpy as np

from samestep.records.trace import Array, Buffer, Trace, TraceStep


def norm(sketches: Array) -> Array:
    return np.asarray(np.linalg.norm(sketches, axis=-1))


def distance(expected: Array, actual: Array) -> Array:
    """Row by row. NaN where either is unknown or both are infinite, and infinite where only one is."""
    with np.errstate(invalid="ignore"):
        return norm(actual - expected)


def ratio(top: Array, bottom: Array) -> Array:
    """top / bottom, with 0/0 as 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(top == 0, 0.0, top / bottom)


def finite(values: Array) -> Array:
    return values[np.isfinite(values)]


def median(values: Array) -> float:
    return float(np.median(finite(values))) if finite(values).size else 0.0


def scale_between(expected: Array, actual: Array) -> float:
    """The factor that takes `expected` nearest to `actual`, by least squares."""
    known = np.isfinite(expected) & np.isfinite(actual)
    old, new = expected[known], actual[known]
    return float(old @ new / (old @ old)) if old.any() else 1.0


def gradients_at(trace: Trace, names: list[str], step: int) -> Array:
    return np.array([trace.parameters[name].gradients[step] for name in names])


def clipping(trace: Trace) -> Array:
    return np.array([np.prod(step.clipping) if step.clipping else np.nan for step in trace.steps])


def clipping_ratio(expected: Trace, actual: Trace) -> Array:
    """NaN at steps where the sides make different numbers of clipping calls, which clip different groups."""
    alike = [len(a.clipping) == len(b.clipping) for a, b in zip(expected.steps, actual.steps, strict=True)]
    return np.where(alike, clipping(actual) / clipping(expected), np.nan)


def outputs(trace: Trace, layer: str) -> Array:
    return np.sqrt([step.outputs.get(layer, np.nan) for step in trace.steps])


def layers(trace: Trace) -> list[str]:
    return list(dict.fromkeys(layer for step in trace.steps for layer in step.outputs))


def buffer_values(buffer: Buffer, steps: int) -> Array:
    return np.broadcast_to(buffer.values, (steps, buffer.values.shape[1]))


def same_forward(expected: Trace, actual: Trace) -> list[bool]:
    """Whether each step's forward gave the same bits, as far as the loss and the layers' outputs show."""
    return [
        old.loss == new.loss and bool(old.outputs) and [*old.outputs.values()] == [*new.outputs.values()]
        for old, new in zip(expected.steps, actual.steps, strict=True)
    ]


def differing_input(expected: TraceStep, actual: TraceStep, bits: int) -> str | None:
    """Names the first input that differs by more than a cast to `bits` bits of mantissa explains."""
    for name in (name for name in expected.inputs if name in actual.inputs):
        old, new = expected.inputs[name], actual.inputs[name]
        size = np.sqrt(max(old[-1], new[-1])) + norm(old[:-1]) * 2.0**-4
        if distance(old[:-1], new[:-1]) > size * max(4 * 2.0**-bits, 1e-4):
            return f"input {name}"
    return None
