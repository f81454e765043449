"""Starts the probe in a new interpreter, without importing torch before the job does."""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Callable
from typing import Any

from . import FOLDER_VARIABLE, SETTINGS, controls, garbage, kernels, trailing, uploads
from .patching import after_import
from .touched import Touched


def attach() -> None:
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        return
    with open(os.path.join(folder, SETTINGS)) as file:
        settings = json.load(file)
    if settings["leaves_nothing"]:
        garbage.exit_faster()
    if settings["trails"]:
        trailing.hold_back(folder)
    turns = settings["turns"]
    start = _taking_turns(settings["step"], **turns) if turns else _recording(folder, settings)
    if not settings["serving"]:  # A server's clients send their requests as POSTs.
        uploads.intercept()
        after_import("http.client", lambda client: _spare_downloads(client, folder, settings["downloads"]))
    kernels.keep(settings["compilers"])
    after_import("torch.utils.cpp_extension", lambda module: _keep_extensions(module, settings["extensions"]))
    if settings["step"] != "process":
        garbage.import_faster(is_timed=not settings["spec"])
    after_import("torch", start)
    if settings["spec"] and settings["spec"]["scrutiny"]:
        from .check.start import install

        install(folder, settings["spec"]["scrutiny"])
    controls.apply(**settings["controls"])
    if settings["watches_lines"]:
        from . import lines

        lines.install(folder)


def _spare_downloads(client: Any, folder: str, stores: list[str]) -> None:
    from . import downloads

    downloads.install(client, folder, stores)


def _keep_extensions(module: Any, cache: str) -> None:
    from . import extensions

    extensions.keep(module, cache)


def _recording(folder: str, settings: dict[str, Any]) -> Callable[[Any], None]:
    touched = Touched(folder, **settings["watched"])
    touched.watch()

    def start(torch: Any) -> None:
        from . import process, recorder

        touched.watch_torch(torch)
        process.keep_peaks()
        if settings["serving"]:
            atexit.register(process.describe_server, folder)
        elif settings["step"] != "process":
            observers = _observers(folder, settings)
            recorder.Recorder(folder, settings["steps"], observers, settings["by_hand"]).install(
                settings["step"]
            )

    return start


def _observers(folder: str, settings: dict[str, Any]) -> list[Any]:
    if settings["profiling"]:
        from .profiling.profiler import Profiler

        return [Profiler(folder, settings["profiling"]["skipped"], settings["step"] == "optimizer")]
    if settings["spec"]:
        from .setup import set_up

        return set_up(folder, settings["steps"], settings["spec"], settings["keep_in"], settings["trails"])
    return []


def _taking_turns(step: str, address: str, beside: dict[str, str] | None) -> Callable[[Any], None]:
    def start(torch: Any) -> None:
        if step != "process":
            from . import turns

            turns.install(address, step)

    if beside:
        from . import freezing

        freezing.prepare(**beside)
    return start
