"""Turns backward calls and optimizer updates into steps.

A step is one round of the optimizers: a new one begins when an optimizer updates for the second time.
Its losses are those passed to backward on the way, so accumulation falls inside one step.
In a script without an optimizer, a step ends when the weights have changed.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from . import (
    BY_HAND,
    GUARD_VARIABLE,
    PROGRESS,
    RESULT,
    STOPPED,
    controls,
    frameworks,
    graphs,
    output_path,
    process,
    taps,
    tensors,
)
from .by_hand import ByHand, IdleOptimizers
from .clock import HostClock, clock_for
from .gradients import Backward, aside, watch_engine
from .losses import Loss, Losses, total_of
from .observer import Observer, give_up, guarded
from .steps import WATCHERS
from .tensors import parameters_of

_NO_OPTIMIZER = SimpleNamespace(param_groups=[])


@dataclass
class _RecordedStep:
    optimizers: set[int] = field(default_factory=set)
    losses: list[Loss] = field(default_factory=list)
    end: Any = None
    probe_seconds: float = 0.0


class Recorder:
    def __init__(self, folder: str, steps: int, observers: Sequence[Observer], by_hand: bool) -> None:
        """`steps` are recorded. With `by_hand`, the script's optimizers are known to stand idle."""
        self._folder, self._wanted, self._observers = folder, steps, observers
        self._ignores_optimizers, self._has_exited = by_hand, False
        self._reset()

    def install(self, step: str) -> None:
        graphs.watch()
        if step in WATCHERS:
            WATCHERS[step](self.first_step_starts, self.step_without_optimizer)
        else:
            before = graphs.on_replay(aside(self.before_update), ahead=True)
            taps.watch_updates(taps.Outermost(before, graphs.on_replay(aside(self.after_update))))
            taps.watch_use_of_gradients(aside(self.gradients_ready))
            taps.watch_construction(self.optimizer_built)
            watch_engine(self.before_backward, self.after_backward)
            frameworks.watch_scaling(taps.grad_scaler(), "scale", lambda: self.losses)
            frameworks.watch(lambda: self.losses)
        atexit.register(self.at_exit)
        os.register_at_fork(after_in_child=self.forked)

    def forked(self) -> None:
        """The child begins anew, but never frees what it inherits: freeing a CUDA event would abort it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(vars(self))))
        self._reset()

    def _reset(self) -> None:
        self._start = time.monotonic()
        self._device: Any = None
        self._steps: list[_RecordedStep] = []
        self._forgotten = 0
        """After the first steps, only the last two are kept."""
        self.losses = Losses()
        self._backward_device: Any = None
        self._optimizers: dict[int, Any] = {}
        self._updated: dict[int, list[Any]] = {}
        """The weights of this step's updates. ZeRO shows its optimizer one group or shard at a time."""
        self._initial: dict[int, str] = {}
        self._by_hand: ByHand | None = ByHand()
        """None once the script has built an optimizer."""
        self._idle = IdleOptimizers()
        self._result: dict[str, Any] | None = None

    def first_step_starts(self) -> None:
        if not self._steps and not self.losses.pending:
            self._start = time.monotonic()

    def optimizer_built(self, optimizer: Any) -> None:
        if not self._ignores_optimizers:
            self._by_hand = None
            if not self._steps:
                self._initial = {}
                self._idle.add(optimizer)
        self.first_step_starts()

    def before_backward(self, call: Backward) -> None:
        if self._by_hand and not graphs.is_capturing():
            self._follow_by_hand(self._by_hand, call.weights())
        if not self._steps:
            if not graphs.is_capturing():
                self._leave_if_idle(self._wanted)
            self._backward_device = process.device_of(
                [root for root, _ in call.starts()], self._backward_device
            )
        self.losses.note(call)
        self._tell("before_backward", call, self._trained_by_hand(call))

    def after_backward(self, call: Backward) -> None:
        self._tell("after_backward", call, self._trained_by_hand(call))

    def gradients_ready(self, optimizer: Any, again: bool) -> None:
        self._off_the_clock(self._tell, "gradients_ready", optimizer, self.step_now(), again)

    def before_update(self, optimizer: Any) -> None:
        key = identify(optimizer)
        if not self._steps:
            self._begin(optimizer)
        elif key in self._steps[-1].optimizers:
            self._step_is_over()
            self._steps.append(_RecordedStep())
            self._updated = {}
            if self._result:
                self._steps, self._forgotten = self._steps[-2:], self._forgotten + len(self._steps) - 2
        if self._result:
            return
        if key not in self._optimizers and optimizer is not self._by_hand:
            self._off_the_clock(self._note_initial_state, optimizer)
        self._optimizers[key] = optimizer
        if optimizer is not self._by_hand:
            self._updated[key] = parameters_of(optimizer)

    def after_update(self, optimizer: Any) -> None:
        step = self._steps[-1]
        if not step.optimizers:
            os.write(self._progress, b".")
        self._off_the_clock(self._tell, "after_update", optimizer, self.step_now(), self.losses.pending)
        step.optimizers.add(identify(optimizer))
        losses = self.losses.take()
        if not self._result:
            step.end, step.losses = self._clock.mark(), step.losses + losses
        if len(self._steps) > 1 and step.optimizers >= self._steps[-2].optimizers:
            self._step_is_over()

    def step_without_optimizer(self, device: Any) -> None:
        self._device = device
        self.before_update(_NO_OPTIMIZER)
        self.after_update(_NO_OPTIMIZER)

    def step_now(self) -> int:
        """The current step, counted from 0."""
        return self._forgotten + len(self._steps) - 1

    def at_exit(self) -> None:
        self._has_exited = True
        if self._by_hand and self._by_hand.weights:
            aside(self._follow_by_hand)(self._by_hand, [])
        if self._steps:
            aside(self._write_result)(False)
        else:
            aside(self._leave_if_idle)(1)

    def _leave_if_idle(self, updates: int) -> None:
        """An update by hand is seen only if it is looked for from the start. So the launcher starts again."""
        if self._idle.count_updates() >= updates:
            open(output_path(self._folder, BY_HAND), "w").close()
            os._exit(1)

    def _step_is_over(self) -> None:
        last = next(filter(None, (each.last_step for each in self._observers)), self._wanted)
        if self.step_now() + 1 >= last:
            self._stop()
        elif len(self._steps) == self._wanted and not self._result:
            self._write_result(stopped=False)

    def _tell(self, event: str, *args: Any) -> None:
        for observer in self._observers:
            if not graphs.is_capturing():
                guarded(self._folder, getattr(observer, event))(*args)
            elif observer.needs_every_step:
                give_up(self._folder, graphs.CAPTURED)

    def _trained_by_hand(self, call: Backward) -> list[Any]:
        known = set(map(id, self._by_hand.weights)) if self._by_hand else set()
        return [weight for weight in call.weights() if id(weight) in known] if known else []

    def _follow_by_hand(self, by_hand: ByHand, weights: list[Any]) -> None:
        has_updated = by_hand.has_updated(weights)
        if by_hand.replaced:
            self._tell("weights_replaced", by_hand.replaced, weights)
        if has_updated:
            self.before_update(by_hand)
            self.after_update(by_hand)
        known = list(map(id, by_hand.weights))
        by_hand.follow(weights)
        if not self._steps and known != list(map(id, by_hand.weights)):  # An update is seen only afterwards.
            self._initial = {}
            self._note_initial_state(by_hand)

    def _begin(self, optimizer: Any) -> None:
        self._device = self._device or process.device_of(parameters_of(optimizer), self._backward_device)
        self._clock: HostClock = clock_for(self._device)
        self._rank = process.rank()
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        self._progress = os.open(output_path(self._folder, PROGRESS), flags, 0o600)
        os.write(self._progress, json.dumps(self._rank).encode() + b"\n")
        self._steps.append(_RecordedStep())

    def _off_the_clock(self, work: Callable[..., None], *args: Any) -> None:
        """Takes the probe's own work off the first step's time. In later steps it does next to none."""
        if len(self._steps) != 1 or graphs.is_capturing():
            work(*args)
            return
        self._clock.wait()
        began = time.monotonic()
        work(*args)
        self._steps[-1].probe_seconds += time.monotonic() - began

    def _note_initial_state(self, optimizer: Any) -> None:
        if not self._optimizers:
            self._buffers = tensors.Buffers(parameters_of(optimizer))
        for parameter in parameters_of(optimizer):
            self._initial.setdefault(id(parameter), tensors.tensor_digest(parameter))

    def _stop(self) -> None:
        """Wait to be killed with the rest of the job.

        Exiting would break the other ranks' collectives, run the script's clean-up (which may save
        this short run over a real checkpoint), and let a shell script go on to its next command.
        """
        if self._has_exited:
            return
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._write_result(stopped=True)
        open(output_path(self._folder, STOPPED), "w").close()
        while os.path.isdir(self._folder) and os.path.exists(f"/proc/{os.environ.get(GUARD_VARIABLE, '')}"):
            time.sleep(1)
        os._exit(1)

    def _write_result(self, stopped: bool) -> None:
        if not self._result:
            self._result = self._first_steps()
            self._observers = [each for each in self._observers if each.stays]
        with open(output_path(self._folder, ".partial"), "w") as file:
            json.dump({**self._result, "stopped": stopped, "has_ended": stopped or self._has_exited}, file)
        os.replace(file.name, output_path(self._folder, RESULT))

    def _first_steps(self) -> dict[str, Any]:
        steps = [step for step in self._steps if step.optimizers]
        ends = self._clock.times([step.end for step in steps])
        starts = [self._start, *ends]
        memory = process.peak_memory(self._device)
        lists = [*map(parameters_of, self._optimizers.values()), *self._updated.values()]
        weights = {id(weight): weight for each in lists for weight in each}
        buffers = self._buffers.changed(weights)
        result = {
            **self._rank,
            "first_step_at": self._start,
            "last_step_at": ends[-1] if ends else self._start,
            "losses": [total_of(step.losses) for step in steps],
            "seconds": [ends[i] - starts[i] - step.probe_seconds for i, step in enumerate(steps)],
            "initial_weights": tensors.combine(self._initial.values()),
            "weights": tensors.combine(map(tensors.tensor_digest, weights.values())),
            "weights_finite": tensors.all_finite(weights.values()) and not tensors.any_nan(buffers.values()),
            "buffers": tensors.combine(buffers) if buffers else None,
            "memory": memory,
            "software": process.software(self._device),
            "interpreter_folder": process.interpreter_folder(),
            "fewest_updates": min(sum(key in step.optimizers for step in steps) for key in self._optimizers),
            "seeded": controls.has_seeded(),
        }
        for observer in self._observers:
            result.update(guarded(self._folder, observer.result)())
        return result


def identify(optimizer: Any) -> int:
    """The id of its first parameter, so that an optimizer that is rebuilt each epoch counts as one."""
    if isinstance(optimizer, ByHand):
        return id(optimizer)
    return id(next((group["params"][0] for group in optimizer.param_groups if group["params"]), optimizer))
