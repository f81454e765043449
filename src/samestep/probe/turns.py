"""Makes a script wait for its turn between steps, and times the steps of each turn.

After each turn it sends a JSON line to the coordinator's socket, and reads the next turn's steps and core.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import socket
import sys
import threading
import time
from typing import Any

import torch

from . import IMPORT_SECONDS_VARIABLE, graphs, process, taps
from .cores import on_core
from .prefetch import Queues
from .recorder import identify
from .steps import WATCHERS
from .tensors import parameters_of

# How long a script may run its model or its loader before it is taken to have no optimizer.
_PATIENCE_SECONDS = 20
# Fewer may be a smoke test, or a look at the data.
_CALLS_NEEDED_TO_GUESS = 8


def install(address: str, step: str) -> None:
    """With "auto", a step is an optimizer's. If none is built, the coordinator is told which kind to try."""
    process.keep_peaks()
    graphs.watch()
    turns = _Turns(address, None if step == "batch" else Queues())
    if step in WATCHERS:
        turns.watcher = WATCHERS[step](turns.begin, turns.step)
        return
    guesser = _StepKindGuesser(turns) if step == "auto" else None

    def built(optimizer: Any) -> None:
        turns.begin()
        if guesser:
            guesser.remove()

    taps.watch_construction(built)
    taps.watch_updates(taps.Outermost(after=graphs.on_replay(_Updates(turns).after)))


class _Turns:
    def __init__(self, address: str, queues: Queues | None) -> None:
        self._address, self._queues, self._graphs = address, queues, -1
        self.watcher: Any = None
        self._folders = set(sys.path)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._channel: Any = None
        self._core: int | None = None
        self._devices: set[Any] = set()
        self._marks, self._left = [time.monotonic()], 1
        self._lock, self._clocks = threading.Lock(), _clocks()

    def begin(self) -> None:
        if not self._channel:
            self._marks = [time.monotonic()]

    def step(self, device: Any) -> None:
        with self._lock:
            self._left -= 1
            if self._left:
                self._marks.append(time.monotonic())
            else:
                self._end_turn(device)

    def send(self, **message: Any) -> None:
        if not self._channel:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(None)
            connection.connect(self._address)
            self._channel = connection.makefile("rwb")
        self._channel.write(json.dumps(message).encode() + b"\n")
        self._channel.flush()

    def _end_turn(self, device: Any) -> None:
        # Only here, so that within a turn the host runs ahead of the device as it always does.
        if device.type != "cpu":
            self._devices = self._devices or {device, *process.gpus_in_use()}
            for each in self._devices:
                getattr(torch, each.type).synchronize(each)
        self._marks.append(time.monotonic())
        waited, others = (now - before for now, before in zip(_clocks(), self._clocks))
        about, memory = None, process.peak_memory(device)
        if not self._channel:
            about = {**process.rank(), "software": process.software(device), "workers": _workers()}
            about["device_memory"] = _device_memory(self._devices)
            about["samples"] = self.watcher and self.watcher.samples
            about["folders"] = [*map(os.path.abspath, set(sys.path) - self._folders)]
            about["import"] = float(os.getenv(IMPORT_SECONDS_VARIABLE, 0))
            atexit.register(self._report_exit, os.getpid())
        before, self._graphs = self._graphs, process.compiled_graphs()
        if self._queues and self._graphs != before:
            self._queues.empty()
        used = {"waited": waited, "others": others, "peak": memory["cuda_bytes"] or memory["resident_bytes"]}
        # A process with a thread pool would land on a core that one of its own threads spins on.
        with on_core(self._core if torch.get_num_threads() == 1 else None):
            self.send(marks=self._marks, graphs=self._graphs, about=about, **used)
            order = self._channel.readline().split()
        if not order:
            os._exit(1)
        self._left, self._core = int(order[0]), int(order[1])
        self._clocks = _clocks()
        self._marks = [time.monotonic()]

    def _report_exit(self, pid: int) -> None:
        if pid == os.getpid():
            with contextlib.suppress(OSError):
                self.send(ended=True)


class _Updates:
    """Ends a step at the first update of each round of the optimizers."""

    def __init__(self, turns: _Turns) -> None:
        self._turns = turns
        self._round: set[int] = set()
        self._device: Any = None

    def after(self, optimizer: Any) -> None:
        key = identify(optimizer)
        if self._round and key not in self._round:
            self._round.add(key)
            return
        self._round = {key}
        self._device = self._device or process.working_device(parameters_of(optimizer))
        self._turns.step(self._device)


class _StepKindGuesser:
    """Counts forwards and batches for as long as no optimizer is built."""

    def __init__(self, turns: _Turns) -> None:
        self._turns = turns
        self._counts = {"forward": 0, "batch": 0}
        self._since: float | None = None
        self._watchers = [
            WATCHERS[step](lambda: None, functools.partial(self._count, step)) for step in self._counts
        ]
        atexit.register(self._suggest)

    def remove(self) -> None:
        while self._watchers:
            self._watchers.pop().remove()

    def _count(self, step: str, device: Any) -> None:
        self._counts[step] += 1
        self._since = self._since or time.monotonic()
        if time.monotonic() - self._since > _PATIENCE_SECONDS:
            self._suggest()

    def _suggest(self) -> None:
        often = [step for step, count in self._counts.items() if count >= _CALLS_NEEDED_TO_GUESS]
        if often and self._watchers:
            self.remove()
            self._turns.send(suggests=often[0])


def _workers() -> int:
    multiprocessing = sys.modules.get("multiprocessing")
    return len(multiprocessing.active_children()) if multiprocessing else 0


def _clocks() -> tuple[float, float]:
    """The seconds that this thread has waited for a core, and those that the other threads have worked."""
    waited = 0.0
    with contextlib.suppress(OSError):
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        waited = int(os.read(file, 100).split()[1]) / 1e9
        os.close(file)
    return waited, time.process_time() - time.thread_time()


def _device_memory(devices: set[Any]) -> dict[str, int] | None:
    """Of the GPU that has the least room for a second copy."""
    cards = (
        {"held": torch.cuda.max_memory_reserved(each), "free": torch.cuda.mem_get_info(each)[0]}
        for each in devices
        if each.type == "cuda"
    )
    return max(cards, key=lambda card: card["held"] / max(card["free"], 1), default=None)
