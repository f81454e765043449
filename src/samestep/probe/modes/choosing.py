"""Says which steps and validations are computed: by a plan, or by choosing them and writing that plan down.

A run that chooses computes its first steps for a third of its budget. After that it computes the steps around
each kind of event, and others at growing distances, so its cost grows with the logarithm of its length.
"""

from __future__ import annotations

import collections
import math
import os
import time
from typing import Any

from .. import LEADING_SHARE, process, trailing
from ..whole_run.early_stops import may_stop_early
from ..whole_run.journal import Journal

# The shares of the budget for the later steps while their number grows e-fold, for events, for
# the later validations, and for one of those.
_E_FOLD, _EVENTS, _VALIDATIONS, _ONE_VALIDATION = 1 / 8, 1 / 6, 1 / 3, 1 / 24
_FEWEST_EVENTS, _FEWEST_CALLS = 4, 8
_MOST_OVERFLOWS = 32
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
        self._trails = trails
        self._adopt(plan or {"last": first_steps})
        self._decided, self._called = first_steps, (0, 0)
        self._began = self._followed_since = self._validating_since = time.monotonic()
        self._step_seconds = self._validated_seconds = 0.0
        self._events: collections.Counter[str] = collections.Counter()
        self._next = self._wished_until = self._wishes = 0

    def _adopt(self, plan: dict[str, Any]) -> None:
        self.last, self._seconds, self._budget = plan["last"], plan.get("seconds", 0), plan.get("budget", 0)
        self._leading = _ALL if self._budget else plan.get("leading", _ALL)
        self._chosen = set(plan.get("chosen", ()))
        self.forwards, self._calls = plan.get("forwards", _ALL), dict(plan.get("validations", ()))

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
        has_room = self._wishes < max(_FEWEST_EVENTS, self._budget * _EVENTS / self._step_seconds / 2)
        if step > self._wished_until and (count == 1 or (is_due and has_room)):
            self._wished_until, self._wishes = step + 1, self._wishes + 1

    def overflows(self, step: int) -> None:
        """A step that the scaler left out shows nothing, so the next is computed too."""
        if not self._chosen.issuperset(range(step - _MOST_OVERFLOWS, step)):
            self._wished_until = max(self._wished_until, step + 1)

    def ends(self, step: int) -> None:
        self._trail(step + 1)
        now = time.monotonic()
        if step == 1:  # It may have compiled.
            self._began = now
        if step <= self.first_steps:
            self._followed_since = now
        elif self._seconds and self._agreed(f"end-{step}", now - self._followed_since > self._seconds):
            self.last = min(self.last, step)

    def _choose(self, step: int) -> None:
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
