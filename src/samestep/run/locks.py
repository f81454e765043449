"""File locks. The kernel drops them when their holder dies, so none is ever left behind."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from samestep.common.errors import UserError

MACHINE_LOCK_VARIABLE = "SAMESTEP_MACHINE_LOCK"


def lock_project(path: Path) -> None:
    """Hold the project until this process ends, or refuse."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(descriptor, 20).decode(errors="replace").strip() or "unknown"
        os.close(descriptor)
        raise UserError(
            f"Another run is active in this project (process {holder}). Wait for it, or stop it."
        ) from None
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"%d\n" % os.getpid())


@contextmanager
def machine_lock(exclusive: bool, on_wait: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Timed jobs hold it alone and all others share it, across projects and users."""
    descriptor = _open_shared("")
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


def try_part(name: str) -> int | None:
    """Takes a part of the machine, such as a GPU, if it is free. Closing the descriptor gives it back."""
    descriptor = _open_shared(f".{name}")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _open_shared(suffix: str) -> int:
    # Not under TMPDIR, which differs between users and cluster jobs.
    path = os.environ.get(MACHINE_LOCK_VARIABLE, "/tmp/samestep-machine.lock") + suffix
    try:
        # In a sticky folder, O_CREAT is refused on another user's file.
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o444)
        os.fchmod(descriptor, 0o444)
        return descriptor
