"""Makes each job's scratch folder. The guard deletes it, unless the guard itself is killed."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from samestep.protection.scratch import delete_scratch

_PREFIX, _LOCK = "samestep-", "in-use"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Not beside the log, which the job may delete. And the path of a socket in it must be short."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    try:
        with (folder / f"{_LOCK}.new").open("w") as lock:
            with contextlib.suppress(OSError):  # Without locks, it is never taken for abandoned.
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, folder / _LOCK)
            yield folder
    finally:
        delete_scratch(str(folder))


def delete_abandoned() -> None:
    """Deletes the folders of jobs whose launcher and guard were both killed."""
    for file in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with contextlib.suppress(OSError), file.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not file.parent.is_symlink() and file.parent.stat().st_uid == os.geteuid():
                delete_scratch(str(file.parent))
