"""A gauge holds one tensor's error at each step, beside what rounding explains. The thresholds are here."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from samestep.records.trace import Array, Noise, Parameter, Trace
from samestep.verify.models import Phase
from samestep.verify.openloop import measures as m

FP32_UNIT = 2.0**-23
# "Room" is how many times the noise an error may be. Large noise grows slower than its cause, so gets less.
MOST_ROOM, LEAST_ROOM, ROOM_SCALE = 30.0, 3.0, 0.1
# An update's noise is known in advance, and needs less room still.
UPDATE_ROOM, UPDATE_PEAK_ROOM = 4.0, 12.0
# Adam's bias correction, worked out in fp32, is this far off.
UPDATE_NOISE = 2.0**-16
# Initialisers that go through a logarithm or a factorisation round differently between machines.
INITIAL_NOISE = 2.0**-18
# A flipped ReLU or max-pool moves one step's gradient by less than this share.
LARGEST_FLIP = 0.25
SHORTEST_TAIL = 4


@dataclass(frozen=True)
class Gauge:
    """Each array has a distance for each step. An error of NaN means that the step was not observed."""

    phase: Phase
    name: str
    size: Array
    error: Array
    noise: Array
    limit: Array
    """The limit for an error that is there in nearly every step."""
    peak_limit: Array
    """The limit for an error in a single step."""
    tail_limit: Array | float = math.inf
    """The limit for an error that starts late and lasts to the end."""
    rank: int = 0

    def relative(self, distances: Array) -> Array:
        """The distances over the tensor's size, or over the error where the expected tensor is zero."""
        return m.ratio(distances, np.where(self.size > 0, self.size, self.error))

    def first_excess(self) -> int | None:
        """The step, from 0, at which the error first goes beyond rounding."""
        observed = np.flatnonzero((self.size + self.error) > 0)
        over = np.flatnonzero(self.error > self.limit)
        steps = [*np.flatnonzero((self.error > self.peak_limit) | np.isinf(self.error))[:1]]
        # One step may be clean, as the first is when gradients are not zeroed.
        spared = 1 if len(observed) > 5 else 0
        if len(over) >= max(3, len(observed) - spared):
            steps.append(over[0])
        clean = np.flatnonzero((self.error <= self.tail_limit)[observed])
        tail = observed[clean[-1] + 1 if len(clean) else 0 :]
        steps += [*tail[:1]] if len(tail) >= SHORTEST_TAIL else []
        return int(min(steps)) if steps else None


def room(noise: Array, size: Array) -> Array:
    """The factor from the noise to the limit."""
    share = m.ratio(noise, size)
    room = np.clip(np.sqrt(m.ratio(np.full_like(share, ROOM_SCALE), share)), LEAST_ROOM, MOST_ROOM)
    # What is mostly noise, such as the gradient of a bias before a norm, has no natural size.
    return np.where(share > 0.5, MOST_ROOM, room)


def initial(expected: Trace, actual: Trace, names: list[str]) -> Iterator[Gauge]:
    for name, rank, old, new in _pairs(expected, actual, names):
        size = m.norm(old.initial)
        noise = size * max(INITIAL_NOISE, 2.0 ** -(min(old.initial_bits, new.initial_bits) + 1))
        noise += _subnormal_noise(old, min(old.initial_bits, new.initial_bits))
        limit = UPDATE_ROOM * noise
        yield Gauge("init", name, size, m.distance(old.initial, new.initial), noise, limit, limit, rank=rank)


def loss(expected: Trace, actual: Trace, scale: float = 1) -> Gauge:
    """`scale` is a factor that the actual loss is known to carry."""
    losses = actual.losses() / scale
    error = np.where(np.isfinite(losses), np.abs(losses - expected.losses()), np.inf)
    # A loss whose terms cancel, as with normalised advantages, holds the rounding of those terms.
    terms = [
        m.norm(p.gradients) * m.norm(p.initial) / math.sqrt(math.prod(p.shape) or 1)
        for p in expected.parameters.values()
    ]
    size = np.fmax(np.abs(expected.losses()), m.norm(np.nan_to_num(terms, posinf=0).T))
    noises = [_scalar_noise(expected.noise.losses, size)] if expected.noise else []
    noises += [_scalar_noise(actual.noise.losses / scale, np.abs(losses))] if actual.noise else []
    unit = 2.0 ** -min(expected.loss_bits, actual.loss_bits)
    return _at_any_step("forward", "loss", size, error, noises, unit)


