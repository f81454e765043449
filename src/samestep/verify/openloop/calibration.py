"""Checks a run against itself, and measures how far rounding moves it."""

import numpy as np

from samestep.records.trace import Array, Noise, Obstacle, Trace, TraceResult
from samestep.verify.openloop import gauges
from samestep.verify.openloop import measures as m

SEED_IT = "Seed it, or have samestep do so: --seed 0, or `seed: 0` in a config."
MAKE_IT_DETERMINISTIC = "Try deterministic algorithms: --deterministic, or `deterministic: true` in a config."
_BOTH = "Look for an unseeded generator (--seed 0), the clock, or nondeterministic kernels (--deterministic)."


def calibrate(plain: Trace, repeat: Trace, jitter: Trace) -> TraceResult:
    """The plain trace with its noise, or why the run does not repeat itself."""
    if obstacle := _unseeded(plain, repeat) or _unseeded(plain, jitter):
        return obstacle
    names, steps = list(plain.parameters), len(plain.steps)
    # The repeated run scales its loss, which clipping may or may not undo.
    scales = [m.scale_between(*(m.gradients_at(t, names, i) for t in (plain, repeat))) for i in range(steps)]
    own, moved = plain.parameters, jitter.parameters
    noise = Noise(
        repeatable=_same_bits(plain, repeat),
        losses=np.abs(plain.losses() - jitter.losses()),
        clipping=np.abs(m.clipping(plain) - m.clipping(jitter)),
        outputs={n: np.abs(m.outputs(plain, n) - m.outputs(jitter, n)) for n in m.layers(plain)},
        gradients={n: m.distance(own[n].gradients, moved[n].gradients) for n in names},
        backward={
            n: m.distance(own[n].gradients * np.array(scales)[:, None], repeat.parameters[n].gradients)
            for n in names
        },
        updates={n: m.distance(own[n].updates, moved[n].updates) for n in names},
        buffers={
            name: m.distance(m.buffer_values(buffer, steps), m.buffer_values(jitter.buffers[name], steps))
            for name, buffer in plain.buffers.items()
            if name in jitter.buffers
        },
    )
    return _nondeterministic(plain, repeat, noise) or plain.model_copy(update={"noise": noise})


def _unseeded(plain: Trace, again: Trace) -> Obstacle | None:
    def obstacle(what: str) -> Obstacle:
        return Obstacle(reason="unseeded", summary=f"does not repeat itself: {what}", details=[SEED_IT])

    if plain.parameters.keys() != again.parameters.keys():
        return obstacle("a second run had other parameters")
    for gauge in gauges.initial(plain, again, list(plain.parameters)):
        if gauge.first_excess() is not None:
            return obstacle(f"a second run started from other values of {gauge.name}")
    for number, (old, new) in enumerate(zip(plain.steps, again.steps, strict=True), 1):
        # Coarsely, since the output of a frozen model can be another's input, and the jitter moves it.
        if m.differing_input(old, new, min(plain.bits, 10)):
            return obstacle(f"a second run got other data at step {number}")
        if old.draws != new.draws:
            return obstacle(f"a second run drew other random numbers in forward at step {number}")
    return None


def _same_bits(plain: Trace, repeat: Trace) -> bool:
    def observed(trace: Trace) -> Array:
        parts = [part for p in trace.parameters.values() for part in (p.gradients[0], p.updates.ravel())]
        return np.concatenate([trace.losses(), *parts])

    return np.array_equal(observed(plain), observed(repeat), equal_nan=True)


def _nondeterministic(plain: Trace, repeat: Trace, noise: Noise) -> Obstacle | None:
    """Compares a run with its repeat by fixed limits, since the measured noise includes their difference."""
    unit, sizes = 2.0**-plain.bits, np.abs(plain.losses())
    losses = m.ratio(np.abs(plain.losses() - repeat.losses()), sizes + m.median(sizes))
    shares = [m.ratio(noise.backward[n], m.norm(p.gradients)) for n, p in plain.parameters.items()]
    gradients = np.array(shares)
    found = [("loss", i, error) for i, error in enumerate(losses) if error > max(2.0**-18, unit)]
    for i, same in enumerate(plain.losses() == repeat.losses()):
        # Where forward differs, a flipped ReLU moves the gradients by any amount.
        same &= plain.steps[i].outputs == repeat.steps[i].outputs
        if same and (error := m.median(gradients[:, i][gradients[:, i] > 0])) > max(2e-4, 16 * unit):
            found.append(("gradients", i, error))
    for gauge in gauges.updates(plain, repeat, list(plain.parameters)):
        if (step := gauge.first_excess()) is not None:
            found.append((f"update of {gauge.name}", step, gauge.relative(gauge.error)[step]))
    if not found:
        return None
    what, step, error = min(found, key=lambda each: each[1])
    summary = f"does not repeat itself: a second run's {what} differed by {error:.1e} at step {step + 1}"
    return Obstacle(reason="nondeterministic", summary=summary, details=[_BOTH])
