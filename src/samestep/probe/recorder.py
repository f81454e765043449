"""Turns backward calls and optimizer updates into steps.

A step is one round of the optimizers: a new one begins when an optimizer updates for the second time.
Its losses are the scalars passed to backward on the way, so accumulation falls inside one step.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch

from . import PROGRESS, RESULT, output_path, process, tensors
from .clock import HostClock, clock_for
from .tensors import as_list, parameters_of

_NO_OPTIMIZER = SimpleNamespace(param_groups=[])


@dataclass
class _RecordedStep:
    optimizers: set[int] = field(default_factory=set)
    losses: list[Any] = field(default_factory=list)
    end: Any = None
    probe_seconds: float = 0.0


class Recorder:
    def __init__(self, folder: str, steps: int, trace: Callable[[], Any] = lambda: None) -> None:
        self._folder = folder
        self._trace = trace
        self._wanted = steps
        self.reset()

    def reset(self) -> None:
        self._start = time.monotonic()
        self._device: Any = None
        self._steps: list[_RecordedStep] = []
        self._losses: list[Any] = []
        self._scaled: dict[int, tuple[Any, Any]] = {}
        self._optimizers: dict[int, Any] = {}
        self._initial: dict[int, str] = {}

    def first_step_starts(self) -> None:
        if not self._steps and not self._losses:
            self._start = time.monotonic()

    def scaled_from(self, scaled: Any, loss: Any) -> None:
        if isinstance(loss, torch.Tensor):
            self._scaled[id(scaled)] = (scaled, loss)

    def before_backward(self, roots: Any) -> None:
        for root in as_list(roots):
            loss = self._scaled.pop(id(root), (None, root))[1]
            if isinstance(loss, torch.Tensor) and loss.numel() == 1:
                # A copy on the device: reading it would wait, and the job may reduce it in place.
                self._losses.append(loss.detach().clone())

    def before_update(self, optimizer: Any) -> None:
        key = identify(optimizer)
        if not self._steps:
            self._begin(optimizer)
        elif key in self._steps[-1].optimizers:
            if len(self._steps) == self._wanted:
                self._stop()
            self._steps.append(_RecordedStep())
        if key not in self._optimizers:
            self._note_initial_state(optimizer)
        self._optimizers[key] = optimizer

    def after_update(self, optimizer: Any) -> None:
        step = self._steps[-1]
        if not step.optimizers:
            os.write(self._progress, b".")
        step.end = self._clock.mark()
        step.optimizers.add(identify(optimizer))
        step.losses += self._losses
        self._losses = []
        self._scaled.clear()
        if len(self._steps) == self._wanted > 1 and step.optimizers >= self._steps[-2].optimizers:
            self._stop()

    def step_without_optimizer(self, device: Any) -> None:
        self._device = device
        self.before_update(_NO_OPTIMIZER)
        self.after_update(_NO_OPTIMIZER)

    def step_now(self) -> int:
        """The current step, counted from 0."""
        return len(self._steps) - 1

    def at_exit(self) -> None:
        if self._steps:
            self._write_result(stopped=False)

    def _begin(self, optimizer: Any) -> None:
        self._device = self._device or process.device_of([*self._losses, *parameters_of(optimizer)])
        self._clock: HostClock = clock_for(self._device)
        self._rank = process.rank()
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        self._progress = os.open(output_path(self._folder, PROGRESS), flags, 0o600)
        os.write(self._progress, json.dumps(self._rank).encode() + b"\n")
        self._steps.append(_RecordedStep())

    def _note_initial_state(self, optimizer: Any) -> None:
        """Runs before an optimizer's first update. Its time is taken off the step's."""
        self._clock.wait()
        began = time.monotonic()
        if not self._optimizers:
            self._buffers = tensors.Buffers(parameters_of(optimizer))
        for parameter in parameters_of(optimizer):
            self._initial.setdefault(id(parameter), tensors.tensor_digest(parameter))
        self._steps[-1].probe_seconds += time.monotonic() - began

    def _stop(self) -> None:
        """Wait to be killed with the rest of the job.

        Exiting would break the other ranks' collectives, run the script's clean-up (which may save
        this short run over a real checkpoint), and let a shell script go on to its next command.
        """
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._write_result(stopped=True)
        while os.path.isdir(self._folder):
            time.sleep(1)
        os._exit(1)

    def _write_result(self, stopped: bool) -> None:
        steps = [step for step in self._steps if step.optimizers]
        ends = self._clock.times([step.end for step in steps])
        starts = [self._start, *ends]
        memory = process.peak_memory(self._device)
        weights = {id(item): item for each in self._optimizers.values() for item in parameters_of(each)}
        buffers = self._buffers.changed(weights)
        result = {
            **self._rank,
            "stopped": stopped,
            "first_step_at": self._start,
            "last_step_at": ends[-1] if ends else self._start,
            "losses": [_total(step.losses) for step in steps],
            "seconds": [ends[i] - starts[i] - step.probe_seconds for i, step in enumerate(steps)],
            "initial_weights": tensors.combine(self._initial.values()),
            "weights": tensors.combine(map(tensors.tensor_digest, weights.values())),
            "weights_finite": tensors.all_finite(weights.values()) and not tensors.any_nan(buffers.values()),
            "buffers": tensors.combine(buffers) if buffers else None,
            "memory": memory,
            "software": process.software(self._device),
            "interpreter_folder": process.interpreter_folder(),
            "trace": self._trace(),
        }
        with open(output_path(self._folder, ".partial"), "w") as file:
            json.dump(result, file)
        os.replace(file.name, output_path(self._folder, RESULT))


def identify(optimizer: Any) -> int:
    """The id of its first parameter, so that an optimizer that is rebuilt each epoch counts as one."""
    return id(next((group["params"][0] for group in optimizer.param_groups if group["params"]), optimizer))


def _total(losses: list[Any]) -> float | None:
    values = [float(part) for loss in losses for part in tensors.on_host(loss) if part.numel() == 1]
    if not values:
        return None
    # fsum is exact, so the total does not depend on the Python version. It raises on inf - inf.
    plain = sum(values)
    return math.fsum(values) if math.isfinite(plain) else plain
