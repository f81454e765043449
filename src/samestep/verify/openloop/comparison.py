"""Finds where two traces first differ, and which phase and tensor to blame."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from samestep.records.trace import Array, Trace
from samestep.verify.models import Phase
from samestep.verify.openloop import gauges, matching
from samestep.verify.openloop import measures as m
from samestep.verify.openloop.gauges import Gauge

# A loss that is off by less than this factor is wrong, and not merely scaled.
LEAST_SCALE = 1.5
_DIVISORS = "Look at divisors and loss scaling."


@dataclass(frozen=True)
class Divergence:
    step: int
    """Counted from 0."""
    phase: Phase
    tensor: str
    evidence: Gauge
    what: str
    """What the evidence measures."""
    hints: list[str] = field(default_factory=list)


class Comparison:
    def __init__(self, expected: Trace, actual: Trace) -> None:
        self.expected, self.actual = expected, actual
        self.bits = min(expected.bits, actual.bits)
        self.names = names = matching.shared_parameters(expected, actual)
        pairs, self.lone_buffers = matching.changing_buffers(expected, actual)
        self.gradients = list(gauges.gradients(expected, actual, names))
        self.updates = list(gauges.updates(expected, actual, names))
        self.buffers = list(gauges.buffers(expected, actual, pairs))
        self.clipping = gauges.clipping(expected, actual)
        self.loss = gauges.loss(expected, actual, self.loss_scale)
        self.phases = {"forward": [self.loss], "backward": self.gradients, "optimizer": self.updates}

    @cached_property
    def loss_ratios(self) -> Array | None:
        """Each step's ratio of losses, if all are far from 1 while the gradients agree. Otherwise None."""
        ratios = m.ratio(self.actual.losses(), self.expected.losses())
        far = np.all(ratios >= LEAST_SCALE) or np.all((ratios > 0) & (ratios <= 1 / LEAST_SCALE))
        scales = np.array([self._gradient_scale(step) for step in range(len(ratios))])
        return ratios if far and np.isfinite(ratios).all() and abs(m.median(scales) - 1) < 0.1 else None

    @cached_property
    def loss_scale(self) -> float:
        return 1.0 if self.loss_ratios is None else m.median(self.loss_ratios)

    def gradients_at(self, step: int) -> list[Array]:
        """Each side's sketches of all shared gradients."""
        return [m.gradients_at(trace, self.names, step) for trace in (self.expected, self.actual)]

    def initial(self) -> Divergence | None:
        if not (found := _first(list(gauges.initial(self.expected, self.actual, self.names)))):
            return None
        gauge = found[1][0]
        hint = f"{self._count(found[1])} before step 1: another seed, order of construction or checkpoint."
        return Divergence(0, "init", gauge.name, gauge, "initial value", [hint])

    def in_optimizer(self) -> Divergence | None:
        if not (found := _first(self.updates)):
            return None
        step, over = found
        gauge = max(over, key=lambda gauge: m.ratio(gauge.error, gauge.noise)[step])
        old, new = (t.parameter(gauge.name, gauge.rank).updates[step] for t in (self.expected, self.actual))
        hint = f"{self._count(over)} in that update."
        if not new.any():
            hint += " This one was not updated at all: is it in the optimizer, and is the step taken?"
        elif (scale := _scale_if_any(old, new)) is not None:
            hint += f" This one moved {scale:.5g} times as far, as with another learning rate or schedule."
        else:
            hint += " The optimizer got the same signal on both sides, so look at its settings and groups."
        return Divergence(step, "optimizer", gauge.name, gauge, "update", [hint])

    def in_copy(self) -> Divergence | None:
        if not (found := _first([gauge for gauge in self.buffers if gauge.phase == "optimizer"])):
            return None
        step, [gauge, *_] = found
        hint = "It is in a model that no optimizer holds. Look at how that EMA or target is updated."
        return Divergence(step, "optimizer", gauge.name, gauge, "value", [hint])

    def before_optimizer(self, with_loss: bool = True) -> Divergence | None:
        own = [gauge for gauge in self.buffers if gauge.phase == "forward"]
        found = _first([*([self.loss] if with_loss else []), *self.gradients, self.clipping, *own])
        if not found:
            return None
        step, over = found
        if over[0] is self.loss:
            seen = Divergence(step, "forward", "loss", self.loss, "loss")
        elif over[0].phase == "backward":
            seen = self._in_backward(step)
        else:
            hint = "Loss and gradients agree there. Look at its momentum, and how often forward runs."
            seen = Divergence(step, "forward", over[0].name, over[0], "buffer", [hint])
        return self._blame_forward(seen) if with_loss else seen

    def masks_differ(self, step: int) -> bool:
        """Whether both sides drew random numbers up to that step, and drew different ones."""
        # Other draws can give the same masks, and in fp32 the losses tell.
        if self.bits == 23 and self.loss.first_excess() is None:
            return False
        steps = list(zip(self.expected.steps, self.actual.steps, strict=True))[: step + 1]
        return any(old.draws != new.draws and [] not in (old.draws, new.draws) for old, new in steps)

    def _blame_forward(self, seen: Divergence) -> Divergence:
        """Blames the data, a layer or the loss if they differ too. Gradients often show that first."""
        step, loss = seen.step, self.loss
        old, new = self.expected.steps[step], self.actual.steps[step]
        data = m.differing_input(old, new, self.bits)
        if data and loss.error[step] > loss.noise[step]:
            hint = "The model was given other data. Look at the loader's seeds, sampler and preprocessing."
            return replace(seen, phase="data", tensor=data, hints=[hint])
        layers = list(gauges.outputs(self.expected, self.actual)) if not data else []
        layer = next((gauge for gauge in layers if gauge.error[step] > gauge.limit[step]), None)
        if layer and (loss.error > loss.noise).any():
            hints = [f"{layer.name} is the first layer whose output is seen to differ."]
            if bool(old.draws) != bool(new.draws):
                hints.append("Only one side drew random numbers in forward. Is the other in eval mode?")
            return replace(seen, phase="forward", tensor=layer.name, hints=hints)
        loss_agrees = loss.first_excess() is None or loss.error[step] <= gauges.LEAST_ROOM * loss.noise[step]
        if seen.evidence is not loss and loss_agrees:
            return seen
        ratios = m.ratio(self.actual.losses(), self.expected.losses())
        hints = ["Every layer's output agrees, so look at how the loss is computed."] if layers else []
        if np.isfinite(ratios).all() and np.ptp(ratios) < 0.01 * abs(ratios[0] - 1):
            hints.append(f"Every loss is {ratios[0]:.5g} times as large: is a divisor missing or wrong?")
        return replace(seen, phase="forward", tensor="loss", hints=hints)

    def _in_backward(self, step: int) -> Divergence:
        scale, unclip = self._gradient_scale(step), self._unclip(step)
        if not (wrong := [gauge for gauge in self.gradients if gauge.error[step] > gauge.limit[step]]):
            hint = "The gradients agree until they are clipped. Look at the limit, and at what is clipped."
            if abs(scale - 1) > abs(unclip - 1) / 2:
                hint = f"Before clipping, every gradient is {scale:.5g} times as large. {_DIVISORS}"
            return Divergence(step, "backward", self.clipping.name, self.clipping, "factor", [hint])
        wrong = self._beyond_common_scale(step, wrong) or wrong
        # An error travels towards the input, so the last layer that has it is nearest its cause.
        gauge = wrong[-1]
        trained = [each.name for each in self.gradients if each.size[step] > 0 or each is gauge]
        # The gauge may hold the error after clipping, which is too small. Show the one before clipping.
        old, new = self._gradients(gauge)
        gauge = replace(gauge, error=m.distance(old, new * unclip))
        old, new = self.gradients_at(step)
        if not np.nan_to_num(new).any():
            hint = "There were no gradients at the update. Are they zeroed before it?"
        elif self.actual.other_ranks and not self.expected.other_ranks:
            hint = "Its ranks hold different gradients, so they are not being averaged."
        elif scale and _scale_if_any(old, new * unclip) is not None:
            hint = f"Every gradient is {scale:.5g} times as large. {_DIVISORS}"
        elif gauge.name == trained[-1]:
            hint = f"{self._count(wrong)}, the last layer too. Look at the loss's backward, and at zero_grad."
        else:
            hint = f"{self._count(wrong)}. Later layers agree, so look at the backward of what uses this one."
        return Divergence(step, "backward", gauge.name, gauge, "gradient", [hint])

    def _beyond_common_scale(self, step: int, wrong: list[Gauge]) -> list[Gauge]:
        """The gradients that still differ once a common factor, as from clipping by hand, is taken out."""
        if len(wrong) < 0.8 * len(self.gradients):
            return []
        pairs = [[side[step] for side in self._gradients(gauge)] for gauge in wrong]
        scale = m.scale_between(pairs[-1][1], pairs[-1][0])
        left = [m.distance(old, new * scale) > wrong[i].limit[step] for i, (old, new) in enumerate(pairs)]
        return [] if left[-1] else [gauge for gauge, is_left in zip(wrong, left, strict=True) if is_left]

    def _gradients(self, gauge: Gauge) -> list[Array]:
        return [trace.parameter(gauge.name, gauge.rank).gradients for trace in (self.expected, self.actual)]

    def _unclip(self, step: int) -> float:
        return float(np.nan_to_num(m.clipping_ratio(self.expected, self.actual)[step], nan=1))

    def _gradient_scale(self, step: int) -> float:
        return m.scale_between(*self.gradients_at(step)) * self._unclip(step)

    def _count(self, over: list[Gauge]) -> str:
        count = len({gauge.name for gauge in over})
        return f"{count} of {len(self.names)} parameters differ{'s' if count == 1 else ''}"


def _first(candidates: list[Gauge]) -> tuple[int, list[Gauge]] | None:
    """The first step with an excess, and the gauges that have it there."""
    steps = [gauge.first_excess() for gauge in candidates]
    first = min((step for step in steps if step is not None), default=None)
    if first is None:
        return None
    return first, [gauge for gauge, step in zip(candidates, steps, strict=True) if step == first]


def _scale_if_any(expected: Array, actual: Array) -> float | None:
    """The factor between the two, if it explains nearly all of their difference."""
    scale = m.scale_between(expected, actual)
    old, new = np.nan_to_num(expected, posinf=0).ravel(), np.nan_to_num(actual, posinf=0).ravel()
    return scale if m.distance(old * scale, new) < 0.2 * m.distance(old, new) else None
