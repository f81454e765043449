"""The working directory of each redirected process.

The guard cannot make another process change its directory. So where the job enters a folder that exists
only in its layer, the guard remembers that folder, and starts the process's relative paths there.
"""

import os

from samestep.common.processes import descendants, identity, process_status
from samestep.protection.layer import renamed
from samestep.protection.request import Request


class WorkingDirectories:
    def __init__(self) -> None:
        self._known: dict[str | None, str | None] = {}
        """By each process's identity. None stands for the directory that the kernel knows."""

    def of(self, request: Request) -> str | None:
        return self._of(int(request.status("Tgid"))) if self._known else None

    def enter(self, request: Request, folder: str | None) -> None:
        if folder or self._known:
            self.settle()
            self._known[identity(int(request.status("Tgid")))] = folder

    def settle(self) -> None:
        """Has each process inherit its directory now, before its parent leaves that or ends."""
        for pid in descendants(os.getpid()):
            self._of(pid)

    def before_exit(self) -> None:
        if self._known:
            self.settle()

    def note_move(self, old: str, new: str) -> None:
        self._known = {who: folder and renamed(folder, old, new) for who, folder in self._known.items()}

    def _of(self, pid: int) -> str | None:
        if (who := identity(pid)) not in self._known:
            parent = int(status[1]) if (status := process_status(pid)) else 0
            self._known[who] = self._of(parent) if parent not in (0, os.getpid()) else None
        return self._known[who]
