"""Tells a listener of each line of the user's own files that runs."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

from .patching import after_import, replaces, uncompiled
from .touched import is_the_users

Listener = Callable[[Any, str], None]
"""Gets the frame, and "line" before a line or "return" after a function's last."""
_tracer: list[Any] = []


def install(listener: Listener, on_compile: Callable[[], None] = lambda: None) -> None:
    """Lines in a compiled graph do not run."""
    wanted: dict[str, bool] = {}
    tell, judge = _outside_compiler(listener), _outside_compiler(lambda file, _: is_the_users(file))

    @uncompiled
    def on_line(frame: Any, event: str, _: Any) -> Any:
        if event != "exception":
            tell(frame, event)
        return on_line

    @uncompiled
    def on_call(frame: Any, event: str, _: Any) -> Any:
        if (is_wanted := wanted.get(file := frame.f_code.co_filename)) is None:
            is_wanted = wanted[file] = judge(file, event)
        return on_line if is_wanted else None

    _spare_imports()
    after_import("torch._dynamo.convert_frame", lambda module: _spare_compiling(module, on_compile))
    _tracer.append(on_call)
    threading.settrace(on_call)
    watch(True)


def watch(is_on: bool) -> None:
    if _tracer and (sys.gettrace() is None) == is_on:
        sys.settrace(_tracer[0] if is_on else None)


def shown(file: str) -> str:
    """A path as a verdict gives it: from the working folder or from its package, or else only its name."""
    inside = os.path.relpath(file.rpartition("-packages/")[2] if "-packages/" in file else file)
    return os.path.basename(file) if inside.startswith("..") else inside


def _outside_compiler(function: Any) -> Any:
    @uncompiled
    def call(first: Any, second: Any) -> Any:
        frames = sys.modules.get("torch._C._dynamo.eval_frame")
        earlier = frames.set_eval_frame(None) if frames else None
        try:
            return function(first, second)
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


def _spare_compiling(module: Any, on_compile: Callable[[], None]) -> None:
    original = module._compile

    @replaces(module, "_compile")
    def _compile(*args: Any, **kwargs: Any) -> Any:
        with _tracing(False):
            on_compile()
            return original(*args, **kwargs)
