"""Notes each update, and leaves out the backward and the update of the steps that are not computed."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import Optimizer

from .. import controls, process, tracing
from ..by_hand import ByHand
from ..check.start import step_ends
from ..gradients import Backward
from ..losses import total_of
from ..modes.answers import factor_at
from ..modes.choosing import Chooser
from ..modes.widening import flush_to_zero
from ..observer import Observer, give_up
from ..patching import stop_compiling, untraced
from ..recorder import identify
from ..stash import Stashed
from ..summaries import product_of, quick_squares, squares_of
from ..tensors import local, parameters_of
from .arrays import Arrays
from .checkpoints import Checkpoints
from .figures import Figures
from .forwards import Forwards
from .journal import Journal
from .labels import label_sums, labels_in
from .loaders import watch_batches
from .optimizers import Optimizers
from .scaler import skip_scaling
from .stand_ins import StandIns

_DAMPING = 2.0**-10


class Follower(Observer):
    stays = True

    def __init__(
        self, folder: str, journal: Journal, chooser: Chooser, spec: dict[str, Any], keep_in: str | None
    ) -> None:
        """`spec` has the fields of run.spec.Spec."""
        self._journal, self._chooser, self._spec, self.last_step = journal, chooser, spec, chooser.last
        self._rounds: tuple[set[int], set[int]] = set(), set()
        """The optimizers that have updated in the last step, and in this one."""
        self._numbers: dict[int, int] = {}
        self._optimizers = Optimizers()
        self._stand_ins = StandIns()
        self._starts: list[Any] = []
        self._noted: dict[str, Any] = {}
        self._step, self._has_skipped = 0, False
        self._give_up = functools.partial(give_up, folder)
        plan = spec["plan"] or {"varied": False, "keep_after": 0}
        self.forwards = Forwards(journal, chooser, plan["varied"])
        self.on_save: Callable[[str, Any], None] = lambda *_: None
        """Gets the name of each file that is saved, and its content."""
        self._checkpoints = Checkpoints(journal, self._saved, folder, keep_in, plan["keep_after"])
        self.computes = untraced(self.forwards.computes)

    def install(self, observers: list[Observer]) -> None:
        forwards, chooser = self.forwards, self._chooser

        def before_model(module: Any) -> None:
            for observer in observers:
                observer.before_model(module)

        self._skip_updates()
        skip_scaling(
            self.computes, lambda: self._has_skipped, chooser, lambda own: self._noted.update(scaler=own)
        )
        self._checkpoints.install()
        self._optimizers.install()
        forwards.install(before_model, self._give_up)
        # A table's header comes early, and a validation's figures come after its forwards.
        Figures(
            self._journal, lambda: forwards.step <= chooser.first_steps or forwards.has_evaluated
        ).install()
        Arrays(self._journal, lambda: forwards.has_evaluated).install()
        watch_batches(forwards, chooser)
        if not self._spec["compiled"]:
            stop_compiling()

    def clipped(self, norm: Any, limit: float) -> None:
        self._noted["limit"] = float(limit)

    def before_model(self, module: Any) -> None:
        self._stand_ins.release()

    def result(self) -> dict[str, Any]:
        if self._chooser.watches_lightly:
            return {}  # It skips nothing, and so stays as the user runs it.
        # Inside a compiled function no model can be seen, and so no forward be skipped.
        stop_compiling()
        torch.autograd.profiler.record_function = _NoRange
        controls.watch_dropout()  # Not sooner, or the ordinary run would compile our wrappers.
        return {}

    def _saved(self, file: str, content: Any) -> None:
        self._chooser.happens("save", self.forwards.step)
        self.on_save(file, content)

    def _skip_updates(self) -> None:
        with_hooks = Optimizer.profile_hook_step

        def skippable(step: Any) -> Any:
            @functools.wraps(step)
            def maybe(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
                if self.computes():
                    return step(optimizer, *args, **kwargs)
                if not callable(closure := kwargs.get("closure", args[0] if args else None)):
                    return None
                with torch.enable_grad():
                    return closure()

            return with_hooks(maybe)

        Optimizer.profile_hook_step = staticmethod(skippable)

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        forwards, sums = self.forwards, [0.0, 0.0]
        call.is_skipped = not forwards.computes()
        for labels, ignored in labels_in(call.nodes):
            if self._chooser.chooses:
                self._chooser.sees("labels", labels, forwards.step)
            if ignored is not None:
                sums = [*map(operator.add, sums, label_sums(labels, ignored))]
        adds = {} if not call.accumulates or self._stand_ins.are_cleared() else {"adds": True}
        self._note(
            "backward", {"forwards": forwards.reached_by(call), **adds}, {"labels": sums} if sums[0] else {}
        )
        self._starts = self._starts or _copies(by_hand)
        self._surge(call, -1)

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        self._surge(call, 1)
        if call.accumulates and not (call.is_skipped or self._chooser.is_light(self.forwards.step)):
            self._stand_ins.keep([each for each in call.leaves if isinstance(each, torch.nn.Parameter)])
        if call.accumulates and call.is_skipped:
            self._stand_ins.hand_out()
        self._stand_ins.backward_ends()

    def _surge(self, call: Backward, power: int) -> None:
        """Makes one step's gradients so large that they are clipped. Those held are so already."""
        step, factor = self._chooser.surge
        for weight in call.weights() if step == self.forwards.step and call.accumulates else ():
            if weight.grad is not None:
                weight.grad.mul_(factor**power)

    def _note(self, event: str, fields: dict[str, Any], amounts: dict[str, Any], **place: int) -> None:
        if self._chooser.is_in_a_block(self.forwards.step) and not self.forwards.computes():
            self._journal.hold(event, fields, amounts, **place)
        else:
            self._journal.write(event, **fields, **amounts, **place)

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        self._checkpoints.before_update(step)
        self._noted.setdefault("edits", self._stand_ins.edits())
        if again or not self.forwards.computes():
            return
        if self._chooser.is_light(step + 1):
            self._noted["gradients"] = quick_squares([each.grad for each in parameters_of(optimizer)])
            return
        self._optimizers.update_begins(optimizer)
        self._stand_ins.keep(weights := parameters_of(optimizer))
        pairs = [(weight.grad, weight) for weight in weights if weight.grad is not None]
        for gradient, _ in pairs if self._spec["wide"] else ():
            flush_to_zero(gradient)
        held = (
            each for state in optimizer.state.values() if isinstance(state, dict) for each in state.values()
        )
        self._noted["gradients"] = squares_of(gradient for gradient, _ in pairs)
        self._noted["slope"], self._noted["start"] = product_of(pairs), squares_of(map(local, weights))
        self._noted["state"] = squares_of(each for each in held if isinstance(each, torch.Tensor))
        self._starts = _copies(weights)

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        chooser, is_by_hand = self._chooser, isinstance(optimizer, ByHand)
        amounts, self._noted, self._has_skipped = self._noted, {}, not self.forwards.computes()
        amounts["loss"] = loss = total_of(losses)
        if is_light := chooser.is_light(step + 1) and not self._has_skipped:
            amounts["weights"] = quick_squares(parameters_of(optimizer))
        elif not self._has_skipped:
            amounts |= self._updated(optimizer)
        elif chooser.chooses and loss is not None and factor_at(step + 1, True) == factor_at(step + 1, False):
            chooser.sees_loss(loss, step + 1)
        if "scaler" in amounts and not math.isfinite(
            amounts.get("gradients", math.nan) + amounts.get("slope", 0)
        ):
            chooser.overflows(step + 1)
        number = self._numbers.setdefault(identify(optimizer), len(self._numbers))
        amounts["settings"] = self._optimizers.settings(optimizer)
        amounts |= {"clock": time.monotonic()} if chooser.watches_lightly else {}
        if not (is_by_hand or is_light):
            amounts |= self._optimizers.count(optimizer, not self._has_skipped, not chooser.stands_still)
        fields = {"optimizer": number} | ({"by_hand": True} if is_by_hand else {})
        self._note("update", fields if step else fields | process.rank(), amounts, step=step + 1)
        # As in the recorder, a step is over when those optimizers have updated that did in the one before.
        if step > self._step:
            self._step, self._rounds = step, (self._rounds[1], set())
        self._rounds[1].add(number)
        if is_over := self._rounds[1] >= self._rounds[0]:
            chooser.ends(step + 1)
            self._scrutinize(step + 1, amounts, is_light)
            self._journal.step_ends(step + 1, chooser.ends_a_block(step + 1))
            tracing.watch(chooser.chooses or chooser.will_compute(step + 2))
        self.forwards.can_skip, self.last_step = not is_by_hand, chooser.last
        self.forwards.update_ends(step + 1 + is_over)

    def _scrutinize(self, step: int, amounts: dict[str, Any], is_light: bool) -> None:
        if not (scrutiny := self._spec["scrutiny"]):
            return
        if not is_light or step >= self._chooser.last:
            step_ends(
                step,
                is_first_run=not any(scrutiny[name] for name in ("loose", "held", "seeks"))
                and scrutiny["seed"] is None,
            )
        # Nothing more is to be learnt. Ranks might not all know that in the same step.
        if not (math.isfinite(amounts.get("weights", 0)) or process.is_distributed()):
            self._chooser.last = min(self._chooser.last, max(step + 1, self._chooser.first_steps))

    def _updated(self, optimizer: Any) -> dict[str, Any]:
        weights, starts, self._starts = list(map(local, parameters_of(optimizer))), self._starts, []
        pairs = [(now, start) for now, start in zip(weights, starts) if now.shape == start.shape]
        pairs = pairs if len(weights) == len(starts) else []
        moved = squares_of(now - start.get().to(now.device) for now, start in pairs)
        # An update by hand is found only after the next forward, which has then used it.
        is_damped = self._spec["damped"] and not isinstance(optimizer, ByHand)
        for now, start in pairs if is_damped else ():
            now.data.lerp_(start.get().to(now.device), 1 - _DAMPING)
        return {"update": moved, "weights": squares_of(weights, skip_masks=False), "damped": is_damped}


def _copies(weights: list[Any]) -> list[Any]:
    return [Stashed(local(weight)) for weight in weights]


class _NoRange(contextlib.ContextDecorator):
    """Stands in for the profiler's ranges, which would take a fifth of a skipped step."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> _NoRange:
        return self

    def __exit__(self, *_: object) -> None:
        pass
