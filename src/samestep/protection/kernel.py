"""The system calls that Python's `os` lacks."""

import ctypes
import os

_PR_SET_NO_NEW_PRIVS = 38

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = libc.process_vm_readv.restype = libc.process_vm_writev.restype = ctypes.c_long


def checked(result: int, name: str | None = None) -> int:
    """Raises the error of a C function that failed. `name` says what it was applied to."""
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return result


def syscall(number: int, *arguments: object, name: str | None = None) -> int:
    wide = (ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)
    return checked(libc.syscall(ctypes.c_long(number), *wide), name)


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def forgo_privileges() -> None:
    """Landlock and seccomp bind only a process that cannot gain privileges, as it would through sudo."""
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
