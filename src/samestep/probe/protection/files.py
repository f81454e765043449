"""Sends a script's writes to a shadow of the file system, where the script finds them again.

A real file that one process deletes stays visible to the job's other processes.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import itertools
import os
import shutil
import threading
from collections.abc import Callable
from typing import Any

from ..patching import Replacement, after_import

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Shadow:
    def __init__(self, root: str, writable: list[str]) -> None:
        self._root = root
        self._writable = tuple(os.path.join(path, "") for path in writable)
        self._inside = threading.local()
        self._deleted: tuple[str, ...] = ()

    def install(self) -> None:
        def redirect(module: Any, name: str, place: Callable[..., Any], position: int, key: str) -> Any:
            return Replacement(module, name, functools.partial(self._redirected, place, position, key))

        vars(builtins)["open"] = redirect(io, "open", self._for_open, 0, "file")
        redirect(os, "open", self._for_os_open, 0, "path")
        for name in ("stat", "lstat", "access", "readlink", "listxattr", "chdir"):
            redirect(os, name, self._for_reading, 0, "path")
        for name in ("chmod", "utime", "truncate"):
            redirect(os, name, self._for_changing, 0, "path")
        redirect(os, "mkdir", self._for_making, 0, "path")
        # Not `_for_making`: a real link there may be one that the script believes it has deleted.
        redirect(os, "symlink", self._for_writing, 1, "dst")
        for module, name in ((os, "remove"), (os, "unlink"), (os, "rmdir"), (shutil, "rmtree")):
            Replacement(module, name, functools.partial(self._outermost, self._remove))
        for name in ("rename", "replace", "link"):
            Replacement(os, name, functools.partial(self._outermost, self._move))
        Replacement(os, "listdir", functools.partial(self._outermost, self._list))
        Replacement(os, "scandir", functools.partial(self._outermost, self._scan))

        # These write from C++ and Rust.
        def in_torch(torch: Any) -> None:
            torch.save = redirect(torch.serialization, "save", self._for_writing, 1, "f")
            redirect(torch.jit, "save", self._for_writing, 1, "f")
            scripted = torch.jit.RecursiveScriptModule
            save = functools.partial(self._redirected, self._for_writing, 1, "f", scripted.save)
            scripted.save = lambda *args, **kwargs: save(*args, **kwargs)

        def in_safetensors(safetensors: Any) -> None:
            redirect(safetensors, "serialize_file", self._for_writing, 1, "filename")
            redirect(safetensors, "safe_open", self._for_reading, 0, "filename")

        after_import("torch", in_torch)
        after_import("safetensors", in_safetensors)

    def _outermost(self, method: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The shadow's own calls go to the real file system."""
        if getattr(self._inside, "now", False):
            return function(*args, **kwargs)
        self._inside.now = True
        try:
            return method(function, *args, **kwargs)
        finally:
            self._inside.now = False

    def _redirected(
        self, place: Any, position: int, key: str, function: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        def choose(_: Any, path: Any) -> Any:
            return place(path, *args[position + 1 :], **{k: v for k, v in kwargs.items() if k != key})

        if not getattr(self._inside, "now", False):
            if len(args) > position:
                chosen = self._outermost(choose, None, args[position])
                args = (*args[:position], chosen, *args[position + 1 :])
            if key in kwargs:
                kwargs[key] = self._outermost(choose, None, kwargs[key])
        return function(*args, **kwargs)

    def _places(self, path: Any, dir_fd: int | None = None) -> tuple[str, str] | None:
        """The real path and its shadow, unless the path may be written or is no path."""
        if not isinstance(path, (str, bytes, os.PathLike)) or not path:
            return None
        base = os.getcwd() if dir_fd is None else os.readlink(f"/proc/self/fd/{dir_fd}")
        folder, name = os.path.split(os.path.normpath(os.path.join(base, os.fsdecode(path))))
        real = os.path.join(os.path.realpath(folder), name)
        if os.path.join(real, "").startswith(self._writable):
            return None
        return real, self._root + real

    def _shows(self, real: str) -> bool:
        """Whether the script takes a real file or folder to be there."""
        return os.path.lexists(real) and not os.path.join(real, "").startswith(self._deleted)

    def _for_reading(self, path: Any, /, *_: Any, dir_fd: int | None = None, **__: Any) -> Any:
        is_changed = self._deleted or os.access(self._root, os.F_OK)
        if not is_changed or not (places := self._places(path, dir_fd)):
            return path
        real, shadow = places
        if os.path.join(real, "").startswith(self._deleted):
            return shadow
        return shadow if os.path.lexists(shadow) and not os.path.isdir(real) else path

    def _for_writing(self, path: Any, /, *_: Any, dir_fd: int | None = None, **__: Any) -> Any:
        if not (places := self._places(path, dir_fd)):
            return path
        real, shadow = places
        if self._shows(os.path.dirname(real)):
            os.makedirs(os.path.dirname(shadow), exist_ok=True)
        # A link that the script made must not lead a write back to the real files.
        if os.path.islink(shadow):
            os.unlink(shadow)
        return shadow

    def _for_changing(self, path: Any, /, *_: Any, dir_fd: int | None = None, **__: Any) -> Any:
        shadow, places = self._for_writing(path, dir_fd=dir_fd), self._places(path, dir_fd)
        if places and self._shows(places[0]) and not os.path.lexists(shadow):
            if os.path.isdir(places[0]):
                os.makedirs(shadow, exist_ok=True)
            elif os.path.isfile(places[0]):
                shutil.copyfile(*places)
        return shadow

    def _for_making(self, path: Any, /, *_: Any, dir_fd: int | None = None, **__: Any) -> Any:
        places = self._places(path, dir_fd)
        # What exists is left for the real call to complain about.
        return path if places and self._shows(places[0]) else self._for_writing(path, dir_fd=dir_fd)

    def _for_open(self, path: Any, /, mode: str = "r", *_: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # It calls os.open, and tempfile's takes the path for a folder.
            return path
        if "w" in mode or "x" in mode:
            return self._for_writing(path)
        return self._for_changing(path) if "a" in mode or "+" in mode else self._for_reading(path)

    def _for_os_open(self, path: Any, /, flags: int = 0, *_: Any, **kwargs: Any) -> Any:
        if flags & (os.O_TRUNC | os.O_EXCL):
            return self._for_writing(path, **kwargs)
        return (self._for_changing if flags & _WRITE_FLAGS else self._for_reading)(path, **kwargs)

    def _remove(self, function: Any, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        if not (places := self._places(path, kwargs.get("dir_fd"))):
            return function(path, *args, **kwargs)
        real, shadow = places
        if os.path.lexists(shadow) or not self._shows(real):
            function(shadow, *args, **kwargs)
        if self._shows(real):
            self._deleted += (os.path.join(real, ""),)
        return None

    def _move(self, function: Any, /, src: Any, dst: Any, **kwargs: Any) -> Any:
        source, folder = self._places(src, kwargs.get("src_dir_fd")), kwargs.get("dst_dir_fd")
        if source and self._shows(source[0]) and os.path.isdir(source[0]):
            # A real folder may be huge. The move takes only what this run wrote into it.
            os.makedirs(source[1], exist_ok=True)
        src = self._for_changing(src, dir_fd=kwargs.get("src_dir_fd"))
        function(src, self._for_writing(dst, dir_fd=folder), **kwargs)
        if source and self._shows(source[0]) and function.__name__ != "link":
            self._deleted += (os.path.join(source[0], ""),)

    def _list(self, function: Any, /, path: Any = ".") -> Any:
        if not (places := self._overlaid(path)):
            return function(self._for_reading(path))
        return [entry.name for entry in self._merged(os.scandir, path, *places)]

    def _scan(self, function: Any, /, path: Any = ".") -> Any:
        if not (places := self._overlaid(path)):
            return function(self._for_reading(path))
        return _Entries(self._merged(function, path, *places))

    def _overlaid(self, path: Any) -> tuple[str, str] | None:
        """The places of a real folder whose content the script may have changed."""
        if isinstance(path, bytes) or not (places := self._places(path)):
            return None
        return places if self._shows(places[0]) and (self._deleted or os.path.isdir(places[1])) else None

    def _merged(self, scan: Any, path: Any, real: str, shadow: str) -> list[Any]:
        entries = {entry.name: entry for entry in scan(path) if self._shows(os.path.join(real, entry.name))}
        for entry in scan(shadow) if os.path.isdir(shadow) else ():
            if not (entry.name in entries and entry.is_dir()):
                entries[entry.name] = entry
        return list(entries.values())


class _Entries(itertools.chain, contextlib.AbstractContextManager):  # type: ignore[type-arg]
    """What os.scandir returns: an iterator that can be closed."""

    def close(self, *_: Any) -> None:
        pass

    __exit__ = close
