"""Says which steps and validations are computed: by a plan, or by choosing them and writing that plan down.

A run that chooses computes its first steps for a third of its budget. After that it computes the steps around
each kind of event, those with a new or extreme batch, and others at growing distances. So its cost grows with
the logarithm of its length.
"""

from __future__ import annotations

import collections
import math
import os
import time
from typing import Any

from .. import LEADING_SHARE, process, trailing
from ..whole_run import blocks
from ..whole_run.early_stops import may_stop_early
from ..whole_run.journal import Journal
from .extremes import Extremes

# The shares of the budget for the later steps while their number grows e-fold, for events, for
# the later validations, and for one of those.
_E_FOLD, _EVENTS, _VALIDATIONS, _ONE_VALIDATION = 1 / 8, 1 / 6, 1 / 3, 1 / 24
_FEWEST_EVENTS, _FEWEST_CALLS = 4, 8
_MOST_OVERFLOWS = 32
# The share of the budget for extreme batches. As so much of it is spent, a surprise must be so large.
_EXTREMES, _LEAST_SURPRISES = 1 / 3, ((0.5, 0.0), (1, 0.5), (4, 1.0), (16, math.inf))
# The same for a batch that is seen when its step has begun, and so takes another start.
_LATE_SURPRISE = 0.5
_LOSS_SURPRISE = 10
_ALL = 10**9


