"""Has the kernel refuse the writes that Python cannot redirect: those of C code and of child programs.

The guard imports this file on its own, so it must import nothing from its package.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Sequence
from pathlib import PurePath

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4

_libc = ctypes.CDLL(None)


def version() -> int:
    """0 where the kernel has no Landlock, or a container hides it."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def is_usable() -> bool:
    """Version 1 refuses every move between folders, which breaks the compilers' caches."""
    return version() >= 2


def everything_but(paths: set[str]) -> list[str]:
    """The files and folders that cover all but these real paths. Landlock takes only a list to allow."""
    above = {str(parent) for path in paths for parent in PurePath(path).parents}
    found = set() if paths else {"/"}
    for folder in above:
        with contextlib.suppress(OSError):
            found |= {entry.path for entry in os.scandir(folder) if not entry.is_symlink()}
    return sorted(found - above - paths)


def restrict(writable: list[str], readable: Sequence[str] = ("/",)) -> None:
    """Binds this thread and all that it starts, so it must come before any other thread."""
    if not is_usable():
        return
    on_files = _WRITE_FILE | (_TRUNCATE if version() >= 3 else 0)
    writing = on_files | _REMOVE_AND_MAKE | _REFER
    ruleset = _libc.syscall(_CREATE_RULESET, struct.pack("=Q", writing | _READ_FILE), ctypes.c_size_t(8), 0)
    for path, access in [*((path, writing) for path in writable), *((path, _READ_FILE) for path in readable)]:
        with contextlib.suppress(OSError):
            place = os.open(path, os.O_PATH)
            if not stat.S_ISDIR(os.fstat(place).st_mode):
                access &= on_files | _READ_FILE
            _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, place), 0)
            os.close(place)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
