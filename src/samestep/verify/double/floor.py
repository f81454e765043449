"""Judges the step in which two wide runs part, if they hold rounding: that of kernels, or of float32."""

import math
from dataclasses import replace

import numpy as np

from samestep.records.double import Double, Kernel, KernelCall
from samestep.verify.double.blame import Blame, Cause
from samestep.verify.double.differences import Differences, relative
from samestep.verify.thresholds import (
    CLEAR,
    CONTROL,
    CONTROL_GRADIENT_UNITS,
    EXACT,
    FLOOR_ROOM,
    FLOOR_SHARE,
    HARMLESS,
    LARGEST_FLIP,
    LIKELY_FLIP,
)


def first_apart(differences: Differences) -> int:
    """The first step, from 0, in which the sides differ. Until then their weights are the same."""
    return int(np.argmax(np.fmax(differences.largest(), differences.losses) > EXACT))


def above_floor(differences: Differences, noise: Differences) -> Cause | None:
    """`noise` sets a side's run beside one in which its rounding fell otherwise."""
    d, step = replace(differences, least_share=FLOOR_SHARE), first_apart(differences)
    at = min(step, first_apart(noise))  # Later, training has amplified it.
    floor = _floor(noise, at)
    limit = max(HARMLESS, FLOOR_ROOM * floor, LARGEST_FLIP * may_flip([d.expected, d.actual], floor))
    # A gradient that moves no weight otherwise was only scaled.
    if not (d.gradients[:, step].max() > limit and d.updates[:, step].max() > CLEAR):
        return None
    layers = max(noise.places(at, 0).values(), default=0)
    loss, rounding = max(layers / FLOOR_ROOM, float(noise.losses[at])), max(EXACT, FLOOR_ROOM * layers)
    is_in_a_layer = max(d.places(step, 0).values(), default=0) > max(CLEAR, rounding)
    return Blame(d, step, limit, rounding, 0 if is_in_a_layer else FLOOR_ROOM * loss).cause()


def parts_at_once(differences: Differences) -> int | None:
    """The step, from 1, in which gradients that have agreed so far part by more than float32's rounding."""
    step = first_apart(differences)
    return step + 1 if step and _floor(differences, step) > HARMLESS else None


def may_flip(runs: list[Double], rounding: float) -> bool:
    """Whether rounding of that size may well tip a ReLU or the like."""
    return max(each.kinks or 0 for each in runs) * rounding > LIKELY_FLIP


def _floor(noise: Differences, step: int = 0) -> float:
    return float(replace(noise, least_share=FLOOR_SHARE).gradients[:, step].max())


def is_unsound(noise: Differences) -> bool:
    """Whether the floor is higher than the side's coarsest dtype explains."""
    return _floor(noise) > max(CONTROL, CONTROL_GRADIENT_UNITS * 2.0**-noise.actual.coarsest_bits)


def begins_outside_kernels(differences: Differences, cause: Cause) -> bool:
    """Whether a difference in step 1 shows before any kernel has rounded otherwise on one side.

    Equal values round alike, so a kernel that both sides have hides nothing.
    """
    d = differences
    if cause.phase in ("init", "data"):
        return True
    if cause.step or d.actual.width < 64:
        return False
    places = d.places(0, 0)
    first = next((name for name, error in places.items() if error > EXACT), None)
    if cause.phase != "forward":
        old, new = ([each for each in run.calls if not each.is_replaced] for run in (d.expected, d.actual))
        parted = next(((a, b) for a, b in zip(old, new, strict=False) if not is_same_call(a, b)), None)
        if first or len(old) != len(new):
            return False
        return not parted or (
            parted[0].name == parted[1].name and CLEAR < _apart(*parted, "inputs") < math.inf
        )
    if first and places[first] <= CLEAR:
        return False
    old, new = (
        [x for x in _between(run, None, first) if not x.is_replaced] for run in (d.expected, d.actual)
    )
    return len(old) == len(new) and all(map(is_same_call, old, new))


def doubtful_guess(differences: Differences) -> Kernel | None:
    """A replaced kernel that one side has, right after which the sides part by no more than its rounding.

    Its check could not tell such a difference, so it may be the guess of its mathematics that is wrong.
    """
    d, names = differences, [*(places := differences.places(0, 0))]
    at = next((i for i, error in enumerate(places.values()) if error > EXACT), len(names))
    start, end = names[at - 1] if at else None, names[at] if names[at:] else None
    largest = max(places[end] if end else d.losses[0], _floor(d) / FLOOR_ROOM)
    for run, other in ((d.actual, d.expected), (d.expected, d.actual)):
        called = {each.name for each in _between(run, start, end) if each.is_replaced}
        theirs = {(each.name, each.resembles) for each in other.kernels}
        for kernel in (each for each in run.kernels if each.name in called):
            is_small = (end or d.losses[0] > EXACT) and largest <= max(CLEAR, 2.0**-kernel.bits)
            if is_small and (kernel.name, kernel.resembles) not in theirs:
                return kernel
    return None


def _between(run: Double, first: str | None, second: str | None) -> list[KernelCall]:
    """The calls in forward between two layers' ends. None stands for the start, or for the loss."""
    order: dict[str | None, int] = {name: i for i, name in enumerate(run.steps[0][0].seen)}
    start, end = order.get(first, -1), order.get(second, math.inf)
    return [each for each in run.calls if each.is_forward and start <= order.get(each.after, -1) < end]


def is_same_call(old: KernelCall, new: KernelCall) -> bool:
    return old.name == new.name and max(_apart(old, new, "inputs"), _apart(old, new, "outputs")) <= EXACT


def changed_kernel(old: Double, new: Double) -> KernelCall | None:
    """The first call that differs, if it gives other results for the same inputs."""
    for before, now in zip(old.calls, new.calls, strict=False):
        if not is_same_call(before, now):
            return now if before.name == now.name and _apart(before, now, "inputs") <= EXACT else None
    return None


def _apart(old: KernelCall, new: KernelCall, kind: str) -> float:
    first, second = getattr(old, kind), getattr(new, kind)
    return float(np.max(relative(first, second), initial=0)) if first.shape == second.shape else math.inf
