"""Finds, adopts and ends processes. Standard library only."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterator

_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_START_TIME = 19
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Keep descendants below this process even when their parents die, as torchrun's ranks need."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextlib.contextmanager
def disowning() -> Iterator[None]:
    """An orphan made meanwhile is not adopted, and so outlives `kill_descendants`."""
    adopting = ctypes.c_int()
    _libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(adopting), 0, 0, 0)
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    try:
        yield
    finally:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, adopting.value, 0, 0, 0)


def shell_code(code: int) -> int:
    """An exit code as a shell gives it. Python gives the negated number of a fatal signal."""
    return code if code >= 0 else 128 - code


def process_status(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def identity(pid: int) -> str | None:
    """The id and start time of a live process, or None. The id alone could be reused."""
    status = process_status(pid)
    return f"{pid}:{int(status[_START_TIME])}" if status and status[0] not in b"ZX" else None


def is_alive(known: str) -> bool:
    return identity(int(known.partition(":")[0])) == known


def descendants(ancestor: int) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if status := process_status(name):
            children.setdefault(int(status[1]), []).append(int(name))
    found = [ancestor]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def kill_descendants() -> None:
    # Parents first, so that none reacts to a child's death. Repeated, because one may fork meanwhile.
    while pids := descendants(os.getpid()):
        killed = False
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killed = True
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not killed:
            return
        time.sleep(0.01)
