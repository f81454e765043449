"""Starts the probe in a new interpreter, without importing torch before the job does."""

from __future__ import annotations

import importlib.abc
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import FOLDER_VARIABLE, SETTINGS
from .touched import Touched


def attach() -> None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return
    with open(os.path.join(folder, SETTINGS)) as file:
        settings = json.load(file)
    touched = Touched(folder, settings["roots"])
    touched.watch()

    def start_recording() -> None:
        from . import hooks, recorder

        touched.note_installation(sys.modules["torch.version"].__file__ or "")
        hooks.install(recorder.Recorder(folder, settings["steps"]))

    sys.meta_path.insert(0, _AfterTorchImport(start_recording))


class _AfterTorchImport(importlib.abc.MetaPathFinder):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            # Not sooner: libraries look torch up without importing it.
            sys.meta_path.remove(self)
            self._callback()

        loader.exec_module = execute_then_call
        return spec
