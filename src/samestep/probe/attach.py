"""Starts the probe in a new interpreter, without importing torch before the job does."""

from __future__ import annotations

import json
import os
from typing import Any

from . import FOLDER_VARIABLE, SETTINGS, controls
from .patching import after_import
from .touched import Touched


def attach() -> None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return
    with open(os.path.join(folder, SETTINGS)) as file:
        settings = json.load(file)
    touched = Touched(folder, settings["roots"])
    touched.watch()
    if settings["protection"]:
        from .protection import protect

        protect(**settings["protection"])

    def start_recording(torch: Any) -> None:
        from . import hooks, recorder

        touched.watch_torch(torch)
        if settings["open_loop"]:
            from .openloop.hooks import install

            install(folder, settings["steps"], settings["open_loop"])
        else:
            hooks.install(recorder.Recorder(folder, settings["steps"]))

    after_import("torch", start_recording)
    controls.apply(**settings["controls"])
