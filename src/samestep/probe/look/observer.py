"""Has everything listed that happens in one step and the pause before it, or in one call of a model."""

from __future__ import annotations

import atexit
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import LOOK, append_line, names, process, taps
from ..by_hand import ByHand
from ..gradients import Backward, aside, is_in_backward
from ..observer import Observer
from ..patching import stop_compiling
from ..tensors import parameters_of, tensors_in
from ..whole_run.labels import counted, labels_in
from .listing import Listing

_MOST_AT_THE_START = 50_000


class Look(Observer):
    stays = True

    def __init__(self, folder: str, step: int, token: Any, listing: Listing) -> None:
        """`step` counts from 0. `token` is a call of a model, and the token's place in it."""
        self._folder, self._step, self._call = folder, step, token[0] if token else None
        self._listing, self._steps_done, self._until_backward = listing, 0, 0
        self._listing.token = token and token[1:]
        self._paths: dict[Any, str] = {}
        self._mode: Any = None
        self._has_called = False
        self.calls: Callable[[], int] = lambda: 0
        """How many calls of models have ended."""
        self._add, self._operator = aside(self._listing.add), aside(self._listing.operator)

    def install(self, is_wide: bool) -> None:
        """A wide run has a dispatch mode already, which must call `operator`."""
        self._mode = None if is_wide else _Mode(self._run)
        taps.around_modules(self._module)
        taps.watch_loaders(self._batch_comes)
        atexit.register(self._write, self._listing.entries, None)
        self._begin_if_near()

    def operator(self, name: str, inputs: Any, result: Any) -> None:
        if self._is_on():
            self._operator(name, inputs, result)

    def _run(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        return self._listing.run(name, op, args, kwargs) if self._is_on() else op(*args, **kwargs)

    def saved(self, file: str, content: Any) -> None:
        for name, tensor in tensors_in(content) if self._is_on() else ():
            self._listing.add("saved", f"{file}\n{name}", tensor)

    def before_backward(self, call: Backward, by_hand: list[Any]) -> None:
        if self._is_on():
            for labels, ignored in labels_in(call.nodes):
                self._listing.add("labels", "labels", counted(labels, ignored), labels)
            self._listing.add("loss", "loss", [root for root, _ in call.starts()])

    def after_backward(self, call: Backward, by_hand: list[Any]) -> None:
        for weight in call.weights() if self._is_on() else ():
            self._listing.add("gradient", "", call.gradient_of(weight))
        self._until_backward = len(self._listing.entries)

    def gradients_ready(self, optimizer: Any, step: int, again: bool) -> None:
        for weight in parameters_of(optimizer) if self._is_on() else ():
            self._listing.add("gradient", "", weight.grad)
        self._listing.part = "optimizer"

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        entries, is_by_hand = self._listing.entries, isinstance(optimizer, ByHand)
        for weight in parameters_of(optimizer) if self._is_on() and not is_by_hand else ():
            self._listing.add("weight", "", weight)
        # An update by hand is found only after the next step's forward.
        count = self._until_backward if is_by_hand else len(entries)
        own, entries[:] = entries[:count], entries[count:]
        # A loader may be one batch ahead.
        self._write(own if step == self._step else [each for each in own if each["kind"] == "field"], step)
        self._steps_done, self._listing.part, self._until_backward = step + 1, "", 0
        self._begin_if_near()

    def _is_on(self) -> bool:
        if torch.jit.is_tracing():  # What is computed meanwhile would become a part of the script's trace.
            return False
        if self._call is not None:
            return bool(self.calls() == self._call - 1)
        return self._step - 1 <= self._steps_done <= self._step + 1

    def _begin_if_near(self) -> None:
        if self._mode and self._steps_done >= self._step - 1:
            stop_compiling()
            self._mode, _ = None, self._mode.__enter__()

    def _batch_comes(self, iterator: Any, batch: Any) -> None:
        for name, tensor in tensors_in(batch) if self._is_on() else ():
            self._add("field", name, tensor)

    def _module(self, run: Any, module: Any, args: Any, kwargs: Any) -> Any:
        listing = self._listing
        if not self._is_on() or is_in_backward():
            return run(module, *args, **kwargs)
        if is_outermost := not listing.modules:
            if not self._has_called and len(listing.entries) > _MOST_AT_THE_START:
                listing.entries.clear()
            self._has_called = True
            if module not in self._paths:
                self._paths |= {each: names.canonical(path) for path, each in module.named_modules()}
            for name, tensor in tensors_in({**dict(enumerate(args)), **kwargs}):
                self._add("input", name, tensor)
        listing.modules.append(self._paths.get(module) or type(module).__name__)
        try:
            output = run(module, *args, **kwargs)
            floats = [each for _, each in tensors_in(output) if each.is_floating_point()]
            for tensor in floats if is_outermost else floats[:1]:
                self._add("output" if is_outermost else "layer", listing.modules[-1], tensor)
        finally:
            listing.modules.pop()
        return output

    def _write(self, entries: list[Any], step: int | None) -> None:
        """`step` is None at the end of the run."""
        is_wanted = self._call is not None or (self._steps_done if step is None else step) <= self._step
        entries = entries + (self._listing.last_words() if step in (None, self._step) else [])
        if entries and is_wanted and not torch.utils.data.get_worker_info():
            append_line(self._folder, LOOK, {"rank": process.rank()["rank"], "entries": entries})


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, run: Callable[[str, Any, Any, Any], Any]) -> None:
        super().__init__()
        self._run = run

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, torch._ops.HigherOrderOperator) or op.is_view:
            return op(*args, **kwargs or {})
        return self._run(f"{op.namespace}.{op.overloadpacket.__name__}", op, args, kwargs or {})
