"""Puts a mark in the profiler's trace whenever a script comes to another line, module or part of its step.

The profiler's own `with_stack` would name only functions, and make every call in Python much slower.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
import sysconfig
import zlib
from linecache import getline
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .. import names
from ..patching import replaces, untraced
from .inputs import Inputs

PREFIX = "samestep: "
RECOMPUTATION = "recomputation"
OWN_LOADER = "loading data"
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_LIBRARY_FOLDERS = (_PACKAGE + os.sep, sysconfig.get_path("stdlib") + os.sep)
_OF_LIBRARIES = ("/site-packages/", "/dist-packages/", "/torchinductor_")
# A file's end, its functions, and the phase that lasts while one of them runs. No functions means all.
_PHASES: list[tuple[str, tuple[str, ...], str]] = [
    ("torch/nn/modules/module.py", ("_wrapped_call_impl",), "forward"),
    ("torch/utils/data/dataloader.py", ("__next__", "__iter__"), "data"),
    ("torch/autograd/__init__.py", ("backward", "grad"), "backward"),
    ("torch/optim/optimizer.py", ("wrapper", "zero_grad"), "optimizer"),
    ("torch/nn/utils/clip_grad.py", (), "optimizer"),
    ("torch/amp/grad_scaler.py", ("step", "unscale_", "update"), "optimizer"),
    ("torch/distributed/distributed_c10d.py", (), "communication"),
    ("torch/_dynamo/convert_frame.py", ("_compile",), "compiling"),
    ("torch/_inductor/compile_fx.py", ("compile_fx_inner",), "compiling"),
    ("probe/taps.py", ("watched",), "rest"),  # An optimizer's closure.
    ("probe/recorder.py", (), "probe"),
]
_USER = "user"
_LOADS = re.compile(r"_?(get|next|load|fetch|sample|read|make)_?\w*(batch|data)$")


class Place(NamedTuple):
    phase: str = "rest"
    module: str = ""
    source: str = ""
    """The line of the user's code that led here, as file:number."""
    line: int = 0
    """A checksum of that line's text, by which it is found in another version of the file."""
    is_in_library: bool = False


def mark(text: str) -> None:
    with torch._C._profiler._RecordFunctionFast(PREFIX + text):
        pass


def mark_recomputation() -> None:
    """With a stretch in the trace, because a GPU's backward runs in a thread whose lines are not followed."""
    if not (hook := getattr(importlib.import_module("torch.utils.checkpoint"), "_recomputation_hook", None)):
        return
    enter, leave = hook.__enter__, hook.__exit__

    @replaces(hook, "__enter__")
    def __enter__(own: Any) -> Any:
        own.stretch = torch._C._profiler._RecordFunctionFast(RECOMPUTATION)
        own.stretch.__enter__()
        return enter(own)

    @replaces(hook, "__exit__")
    def __exit__(own: Any, *error: Any) -> Any:
        own.stretch.__exit__(None, None, None)
        return leave(own, *error)


def line_at(file: str, number: int) -> tuple[str, int]:
    """A place's `source` and `line`."""
    near = os.path.relpath(file)
    name = os.path.basename(file) if near.startswith("..") else near
    return f"{name}:{number}", zlib.crc32(getline(file, number).strip().encode())


def is_users(file: str) -> bool:
    is_library = file.startswith(_LIBRARY_FOLDERS) or any(part in file for part in _OF_LIBRARIES)
    return not is_library and os.path.isfile(file)


class Places:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self.marks: dict[Place, str] = {}
        self._stack = [Place()]
        self._roles: dict[int, tuple[str, CodeType]] = {}
        self._lines: dict[tuple[str, int], tuple[str, int]] = {}
        self._modules: dict[int, str] = {}
        self._enter, self._in_frame = untraced(self._entered), untraced(self._moved)

    def start(self) -> None:
        # torch.compile would compile this function too, and `untraced` is too slow for every call.
        importlib.import_module("torch._dynamo.eval_frame").skip_code(Places._on_call.__code__)
        frames, frame = [], sys._getframe().f_back
        while frame:
            frames.append(frame)
            frame = frame.f_back
        for each in reversed(frames):
            each.f_trace = self._on_call(each, "call", None)
        sys.settrace(self._on_call)
        os.register_at_fork(after_in_child=self.stop)

    def stop(self) -> None:
        sys.settrace(None)

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        known = self._roles.get(id(frame.f_code))
        return None if (known and not known[0]) or self._stack[-1][0] == "compiling" else self._enter(frame)

    def _entered(self, frame: FrameType) -> Any:
        if id(code := frame.f_code) not in self._roles:
            self._roles[id(code)] = _role_of(code), code
        role, place = self._roles[id(code)][0], self._stack[-1]
        if not role:
            return None
        if role == _USER:
            place = self._at_line(place, frame)
            is_loader = place.phase == "rest" and _LOADS.match(code.co_name)
            place = place._replace(phase=OWN_LOADER) if is_loader else place
        else:
            frame.f_trace_lines = False
            place = self._in_module(place, frame) if role == "forward" else _in_phase(place, role)
        self._stack.append(place)
        self._mark()
        return self._in_frame

    def _moved(self, frame: FrameType, event: str, returned: Any) -> Any:
        if event == "line":
            self._stack[-1] = self._at_line(self._stack[-1], frame)
        elif event == "return" and self._stack[1:]:
            left = self._stack.pop()
            if left.phase == "data" != self._stack[-1].phase:
                self._inputs.see_batch(returned)
        self._mark()
        return self._in_frame

    def _at_line(self, place: Place, frame: FrameType) -> Place:
        if (key := (frame.f_code.co_filename, frame.f_lineno or 0)) not in self._lines:
            self._lines[key] = line_at(*key)
        return Place(place.phase, place.module, *self._lines[key])

    def _in_module(self, place: Place, frame: FrameType) -> Place:
        """A module can also be a loader's transform, or run again in a backward."""
        if place.phase not in ("rest", "forward"):
            return place
        module = (own := frame.f_locals)["self"]
        if id(module) not in self._modules:
            for name, each in module.named_modules():
                self._modules[id(each)] = names.canonical(f"{name}.") or type(each).__name__
        if not place.module:
            self._inputs.see_call(module, [own["args"], own["kwargs"]])
        return place._replace(phase="forward", module=self._modules[id(module)], is_in_library=True)

    def _mark(self) -> None:
        if (place := self._stack[-1]) not in self.marks:
            words = " ".join(filter(None, [place.source, place.phase, place.module]))
            self.marks[place] = f"{words} #{len(self.marks)}"
        mark(self.marks[place])


def _role_of(code: CodeType) -> str:
    for end, functions, phase in _PHASES:
        if code.co_filename.endswith(end) and (not functions or code.co_name in functions):
            return phase
    return _USER if is_users(code.co_filename) else ""


def _in_phase(place: Place, phase: str) -> Place:
    return place if place.phase == "probe" else place._replace(phase=phase, is_in_library=True)
