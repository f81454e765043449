"""Spares a job the garbage collector's work on torch's import, which is a third of a short run."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from . import GUARD_VARIABLE
from .patching import after_import

_frozen_modules: list[weakref.ref[Any]] = []


def import_faster(is_timed: bool) -> None:
    for name in ("torch", "torch._dynamo", "torchvision"):
        after_import(name, lambda _: None, _collecting_once if is_timed else _freezing)


def exit_faster() -> None:
    """For a job whose files are all thrown away. One that only a cycle of objects holds is not flushed."""
    atexit.register(_leave_garbage)


def live_modules() -> list[Any]:
    """Every module in the process. The hooks see a script's optimizers, but not its models."""
    if not (module_class := getattr(sys.modules.get("torch.nn"), "Module", None)):
        return []
    objects = [*(each() for each in _frozen_modules), *gc.get_objects()]
    modules = {id(each): each for each in objects if issubclass(type(each), module_class)}
    return [module for module in modules.values() if "_buffers" in vars(module)]


def thaw(phase: str = "start", info: Any = None) -> None:
    """Undoes the freezing. The collector calls this too, so that a full collection frees what it should."""
    if thaw in gc.callbacks and phase == "start" and (info is None or info["generation"] == 2):
        gc.callbacks.remove(thaw)
        gc.unfreeze()


@contextlib.contextmanager
def _collecting_once() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.collect()  # Now, so that the delayed work does not slow down a timed step.
            gc.enable()


@contextlib.contextmanager
def _freezing() -> Iterator[None]:
    """Hides the import's objects from the collector, and so from each search for modules."""
    if not gc.isenabled():
        yield
        return
    gc.callbacks[:] = [each for each in gc.callbacks if each is not thaw]
    gc.collect()  # The import's own collections would have freed a model that the script has dropped.
    gc.disable()
    _frozen_modules[:] = map(weakref.ref, live_modules())
    try:
        yield
    finally:
        gc.freeze()
        gc.callbacks.append(thaw)
        atexit.register(thaw)
        gc.enable()


def _leave_garbage() -> None:
    # A later process may read a child's files, and a process group must be taken down.
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed and distributed.is_available() and distributed.is_initialized()
    if str(os.getppid()) == os.environ.get(GUARD_VARIABLE) and not has_group:
        gc.freeze()
