"""Notes which lines of the user's own files run in computed steps. See run/sources.py."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from . import LINES, output_path
from .patching import after_import, replaces, uncompiled
from .touched import is_the_users

COMPILED = ""
"""In the place of a file: torch.compile has run, and lines in its graphs were not seen."""
_tracer: list[Any] = []


def install(folder: str) -> None:
    wanted: dict[Any, bool] = {}
    seen: set[tuple[str, int]] = set()

    # torch.compile must not begin at these two, so they call nothing that is written in Python.
    @uncompiled
    def on_line(frame: Any, event: str, _: Any) -> Any:
        if (place := (frame.f_code.co_filename, frame.f_lineno)) not in seen and event == "line":
            seen.add(place)
            note(place)
        return on_line

    @uncompiled
    def on_call(frame: Any, event: str, _: Any) -> Any:
        if (is_wanted := wanted.get(file := frame.f_code.co_filename)) is None:
            is_wanted = wanted[file] = judge(file)
        return on_line if is_wanted else None

    def write(place: tuple[str, int]) -> None:
        with io.FileIO(output_path(folder, LINES), "a") as file:
            file.write(json.dumps([place[0] and os.path.abspath(place[0]), place[1]]).encode() + b"\n")

    note, judge = _outside_compiler(write), _outside_compiler(is_the_users)
    _spare_imports()
    after_import("torch._dynamo.convert_frame", lambda module: _spare_compiling(module, write))
    _tracer.append(on_call)
    threading.settrace(on_call)
    watch(True)


def watch(is_on: bool) -> None:
    if _tracer and (sys.gettrace() is None) == is_on:
        sys.settrace(_tracer[0] if is_on else None)


def _outside_compiler(function: Any) -> Any:
    @uncompiled
    def call(argument: Any) -> Any:
        frames = sys.modules.get("torch._C._dynamo.eval_frame")
        earlier = frames.set_eval_frame(None) if frames else None
        try:
            return function(argument)
        finally:
            if frames:
                frames.set_eval_frame(earlier)

    return call


@contextlib.contextmanager
def _tracing(is_on: bool) -> Iterator[None]:
    before = sys.gettrace()
    watch(is_on)
    try:
        yield
    finally:
        sys.settrace(before)


def _spare_imports() -> None:
    """Python runs at half its speed while it is traced."""
    execute = SourceFileLoader.exec_module

    @replaces(SourceFileLoader, "exec_module")
    def exec_module(loader: Any, module: Any) -> None:
        with _tracing(is_the_users(loader.path)):
            execute(loader, module)


def _spare_compiling(module: Any, write: Any) -> None:
    original = module._compile

    @replaces(module, "_compile")
    def _compile(*args: Any, **kwargs: Any) -> Any:
        with _tracing(False):
            write((COMPILED, 0))
            return original(*args, **kwargs)
