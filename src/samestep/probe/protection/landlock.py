"""Has the kernel refuse the writes that Python cannot redirect: those of C code and of child programs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import struct

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14

_libc = ctypes.CDLL(None)


def version() -> int:
    """0 where the kernel has no Landlock, or a container hides it."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)))


def restrict_writes(writable: list[str]) -> None:
    """Binds this thread and all that it starts, so it must come before any other thread."""
    # Version 1 refuses every move between folders, which breaks the compilers' caches.
    if version() < 2:
        return
    on_files = _WRITE_FILE | (_TRUNCATE if version() >= 3 else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | _REFER
    ruleset = _libc.syscall(_CREATE_RULESET, struct.pack("=Q", on_folders), ctypes.c_size_t(8), 0)
    for path in writable:
        with contextlib.suppress(OSError):
            place = os.open(path, os.O_PATH)
            access = on_folders if stat.S_ISDIR(os.fstat(place).st_mode) else on_files
            _libc.syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, place), 0)
            os.close(place)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _libc.syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
