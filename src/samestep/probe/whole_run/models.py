"""An outermost module, with its parts listed once: to walk them takes longer than a skipped step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .. import names
from ..modes.counters import Counters, of_modules

# The layers that are known to act otherwise in evaluation.
_MODAL = ("Drop", "BatchNorm", "InstanceNorm", "Attention", "LSTM", "GRU", "RNN")
_CALLS_TO_LEARN = 4


class Model:
    def __init__(self, module: Any, number: int) -> None:
        self.module, self.number, self.counters = module, number, Counters()
        self._calls = 0
        self.list_parts()

    def list_parts(self) -> None:
        self.weights = [(names.canonical(name), each) for name, each in self.module.named_parameters()]
        modules = list(self.module.modules())
        kinds = ((type(each).__name__, each) for each in modules)
        self._modal = [(kind, each) for kind, each in kinds if any(word in kind for word in _MODAL)]
        known = self.counters.known
        is_learning = self._calls < _CALLS_TO_LEARN
        self._counting = [
            each for each in modules if is_learning or type(each) in known or (type(each), "buffers") in known
        ]

    def state(self) -> dict[str, list[str]]:
        kinds = sorted({kind for kind, each in self._modal if not each.training})
        return {
            "evaluating": kinds if self.module.training else ["the model"],
            "frozen": [name for name, weight in self.weights if not weight.requires_grad],
        }

    def training_begins(self) -> None:
        self.counters.begins(of_modules(self._counting))

    def training_ends(self) -> None:
        self._calls += 1
        self.counters.ends(of_modules(self._counting))

    def advance(self) -> None:
        self.counters.advance(of_modules(self._counting))

    @contextlib.contextmanager
    def restoring_state_and_rng(self) -> Iterator[None]:
        """For a call that only finds the shapes of an answer. Another side may not need it."""
        own = (each for each in self.module.buffers() if not torch.nn.parameter.is_lazy(each))
        buffers, counts = (
            [(each, each.clone()) for each in own],
            self.counters.kept(of_modules(self._counting)),
        )
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
        for buffer, before in buffers:
            if buffer.shape == before.shape and not buffer.is_inference():
                buffer.data.copy_(before)
        for entries, name, value in counts:
            entries[name] = value
