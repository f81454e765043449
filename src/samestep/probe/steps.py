"""Finds the step boundaries of a script that has no optimizer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import graphs
from .patching import replaces
from .process import working_device

Begin = Callable[[], None]
"""Called once, when the first step starts."""
OnStep = Callable[[Any], None]
"""Called at the end of each step, with the device that it works on."""


class Batches:
    """A step ends when a DataLoader hands over a batch."""

    def __init__(self, begin: Begin, step: OnStep) -> None:
        self._original = original = _BaseDataLoaderIter.__next__
        self._begun, self._inside = False, False
        self.samples: int | None = None
        """The size of the first batch."""
        cpu = torch.device("cpu")

        @replaces(_BaseDataLoaderIter, "__next__")
        def __next__(iterator: Any) -> Any:
            # A dataset may read from a loader of its own.
            if self._inside or torch.utils.data.get_worker_info():
                return original(iterator)
            if not self._begun:
                self._begun = True
                begin()
            self._inside = True
            try:
                batch = original(iterator)
            finally:
                self._inside = False
            self.samples = self.samples or _samples(batch)
            step(cpu)
            return batch

    def remove(self) -> None:
        _BaseDataLoaderIter.__next__ = self._original


class Forwards:
    """A step ends when the model returns. That is the first outermost module with weights to be called twice.

    Once it is known, only it is watched: a hook on all modules would cost time in every layer.
    """

    def __init__(self, begin: Begin, step: OnStep) -> None:
        self._begin, self._step = begin, graphs.on_replay(step)
        self._original = original = torch.nn.Module.__call__
        self._called: dict[int, Any] = {}
        self._model: Any = None
        self._searching = True
        self.samples: int | None = None

        def __call__(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or not _has_weights(module):
                return original(module, *args, **kwargs)
            return self._outermost(module, args, kwargs)

        self._search = torch.nn.Module.__call__ = __call__

    def remove(self) -> None:
        self._searching = False
        torch.nn.Module.__call__ = self._original
        if self._model is not None:
            vars(self._model)["_compiled_call_impl"] = self._own_call

    def _outermost(self, module: Any, args: Any, kwargs: Any) -> Any:
        first, again = not self._called, id(module) in self._called
        self._called[id(module)] = module
        if first:
            self.samples = _samples([args, kwargs])
            self._begin()
        # The patch is removed during the call, because torch.compile would trace it.
        torch.nn.Module.__call__ = self._original
        try:
            output = self._original(module, *args, **kwargs)
        finally:
            if self._searching:
                torch.nn.Module.__call__ = self._search
        if again and self._searching:
            self._follow(module)
        if first or again:
            self._step(_device_of(module))
        return output

    def _follow(self, model: Any) -> None:
        self.remove()
        self._called.clear()
        self._model, self._own_call = model, model._compiled_call_impl
        call, device = self._own_call or model._call_impl, _device_of(model)

        def watched(*args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            if not torch.compiler.is_compiling():
                self._step(device)
            return output

        # Module.compile uses this attribute too. A forward hook would be traced, and turn off fast paths.
        vars(model)["_compiled_call_impl"] = watched


WATCHERS: dict[str, Any] = {"batch": Batches, "forward": Forwards}


def _samples(batch: Any) -> int | None:
    return None if (first := first_tensor(batch)) is None else first.size(0)


def first_tensor(batch: Any) -> Any:
    """The first that holds samples, or None."""
    if isinstance(batch, torch.Tensor):
        return batch if batch.dim() and batch.size(0) else None
    if not isinstance(batch, (Mapping, list, tuple)):
        return None
    parts = batch.values() if isinstance(batch, Mapping) else batch
    return next((each for each in map(first_tensor, itertools.islice(parts, 8)) if each is not None), None)


def _has_weights(module: Any) -> bool:
    """Tells a model from a transform or a loss. A scripted module counts: it may hold them as constants."""
    if torch.utils.data.get_worker_info():
        return False
    is_script = isinstance(module, torch.jit.ScriptModule)
    return is_script or next(module.parameters(), None) is not None or bool(module.state_dict())


def _device_of(module: Any) -> Any:
    return working_device([*module.parameters(), *module.buffers()])
