"""Finds the phase and the tensor of a divergence in float64, and what the evidence shows of its cause."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from samestep.records.double import Array, Stage
from samestep.verify.double.differences import Differences, relative, scaled
from samestep.verify.double.pairing import Pair
from samestep.verify.models import Phase
from samestep.verify.thresholds import CLEAR, SAME_LOSS

_NAMED_SETTINGS = 3


@dataclass(frozen=True)
class Cause:
    step: int
    """From 0."""
    phase: Phase
    tensor: str
    what: str
    """What `error` measures."""
    error: float
    hints: list[str] = field(default_factory=list)
    stage: int = 0


class Blame:
    def __init__(
        self, differences: Differences, step: int, limit: float, rounding: float, of_loss: float = 0
    ):
        """`limit` is the error that the step has passed. `rounding` and `of_loss` are the wide run's own."""
        self._of_loss = max(SAME_LOSS, rounding * 1e-4, of_loss)
        self._d, self._step, self._limit, self._rounding = differences, step, limit, rounding
        wrong = np.flatnonzero(np.fmax(differences.gradients, differences.updates)[:, step] > limit)
        self._stage = min((differences.pairs[i].new.stages[step] for i in wrong), default=0)
        self._rows = [i for i, pair in enumerate(differences.pairs) if pair.new.stages[step] == self._stage]
        self._old, self._new = differences.stages(step, self._stage)

    def cause(self) -> Cause:
        if found := self._drift() or self._initial() or self._untrained(in_copy=True) or self._out_of_turn():
            return found
        wrong = self._over(self._d.gradients)
        if found := self._in_forward() if wrong or not self._over(self._d.updates) else None:
            return found
        if wrong:
            return self._in_backward(wrong)
        return self._untrained(in_copy=False) or self._in_optimizer()

    def _cause(self, phase: Phase, tensor: str, what: str, error: float, *hints: str) -> Cause:
        return Cause(self._step, phase, tensor, what, float(error), [*filter(None, hints)], self._stage)

    def _over(self, errors: Array) -> list[int]:
        return [i for i in self._rows if errors[i, self._step] > self._limit]

    def _count(self, wrong: list[int]) -> str:
        if len(self._d.pairs) == 1:
            return "The parameters are laid out differently, so they were compared as a whole"
        return f"{len(wrong)} of {len(self._d.pairs)} parameters differ"

    def _drift(self) -> Cause | None:
        """Replicas that have parted count as shards, so their tensor seems larger than the other side's."""
        d = self._d
        if sum(pair.new.size - pair.old.size for pair in d.pairs) <= 0:
            return None
        sizes = {each.name: each.size for each in d.expected.weights}
        parted = [w for w in d.actual.weights if w.drifts_at is not None and w.size > sizes.get(w.name, 0)]
        if not (weight := min(reversed(parted), key=lambda each: each.drifts_at or 0, default=None)):
            return None
        why = (
            "other gradients, so those are not being averaged"
            if weight.is_unreduced
            else "the same gradients"
        )
        hint = f"Its ranks begin with the same {weight.name}, and then disagree on it. They had {why}."
        phase: Phase = "backward" if weight.is_unreduced else "optimizer"
        return Cause(weight.drifts_at or 0, phase, weight.name, "update", math.nan, [hint])

    def _initial(self) -> Cause | None:
        d = self._d
        if self._step or not (wrong := np.flatnonzero(d.initial > 10 * CLEAR).tolist()):
            return None
        first = min(wrong, key=lambda i: d.pairs[i].is_pooled)
        pair, hint = d.pairs[first], f"{self._count(wrong)} before step 1."
        if pair.is_pooled and not (pair.old.size and pair.new.size):
            hint = f"Only {'the other' if pair.old.size else 'this'} side's optimizers have {pair.name}."
            if not self._loss_differs():
                return self._cause("optimizer", pair.name, "update", 1, hint)
        elif not pair.is_pooled:
            hint += " That comes from another seed, order of construction or checkpoint."
        return self._cause("init", pair.name, "initial value", d.initial[first], hint)

    def _untrained(self, in_copy: bool) -> Cause | None:
        d = self._d
        known = d.expected.untrained | d.actual.untrained
        copies = [*(name for name, each in known.items() if each.in_copy), "the copy of the model"]
        for name, errors in d.untrained.items():
            if errors[self._step] > self._limit and (name in copies) == in_copy:
                setting = "It never changes on this side." if name in d.actual.unchanged else self._settings()
                if not in_copy:
                    hint = setting or "The gradients agree there."
                    return self._cause("forward", name, "buffer", errors[self._step], hint)
                hints = ["It is in a model that no optimizer holds, such as an EMA.", setting]
                # It was read before this step's update.
                step, error = max(0, self._step - 1), float(errors[self._step])
                return Cause(step, "optimizer", name, "change", error, [*filter(None, hints)])
        return None

    def _out_of_turn(self) -> Cause | None:
        """An optimizer that one side leaves out of this step, as when a GAN's generator has another turn."""
        step = self._step
        for pair in (self._d.pairs[i] for i in self._over(self._d.updates)):
            if (is_own := pair.old.groups[step] is None) != (pair.new.groups[step] is None):
                hint = f"Only {'this' if is_own else 'the other'} side updates {pair.name} in that step."
                return self._cause("optimizer", pair.name, "update", math.nan, hint)
        return None

    def _loss_differs(self) -> bool:
        """Otherwise than by a ratio of small numbers, which is how micro-batches and ranks scale it."""
        ratio = self._loss_ratio()
        if not 0 < ratio < math.inf:
            return (
                self._new.loss is not None and self._old.loss is not None and self._new.loss != self._old.loss
            )
        plain = Fraction(ratio).limit_denominator(64) or 1
        return abs(ratio / plain - 1) > self._of_loss

    def _loss_ratio(self) -> float:
        return (self._new.loss or math.nan) / (self._old.loss or math.nan)

    def _in_forward(self) -> Cause | None:
        d, step, ratio = self._d, self._step, self._loss_ratio()
        if not self._loss_differs():
            raw = self._raw_factor()
            if abs(ratio - 1) < 1e-3 or raw is None or abs(raw / ratio - 1) > CLEAR:
                return None
            hint = (
                f"The loss and every gradient are {ratio:.5g} times as large. Is a divisor missing or wrong?"
            )
            return self._cause("forward", "loss", "loss", abs(ratio - 1), hint)
        places = d.places(step, self._stage)
        name = next((name for name, error in places.items() if error > self._rounding), None)
        if name and name.startswith("input ") and "position" in name:  # They are no part of the samples.
            return self._cause("forward", name, "value", places[name], "The model was given other positions.")
        if name and name.startswith("input "):
            return self._cause("data", name, "value", places[name], "The model was given other data.")
        if name:
            first = f"{name} is the first layer whose output differs."
            return self._cause(
                "forward", name, "output", places[name], first, self._dropout() or self._settings()
            )
        agree = (
            "Every layer's output agrees, so the difference is in the loss or its targets." if places else ""
        )
        return self._cause(
            "forward", "loss", "loss", d.losses[step], agree, self._dropout() or self._settings()
        )

    def _dropout(self) -> str:
        old, new = self._old, self._new
        if bool(old.dropout) != bool(new.dropout):
            who = "this" if new.dropout else "the other"
            return f"Only {who} side applies dropout. {self._settings()}".strip()
        if old.dropout.keys() != new.dropout.keys():
            return f"Its dropout rates are {', '.join(new.dropout)}, not {', '.join(old.dropout)}."
        if old.dropout != new.dropout and self._d.expected.ranks == self._d.actual.ranks:
            counts = [sum(stage.dropout.values()) for stage in (new, old)]
            return f"It applies dropout to {counts[0]:,} values, not {counts[1]:,}."
        if old.masks != new.masks and self._step:
            return "Its dropout masks were the same at first, and now are not."
        return ""

    def _settings(self) -> str:
        return _differing(self._d.expected.settings, self._d.actual.settings)

    def _raw_factor(self) -> float | None:
        """The factor of all gradients when backward ended, if they have one in common."""
        old, new = (np.sqrt(each[self._rows, self._step]) for each in self._d.both("raw"))
        large = (old > 1e-5 * np.nanmax(old, initial=0)) & (new > 0)
        factors = new[large] / old[large]
        return float(factors[0]) if factors.size and np.ptp(factors) < CLEAR * factors[0] else None

    def _in_backward(self, wrong: list[int]) -> Cause:
        d, step, raw = self._d, self._step, self._raw_factor()
        factor = d.common_factor("gradients", step, self._limit, self._rows)
        is_later = raw is not None and abs(raw - 1) < CLEAR
        wrong = self._beyond_clipping(wrong)
        # An error travels towards the input, so the last layer that has it is nearest its cause.
        pair, error = d.pairs[wrong[-1]], d.gradients[wrong[-1], step]
        if factor == 0:
            hint = "There were no gradients at the update. Are they zeroed before it?"
        elif is_later and self._old.limits != self._new.limits:
            hint = (
                f"The gradients agree until they are clipped: {_limits(self._new)}, not {_limits(self._old)}."
            )
        elif factor is not None and abs((unclipped := d.factor_before_clipping(step)) - 1) > 1e-3:
            hint = f"Before clipping, every gradient is {unclipped:.5g} times as large."
            error = abs(unclipped - 1)
        elif is_later:
            clipping = ", such as clipping," if self._old.limits or self._new.limits else ""
            hint = f"The gradients agree when backward ends. What follows{clipping} changes them differently."
        elif factor is not None:
            factor = raw if raw and abs(factor - 1) < 1e-3 else factor
            hint, error = f"Every gradient is {factor:.5g} times as large.", abs(factor - 1)
        elif wrong[-1] == self._rows[-1] or pair.is_pooled:
            hint = f"{self._count(wrong)}."
        else:
            hint = f"{self._count(wrong)}. Later layers agree, so look at the backward of what uses this one."
        return self._cause("backward", pair.name, "gradient", error, hint, self._settings())

    def _beyond_clipping(self, wrong: list[int]) -> list[int]:
        """Clipping spreads one gradient's error over all, as a common factor. These differ without that."""
        old, new = (each[:, self._step] for each in self._d.both("gradients"))
        with np.errstate(all="ignore"):
            factor = float(np.sqrt(new[wrong[-1], 2] / old[wrong[-1], 2]))
        if len(wrong) < 0.8 * len(self._rows) or not 0 < factor < math.inf:
            return wrong
        left = relative(scaled(old, factor), new, self._d.floor("gradients")[self._step]) > self._limit
        return wrong if left[wrong[-1]] else [i for i in wrong if left[i]] or wrong

    def _in_optimizer(self) -> Cause:
        d, step = self._d, self._step
        wrong = self._over(d.updates) or self._rows
        worst = max(wrong, key=lambda i: d.updates[i, step])
        pair, hint = d.pairs[worst], f"{self._count(wrong)} in that update."
        if not pair.new.updates[step, 2]:
            hint += " This one was not updated at all."
        elif factor := d.common_factor("updates", step, self._limit, [worst]):
            hint += f" This one moved {factor:.5g} times as far."
        settings = _differing(
            *(_group(pair, side, stage, step) for side, stage in enumerate((self._old, self._new)))
        )
        return self._cause("optimizer", pair.name, "update", d.updates[worst, step], hint, settings)


def _group(pair: Pair, side: int, stage: Stage, step: int) -> dict[str, str]:
    number = (pair.old, pair.new)[side].groups[step]
    return stage.groups[number] if number is not None and number < len(stage.groups) else {}


def _differing(old: dict[str, str], new: dict[str, str]) -> str:
    found = [
        f"{name} is {value}, not {old[name]}" for name, value in new.items() if old.get(name, value) != value
    ]
    more = f", and {len(found) - _NAMED_SETTINGS} more differ" if found[_NAMED_SETTINGS:] else ""
    return f"Its {'; '.join(found[:_NAMED_SETTINGS])}{more}." if found else ""


def _limits(stage: Stage) -> str:
    return (
        "to " + ", ".join(f"{limit:g}" for limit in stage.limits)
        if stage.limits
        else "by no function of torch's"
    )
