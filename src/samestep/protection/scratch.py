"""The folders that hold a job's layers, and whether their disks have room."""

import contextlib
import os
import shutil

from samestep.protection.plan import SHARED_MEMORY, Plan, RefusalError, is_under

_LEAST_ROOM = 1 << 18
FULL_DISK_REMEDY = "Make room there, or set TMPDIR to a larger disk"


class Scratch:
    def __init__(self, plan: Plan) -> None:
        self._top = plan["scratch"]
        self.disk = f"{self._top}/layers"
        self.shared = f"{plan['probe']}/layers" if plan["is_spread"] else self.disk
        """Where all the job's nodes keep their changes."""
        self.memory = self.disk
        """Where the changes in /dev/shm go. A loader's batches pass through there, and CUDA pins them."""
        if os.access(SHARED_MEMORY, os.W_OK) and not is_under(self._top, [SHARED_MEMORY]):
            self.memory = _in_memory(self._top)
        self.sockets = f"{self.memory}/s"

    def make(self) -> None:
        for folder in (self.disk, self.shared, self.memory, self.sockets):
            os.makedirs(folder, 0o700, exist_ok=True)

    def require_room(self, size: int = 0, path: str | None = None) -> None:
        """`size` is that of the real file at `path`, which is about to be copied."""
        for folder in {self.disk, self.shared}:
            disk = os.statvfs(folder)
            is_out_of_inodes = disk.f_files and not disk.f_favail
            if disk.f_blocks and (disk.f_bavail * disk.f_frsize < size + _LEAST_ROOM or is_out_of_inodes):
                raise self.lack_of_room(path if size else None, folder)

    def lack_of_room(self, path: str | None, folder: str | None = None) -> RefusalError:
        place = os.path.dirname(os.path.dirname(folder or self.shared))
        state = f"has no room for its copy of {path}" if path else "is full"
        return RefusalError(f"the scratch disk at {place} {state}. {FULL_DISK_REMEDY}")


def delete_scratch(top: str) -> None:
    """Deletes a job's scratch folder, and its part in memory."""
    for folder in (_in_memory(top), top):
        delete_tree(folder)


def _in_memory(top: str) -> str:
    return f"{SHARED_MEMORY}/{os.path.basename(top)}"


def delete_tree(top: str) -> None:
    """Also where the job, or overlayfs, has taken a folder's permissions away."""
    with contextlib.suppress(OSError):
        os.chmod(top, 0o700)
    for folder, names, _ in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            with contextlib.suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)