def clipping(expected: Trace, actual: Trace) -> Gauge:
    old = m.clipping(expected)
    error = np.abs(m.clipping_ratio(expected, actual) - 1) * old
    noise = _largest([_scalar_noise(n.clipping, m.clipping(t)) for t, n in _calibrated(expected, actual)])
    noise = np.fmax(noise, old * _norm_noise(expected, actual))
    return _with_flips("gradient clipping", old, error, noise, noise)


def outputs(expected: Trace, actual: Trace) -> Iterator[Gauge]:
    old_layers, new_layers = m.layers(expected), m.layers(actual)
    by_position = len(old_layers) == len(new_layers) and set(old_layers) != set(new_layers)
    for i, layer in enumerate(old_layers):
        sides = [(expected, layer), (actual, new_layers[i] if by_position else layer)]
        old, new = (m.outputs(*side) for side in sides)
        noises = [
            _scalar_noise(trace.noise.outputs[name], m.outputs(trace, name))
            for trace, name in sides
            if trace.noise and name in trace.noise.outputs
        ]
        yield _at_any_step("forward", layer or "the model", old, np.abs(new - old), noises, FP32_UNIT / 2)


def gradients(expected: Trace, actual: Trace, names: list[str]) -> Iterator[Gauge]:
    same_forward = m.same_forward(expected, actual)
    # Clipping spreads one tensor's error, and the rounding of the norm, over all. It has a gauge of its own.
    undo = _unclipping(expected, actual, names)[:, None]
    sizes = np.nan_to_num([m.norm(expected.parameters[name].gradients) for name in names], posinf=0)
    # A gradient that should be zero holds the rounding of larger numbers.
    least_noise = FP32_UNIT * np.median(sizes, axis=0) / 4
    unit = 2.0 ** -min(expected.bits, actual.bits)
    for name, rank, old, new in _pairs(expected, actual, names):
        # With and without that factor, since not every tensor need be clipped.
        errors = [m.distance(old.gradients, new.gradients * factor) for factor in (1, undo)]
        size, error = m.norm(old.gradients), np.minimum(errors[0], errors[1])
        floor = np.fmax(size * max(FP32_UNIT, unit / 4), least_noise)
        typical, peak, of_backward = _gradient_noise(_calibrated(expected, actual), name, floor)
        gauge = _with_flips(name, size, error, typical, peak, rank)
        # After the same forward no ReLU can flip, and backward's own rounding is far smaller.
        tight = np.fmin(of_backward, gauge.noise)
        limit = np.fmin(tight * room(tight, size), gauge.limit)
        yield replace(
            gauge,
            noise=np.where(same_forward, tight, gauge.noise),
            limit=np.where(same_forward, limit, gauge.limit),
            peak_limit=np.where(same_forward, 2 * limit, gauge.peak_limit),
        )


def _gradient_noise(sides: list[tuple[Trace, Noise]], name: str, floor: Array) -> tuple[Array, Array, Array]:
    """The noisier side's typical noise, its peak noise, and its peak noise from backward alone."""
    typical, peak, backward = [floor], [floor], [floor]
    for trace, noise in sides:
        size = m.norm(trace.parameters[name].gradients)
        typical.append(size * m.median(m.ratio(noise.gradients[name], size)))
        for parts, measured in ((peak, noise.gradients[name]), (backward, noise.backward[name])):
            parts += [measured, size * m.finite(m.ratio(measured, size)).max(initial=0)]
    return _largest(typical), _largest(peak), _largest(backward)


def updates(expected: Trace, actual: Trace, names: list[str]) -> Iterator[Gauge]:
    for name, rank, old, new in _pairs(expected, actual, names):
        size, bits = m.norm(old.updates), min(old.bits, new.bits)
        after = old.initial + np.cumsum(np.nan_to_num(old.updates, posinf=0), axis=0)
        weights = np.fmax(m.norm(after), m.norm(after - old.updates))
        # An update is the difference of two rounded weights.
        of_weights = weights * 2.0 ** -(bits + 1) + _subnormal_noise(old, bits)
        measured = [each.updates[name] for _, each in _calibrated(expected, actual)]
        noise = _largest([of_weights, size * max(UPDATE_NOISE, 2.0**-bits), *measured])
        error = m.distance(old.updates, new.updates)
        limit = UPDATE_ROOM * noise
        yield Gauge("optimizer", name, size, error, noise, limit, UPDATE_PEAK_ROOM * noise, limit, rank)


