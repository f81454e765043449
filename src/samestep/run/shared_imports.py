"""Imports for many jobs at once, and notices where a job of its own would have found something else."""

import builtins
import contextlib
import gc
import io
import os
import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from samestep.probe.touched import is_the_users
from samestep.run import caches
from samestep.run.preamble import ALWAYS_SHARED

# Each job has its own value of these.
_OF_EACH_JOB = ("PATH", "PYTHONPATH", "PWD", "OLDPWD", "TMPDIR", "SHLVL", "_", *caches.COMPILERS)
# Compiled code reads these as it is loaded, which cannot be watched.
_READ_UNSEEN = ("OMP_", "MKL_", "KMP_", "GOMP_", "OPENBLAS_", "ATEN_", "TORCH_CPP_")
_SETTING = ("__setitem__", "__delitem__", "setdefault", "update", "pop")


class UnshareableError(BaseException):
    """Not an Exception, which the library might catch."""


class Libraries(NamedTuple):
    statements: list[str]
    folder: str
    """The job's working folder."""
    path: list[str]
    """Its PYTHONPATH, on which a library may look for packages that it can do without."""
    may_draw: bool
    """A fork is seeded only after the imports. If one draws random numbers, the script gets other ones."""


class Imports:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.variables: dict[str, str] = {}
        """Those that the imports have set."""
        self._read: dict[str, str | None] = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS")}
        """The variables that the imports have read, with the values that they found."""
        self._read_by_torch: dict[str, str | None] = {}
        self._set_by_script: set[str] = set()
        self._copies: list[tuple[dict[str, Any], str, Any, list[tuple[dict[str, Any], str]]]] = []
        """The functions of torch or Python that a library has under a name of its own, with their homes."""

    def import_torch(self) -> None:
        with self._importing():
            # Each optimizer imports dynamo.
            exec("import torch, torch._dynamo, torchvision", {})
        self._read_by_torch = dict(self._read)

    def import_libraries(self, asked: Libraries, on_statement: Callable[[], object]) -> None:
        """Raises if a statement does what a fork would not inherit, or what must happen under protection."""
        known, states, read = set(sys.modules), _random_states(), self._read_by_torch
        sys.path[1:1] = asked.path
        for statement in asked.statements:
            on_statement()
            before = dict(self.variables)
            with self._importing(), _pretending_to_work_in(asked.folder):
                exec(statement, {"os": os})
            if is_setting := statement.startswith("os."):
                self._set_by_script |= self.variables.keys() - before.keys()
            is_late = is_setting and any(name.startswith(_READ_UNSEEN) for name in self._set_by_script)
            is_late |= any(
                read.get(name, own) != own for name, own in self.variables.items() - before.items()
            )
            files = (
                getattr(sys.modules[name], "__dict__", {}).get("__file__")
                for name in sys.modules.keys() - known
            )
            has_users = any(each and os.path.isabs(each) and is_the_users(each) for each in files)
            if is_late or has_users or _has_company() or not (asked.may_draw or _random_states() == states):
                raise UnshareableError
        del sys.path[1 : 1 + len(asked.path)]
        # The script sets its own again.
        self.variables = {
            name: each for name, each in self.variables.items() if name not in self._set_by_script
        }
        self._find_copies()

    def suit(self, env: Mapping[str, str]) -> bool:
        """Whether the imports would have gone the same way with these variables."""
        ours = self.variables.keys() | self._set_by_script
        return all(env.get(name) == own for name, own in self._read.items() if name not in ours)

    def watch_variables(self, on_change: Callable[[str], None]) -> None:
        """A script may set one for a part of torch that it would import only later."""
        pid, read = os.getpid(), self._read_by_torch

        def watched(original: Any) -> Any:
            def change(key: Any, *given: Any) -> None:
                name, value = os.fsdecode(key), next(map(os.fsdecode, given), None)
                # Libraries clear all variables for a moment, and then put them back.
                is_read = name in read and value is not None
                is_read = is_read or (
                    (name in read or name.startswith(_READ_UNSEEN)) and _is_set_by_the_user()
                )
                if is_read and os.getpid() == pid and value != read.get(name, os.environ.get(name)):
                    on_change(name)
                original(key, *given)

            return change

        os.putenv, os.unsetenv = watched(os.putenv), watched(os.unsetenv)

    def pass_on_patches(self) -> None:
        """A library that is imported after the probe has patched torch gets the patched functions."""
        for names, name, original, homes in self._copies:
            patched = (home[key] for home, key in homes if home.get(key, original) is not original)
            names[name] = next(patched, names[name])

    @contextlib.contextmanager
    def _importing(self) -> Iterator[None]:
        kind: Any = type(os.environ)
        before, began, look_up = dict(os.environ), time.monotonic(), kind.__getitem__

        def noting(variables: Any, name: Any) -> Any:
            is_of_all = sys._getframe(1).f_code.co_name in ("copy", "__iter__")
            if isinstance(name, str) and not (
                is_of_all or name in _OF_EACH_JOB or name.startswith("SAMESTEP_")
            ):
                value = variables._data.get(os.fsencode(name))
                self._read.setdefault(name, None if value is None else os.fsdecode(value))
            return look_up(variables, name)

        gc.disable()
        kind.__getitem__ = noting
        try:
            yield
        finally:
            kind.__getitem__ = look_up
        # A collection in a fork would copy every page of the heap, in the middle of some step.
        gc.freeze()
        gc.enable()
        self.seconds += time.monotonic() - began
        self.variables |= dict(os.environ.items() - before.items())

    def _find_copies(self) -> None:
        homes: dict[int, list[tuple[dict[str, Any], str]]] = {}
        copies = []
        for module, own in [*sys.modules.items()]:
            top, names = module.partition(".")[0], vars(own) if isinstance(own, ModuleType) else {}
            for name, value in [*names.items()]:
                if top in ALWAYS_SHARED or top in sys.stdlib_module_names:
                    homes.setdefault(id(value), []).append((names, name))
                elif callable(value) and top != "samestep" and not top.startswith("_samestep"):
                    copies.append((names, name, value))
        self._copies = [(*each, homes[id(each[2])]) for each in copies if id(each[2]) in homes]
        gc.freeze()


