"""File locks. The kernel drops them when their holder dies, so none is ever left behind."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from samestep.common.errors import UserError
from samestep.common.text import say

MACHINE_LOCK_VARIABLE = "SAMESTEP_MACHINE_LOCK"


def lock_project(path: Path) -> None:
    """Hold the project until this process ends, or refuse."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    if not _takes(descriptor, fcntl.LOCK_EX):
        holder = os.read(descriptor, 20).decode(errors="replace").strip() or "unknown"
        os.close(descriptor)
        raise UserError(f"Another run is active in this project (process {holder}). Wait for it, or stop it.")
    os.ftruncate(descriptor, 0)
    os.write(descriptor, b"%d\n" % os.getpid())


@contextmanager
def machine_lock(exclusive: bool, on_wait: Callable[[str], None] = say) -> Iterator[int]:
    """Timed jobs hold it alone and all others share it, across projects and users.

    Before any wait, `on_wait` gets a sentence that names the holder.
    """
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    with _open_shared("") as descriptor:
        if not _takes(descriptor, mode):
            # The lock itself tells that, even of a holder in another container.
            kind = "an untimed" if _takes(descriptor, fcntl.LOCK_SH) else "a timed"
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            on_wait(f"waiting for {kind} job on this machine, {holders_of(descriptor)}")
            fcntl.flock(descriptor, mode)
        yield descriptor


@contextmanager
def part_lock(name: str) -> Iterator[tuple[int, bool]]:
    """The descriptor for a part of the machine, such as a GPU, and whether it was free and is now held."""
    with _open_shared(f".{name}") as descriptor:
        yield descriptor, _takes(descriptor, fcntl.LOCK_EX)


def holders_of(*descriptors: int) -> str:
    from samestep.run import holders  # Here, because it imports most of this package.

    return holders.described(*descriptors)


def _takes(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _open_shared(suffix: str) -> Iterator[int]:
    # Not under TMPDIR, which differs between users and cluster jobs.
    path = os.environ.get(MACHINE_LOCK_VARIABLE, "/tmp/samestep-machine.lock") + suffix
    try:
        # In a sticky folder, O_CREAT is refused on another user's file.
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o444)
        os.fchmod(descriptor, 0o444)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
