"""Has the kernel refuse a process, and all that it starts, the files that it may not change or read."""

import contextlib
import os
import stat
import struct
from collections.abc import Collection, Iterable

from samestep.protection import kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 2, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0b1_1111_1111 << 4


def version() -> int:
    """0 where the kernel has no Landlock, or a container hides it."""
    try:
        return kernel.syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def is_usable() -> bool:
    """Whether it can bind a process that moves its files itself. Version 1 refuses moves between folders."""
    return version() >= 2


def folders_above(paths: Iterable[str]) -> set[str]:
    above = set()
    for path in paths:
        while (path := os.path.dirname(path)) not in above:
            above.add(path)
    return above


def everything_but(paths: Collection[str]) -> list[str]:
    """The files and folders that cover all but these real paths. Landlock takes only a list to allow."""
    above, found = folders_above(paths), set() if paths else {"/"}
    for folder in above:
        with contextlib.suppress(OSError):
            found |= {entry.path for entry in os.scandir(folder) if not entry.is_symlink()}
    return sorted(found.difference(above, paths))


def restrict(writable: Iterable[str], readable: Iterable[str]) -> None:
    """Binds this thread and all that it starts, so it must come before any other thread."""
    on_files = _WRITE_FILE | (_TRUNCATE if version() >= 3 else 0)
    writing = on_files | _REMOVE_AND_MAKE | (_REFER if is_usable() else 0)
    ruleset = kernel.syscall(_CREATE_RULESET, struct.pack("=Q", writing | _READ_FILE), 8, 0, name="Landlock")
    for path, access in [*((path, writing) for path in writable), *((path, _READ_FILE) for path in readable)]:
        with contextlib.suppress(OSError):
            place = os.open(path, os.O_PATH)
            try:
                if not stat.S_ISDIR(os.fstat(place).st_mode):
                    access &= on_files | _READ_FILE
                kernel.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, place), 0)
            finally:
                os.close(place)
    kernel.forgo_privileges()
    kernel.syscall(_RESTRICT_SELF, ruleset, 0, name="Landlock")
    os.close(ruleset)