class Chooser:
    """Steps count from 1. A step includes the validation before it."""

    def __init__(
        self,
        folder: str,
        first_steps: int,
        plan: dict[str, Any] | None,
        journal: Journal,
        trails: bool = False,
    ) -> None:
        """`plan` has the fields of run.spec.Plan. Without one, the run ends with its first steps."""
        self._folder, self.first_steps, self._journal = folder, first_steps, journal
        self._trails, self.watches_lightly = trails, False
        self._adopt(plan or {"last": first_steps})
        self._decided, self._called = first_steps, (0, 0)
        self._began = self._followed_since = self._validating_since = time.monotonic()
        self._step_seconds = self._validated_seconds = 0.0
        self._events: collections.Counter[str] = collections.Counter()
        self._next = self._wished_until = self._wishes = self._surprises = 0
        self._extremes, self._missed, self._largest_loss = Extremes(), 0, 0.0

    def _adopt(self, plan: dict[str, Any]) -> None:
        self.last, self._seconds, self._budget = plan["last"], plan.get("seconds", 0), plan.get("budget", 0)
        self._leading = _ALL if self._budget else plan.get("leading", _ALL)
        self._chosen = set(plan.get("chosen", ()))
        self.forwards, self._calls = plan.get("forwards", _ALL), dict(plan.get("validations", ()))
        self.chooses, self.stands_still = bool(self._budget), plan.get("stands_still", False)
        self.tokens, self.surge = plan.get("tokens", ()), plan.get("surge", (0, 1))
        self._single_steps, self._singly = plan.get("single_steps", _ALL), plan.get("singly", (0, 0))
        self._expected_steps = plan.get("expected_steps", 0)

    def _trail(self, step: int) -> None:
        if self._trails and (plan := trailing.wait(self._folder, step)):
            self._trails = False
            self._adopt(plan)

    def computes(self, step: int) -> bool:
        if self._budget and step > self._decided:
            self._decided = step
            self._choose(step)
        return bool(step <= self._leading or step in self._chosen)

    def validates(self, step: int, call: int) -> bool:
        """Whether a model's call of that number is computed in that step's validation."""
        self._trail(step)
        if not self._budget:
            return bool(call <= self._calls.get(step, self.forwards if self.computes(step) else 0))
        if (step, call) > self._called and call <= self._calls.get(step, _ALL):
            self._called = step, call
            self._choose_calls(step, call)
        return bool(call <= self._calls[step])

    def happens(self, event: str, step: int) -> None:
        """Has the first events of each kind computed, and then ever fewer of them."""
        if self._leading == _ALL or not self._budget:
            return
        self._events[event] += 1
        count = self._events[event]
        is_due = count <= _FEWEST_EVENTS or _is_power_of_two(count)
        has_room = self._wishes < self._room(_EVENTS)
        if step > self._wished_until and (count == 1 or (is_due and has_room)):
            self._wished_until, self._wishes = step + 1, self._wishes + 1

    def sees(self, name: Any, tensor: Any, step: int) -> None:
        """Has a step computed whose batch is new or extreme. So is the next, for what that leaves behind."""
        self._extremes.note(name, tensor, step, lambda surprise: self._takes(surprise, step))

    def sees_loss(self, loss: float, step: int) -> None:
        """A skipped step's loss may be all that shows odd labels. It is none that was made to spike."""
        largest, size = self._largest_loss, abs(loss)
        is_odd = not math.isfinite(size) or 0 < _LOSS_SURPRISE * largest < size
        if not is_odd or self._takes(math.inf if math.isfinite(size) else math.nan, step):
            self._largest_loss = max(largest, size if math.isfinite(size) else 0)

    def _takes(self, surprise: float, step: int) -> bool:
        if self._leading == _ALL or (step == self._missed and surprise):
            return True
        is_decided = step <= self._decided
        is_computed = step in self._chosen if is_decided else step <= self._wished_until
        if surprise == 0 or not self._has_room_for(surprise, is_late=is_decided and not is_computed):
            return is_computed
        self._surprises += step >= self._wished_until
        self._wished_until = max(self._wished_until, step + 1)
        # Another rank may have decided first.
        if not self.computes(step):
            self._missed = step
            self._journal.write("plan", missed=step)
        return True

    def _has_room_for(self, surprise: float, is_late: bool) -> bool:
        room = self._room(_EXTREMES)
        if math.isnan(surprise):
            self._events["not finite"] += 1
            return self._events["not finite"] <= room or _is_power_of_two(self._events["not finite"])
        least = next((own for share, own in _LEAST_SURPRISES if self._surprises < share * room), math.nan)
        return surprise >= least and (surprise >= _LATE_SURPRISE or not is_late)

    def is_light(self, step: int) -> bool:
        """Whether only the least is noted of a computed step. In a run for `check`, that is most."""
        return self.watches_lightly and step > self.first_steps and not _is_power_of_two(step)

    def is_in_a_block(self, step: int) -> bool:
        """Whether a skipped step is kept only as a part of a mean."""
        return bool(step > self._single_steps and not self._singly[0] <= step <= self._singly[1])

    def ends_a_block(self, step: int) -> bool:
        return step >= self.last or blocks.ends_a_block(step, self._single_steps, self._singly)

    def will_compute(self, step: int) -> bool:
        """For a run by another's plan. What follows the last step counts as computed."""
        return self.computes(step) or bool(self._calls.get(step)) or step > self._expected_steps > 0

    def overflows(self, step: int) -> None:
        """A step that the scaler left out shows nothing, so the next is computed too."""
        if not self._chosen.issuperset(range(step - _MOST_OVERFLOWS, step)):
            self._wished_until = max(self._wished_until, step + 1)

    def ends(self, step: int) -> None:
        self._trail(step + 1)
        self._extremes.step_ends()
        now = time.monotonic()
        if step == 1:  # It may have compiled.
            self._began = now
        if step <= self.first_steps:
            self._followed_since = now
        elif self._seconds and self._agreed(f"end-{step}", now - self._followed_since > self._seconds):
            self.last = min(self.last, step)

    def _choose(self, step: int) -> None:
        # What a model or an optimizer does now and then, it does at round counts.
        is_round = not step % 4 and (_is_power_of_two(step) or str(step).rstrip("0") in ("1", "2", "5"))
        if is_round and self._leading != _ALL and self._events["round"] < self._room(_EVENTS):
            self._events["round"] += 1
            self._wished_until = max(self._wished_until, step + 1)
        if self._leading == _ALL:
            if self._agreed(f"step-{step}", self._has_leading_time()):
                return
            self._leading, self._step_seconds = step - 1, (time.monotonic() - self._began) / max(1, step - 2)
            self._journal.write("plan", leading=self._leading, may_stop_early=may_stop_early())
        elif self._agreed(f"step-{step}", step >= self._next or step <= self._wished_until):
            self._chosen.add(step)
            self._journal.write("plan", chosen=step)
        else:
            return
        spacing = min(max(self._step_seconds / (self._budget * _E_FOLD), 1 / 256), 1 / 2)
        self._next = math.ceil(step * (1 + spacing))

    def _choose_calls(self, step: int, call: int) -> None:
        now, is_leading = time.monotonic(), self._leading == _ALL
        if call == 1:
            self._validating_since = self._last_call = now
            self.happens("validation", step)
            has_room = self._validated_seconds < self._budget * _VALIDATIONS
            wish = is_leading or has_room or _is_power_of_two(self._events["validation"])
        else:
            self._validated_seconds += 0 if is_leading else now - self._last_call
            self._last_call = now
            if call <= _FEWEST_CALLS or not _is_power_of_two(call - 1):
                return
            wish = self._has_leading_time() or now - self._validating_since < self._budget * _ONE_VALIDATION
        self._calls[step] = _ALL if self._agreed(f"call-{step}-{call}", wish) else call - 1
        self._journal.write("plan", validation=[step, self._calls[step]])

    def _room(self, share: float) -> float:
        """How many pairs of steps that share of the budget pays for."""
        return float(max(_FEWEST_EVENTS, self._budget * share / self._step_seconds / 2))

    def _has_leading_time(self) -> bool:
        return bool(time.monotonic() - self._began < self._budget * LEADING_SHARE)

    def _agreed(self, question: str, wish: bool) -> bool:
        """Ranks must choose alike, and their clocks differ. So the first to ask decides for all."""
        if not process.is_distributed():
            return wish
        os.makedirs(choices := os.path.join(self._folder, "choices"), exist_ok=True)
        try:
            os.symlink(str(wish), os.path.join(choices, question))
        except FileExistsError:
            return os.readlink(os.path.join(choices, question)) == "True"
        return wish


def _is_power_of_two(number: int) -> bool:
    return not number & (number - 1)