@contextlib.contextmanager
def _pretending_to_work_in(folder: str) -> Iterator[None]:
    """A library may note the working folder. It may neither use its files nor reach the network."""

    def refuse_file(path: Any, *_: Any, **__: Any) -> None:
        whole = "" if isinstance(path, int) else os.path.abspath(os.fsdecode(path))
        if whole.startswith(folder + os.sep) and is_the_users(whole):
            raise UnshareableError

    def refuse(*_: Any, **__: Any) -> None:
        raise UnshareableError

    stand_ins: list[tuple[Any, str, Callable[..., Any]]] = [
        (os, "getcwd", lambda: folder),
        (os, "mkdir", refuse_file),
        (os, "open", refuse_file),
        (builtins, "open", lambda file, *_, **__: refuse_file(file)),
        (io, "open", lambda file, *_, **__: refuse_file(file)),
        (socket, "getaddrinfo", refuse),
    ]
    originals = {(module, name): getattr(module, name) for module, name, _ in stand_ins}

    def patched(module: Any, name: str, stand_in: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not originals:  # A library has kept it.
                return getattr(module, name)(*args, **kwargs)
            return stand_in(*args, **kwargs) or originals[module, name](*args, **kwargs)

        return call

    for module, name, stand_in in stand_ins:
        setattr(module, name, patched(module, name, stand_in))
    try:
        yield
    finally:
        while originals:
            (module, name), original = originals.popitem()
            setattr(module, name, original)


def _random_states() -> object:
    numpy, torch = sys.modules["numpy.random"].get_state(), sys.modules["torch"].get_rng_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2], torch.tolist()


def _has_company() -> bool:
    """A fork has neither the threads nor the children of its parent."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return threading.active_count() > 1
    return True


def _is_set_by_the_user() -> bool:
    frame: Any = sys._getframe(2)
    while frame.f_code.co_name in _SETTING and frame.f_back:
        frame = frame.f_back
    return is_the_users(frame.f_code.co_filename)
