"""Notes the modules and files that a process uses, so that a change to one of them reruns it.

An audit hook would see more, but Python would call it for every `id()`, and so for every hash of a tensor.
"""

from __future__ import annotations

import builtins
import io
import os
import sys
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from typing import Any

from . import TOUCHED, append_line
from .patching import replaces, watch

_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_NOT_THE_JOBS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


def is_the_users(path: str) -> bool:
    """Whether a file belongs neither to Python, nor to an installed package, nor to the probe."""
    return not (path.startswith(("<", *_NOT_THE_JOBS)) or any(part in path for part in _INSTALLED))


class Touched:
    """Notes modules wherever they are, other files under `roots`, and the `forbidden` files in any case."""

    def __init__(self, folder: str, roots: list[str], forbidden: list[str]) -> None:
        self._folder, self._forbidden = folder, set(forbidden)
        self._roots = tuple(os.path.join(root, "") for root in roots)
        self._seen: set[tuple[str, str]] = set()

    def watch(self) -> None:
        if os.path.isfile(sys.argv[0]):
            self._note("module", sys.argv[0])
        self._watch_loader(SourceFileLoader, "get_code")
        self._watch_loader(ExtensionFileLoader, "create_module")
        vars(builtins)["open"] = watch(io, "open", self._opened)
        watch(io, "open_code", lambda path: self._note("module", path) if path.endswith(".py") else None)
        for name in ("listdir", "scandir"):
            watch(os, name, self._listed)

    def watch_torch(self, torch: Any) -> None:
        # It writes from C++.
        torch.save = watch(torch.serialization, "save", lambda _, f, *__, **___: self._note("written", f))
        # Installed packages are tracked by the folders that hold them, not file by file.
        self._write("module", torch.version.__file__)
        for entry in sys.path:
            self._write("packages", os.path.abspath(entry))

    def _watch_loader(self, loader: type, method: str) -> None:
        original = getattr(loader, method)

        @replaces(loader, method)
        def watched(instance: Any, *args: Any, **kwargs: Any) -> Any:
            self._note("module", instance.path)
            return original(instance, *args, **kwargs)

    def _opened(self, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        self._note("written" if set(mode) & set("wax") else "read", file)

    def _listed(self, path: Any = ".") -> None:
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(str(__package__)):
            frame = frame.f_back
        # These list the folders on sys.path to find packages, not data.
        if not frame.f_globals.get("__name__", "").startswith(("importlib", "pkgutil", "pkg_resources")):
            self._note("listed", path)

    def _note(self, kind: str, path: Any) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(path))
        if self._forbidden and (real := os.path.realpath(path)) in self._forbidden:
            self._write(kind, real)
        if not is_the_users(inside := path + os.sep):
            return
        if kind == "read" and ("written", path) in self._seen:  # The run's own output is no input.
            return
        if kind == "module" or inside.startswith(self._roots):
            self._write(kind, path)

    def _write(self, kind: str, path: str) -> None:
        if (kind, path) in self._seen:
            return
        self._seen.add((kind, path))
        append_line(self._folder, TOUCHED, [kind, path])