def buffers(expected: Trace, actual: Trace, pairs: list[tuple[str, str]]) -> Iterator[Gauge]:
    steps = len(expected.steps)
    for names in pairs:
        sides = list(zip((expected, actual), names, strict=True))
        old, new = (m.buffer_values(trace.buffers[name], steps) for trace, name in sides)
        noises = [
            _scalar_noise(trace.noise.buffers[name], m.norm(m.buffer_values(trace.buffers[name], steps)))
            for trace, name in sides
            if trace.noise and name in trace.noise.buffers
        ]
        unit = 2.0 ** -min(trace.buffers[name].bits for trace, name in sides)
        phase: Phase = "optimizer" if expected.buffers[names[0]].in_copy else "forward"
        yield _at_any_step(phase, names[0], m.norm(old), m.distance(old, new), noises, 2 * unit)


def _at_any_step(
    phase: Phase, name: str, size: Array, error: Array, noises: list[Array], unit: float
) -> Gauge:
    noise = _largest([size * unit, *noises])
    limit = noise * room(noise, size)
    # Where the room is small, chance alone can fill it in one step of many.
    return Gauge(phase, name, size, error, noise, limit, np.fmax(limit, 2 * LEAST_ROOM * noise))


def _with_flips(name: str, size: Array, error: Array, typical: Array, peak: Array, rank: int = 0) -> Gauge:
    """A gradient's gauge. It allows a large error in a single step, as when rounding flips a ReLU."""
    limit, tail_limit = typical * room(typical, size), peak * room(peak, size)
    peak_limit = np.fmax(2 * tail_limit, LARGEST_FLIP * size)
    return Gauge("backward", name, size, error, typical, limit, peak_limit, tail_limit, rank)


def _norm_noise(expected: Trace, actual: Trace) -> float:
    """A gradient norm's relative error, which jitter misses. On CPU it is 0.3% at 40 million elements."""
    largest = max(math.prod(parameter.shape) for parameter in expected.parameters.values())
    return max(2.0**-16, 2.0 ** -min(expected.bits, actual.bits), min(3e-6 * (largest / 1e6) ** 1.5, 1e-2))


def _unclipping(expected: Trace, actual: Trace, names: list[str]) -> Array:
    """For each step, the factor that gives the actual gradients the expected clipping."""
    factors, noise = m.clipping_ratio(expected, actual), np.array(_norm_noise(expected, actual))
    # Where only one side is seen to clip, the other does it by hand, and may round the norm otherwise.
    clipped = np.fmax(m.clipping(expected), m.clipping(actual)) > 1
    for step in np.flatnonzero(np.isnan(factors) & clipped).tolist():
        factor = m.scale_between(m.gradients_at(actual, names, step), m.gradients_at(expected, names, step))
        factors[step] = factor if abs(factor - 1) < noise * room(noise, np.array(1.0)) else 1
    return np.nan_to_num(factors, nan=1)


def _scalar_noise(measured: Array, size: Array) -> Array:
    """A single number's noise, pooled over the steps, because one step's can be near zero by chance."""
    shares = m.finite(m.ratio(measured, size))
    share = min(math.sqrt(np.mean(shares**2)), 3 * m.median(shares) or 1) if shares.size else 0
    return _largest([measured, size * share, np.full_like(size, m.median(measured))])


def _subnormal_noise(parameter: Parameter, bits: int) -> float:
    """The noise of fp16 weights near zero, which are rounded to a fixed spacing."""
    return 2.0**-25 * math.sqrt(math.prod(parameter.shape)) if bits == 10 else 0.0


def _largest(arrays: list[Array]) -> Array:
    """The largest finite value at each step. Noise that overflowed must not raise a limit."""
    return np.asarray(np.nan_to_num(np.array(arrays), posinf=0).max(axis=0))


def _calibrated(*traces: Trace) -> list[tuple[Trace, Noise]]:
    return [(trace, trace.noise) for trace in traces if trace.noise]


def _pairs(
    expected: Trace, actual: Trace, names: list[str]
) -> Iterator[tuple[str, int, Parameter, Parameter]]:
    for name in names:
        ranks = {rank for t in (expected, actual) for rank, own in t.other_ranks.items() if name in own}
        for rank in (0, *sorted(ranks)):
            yield name, rank, expected.parameter(name, rank), actual.parameter(name, rank)
