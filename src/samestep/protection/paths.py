"""Follows a path through its links as the kernel would for a job, whose files are not the guard's."""

import errno
import os
import re
import stat
from typing import Protocol

from samestep.protection import kernel

_MOST_LINKS = 40
_PROCESS_LINK = re.compile(r"/proc/\d+/.+")


class Files(Protocol):
    aliases: dict[str, str]
    """Folders that stand for other paths, as a link would."""

    def find(self, path: str) -> str:
        """Where the guard finds a file of the job's."""

    def shown(self, found: str) -> str:
        """The path by which the job knows a file that the kernel names, as it does in /proc."""


def resolve(path: str, follows: bool, thread: int, files: Files) -> tuple[str, list[str]]:
    """The absolute path without links, and each path that was passed on the way. Its end need not exist."""
    names, current, passed, links = path.split("/")[::-1], "/", list[str](), 0
    while names:
        if (name := names.pop()) in ("", ".", ".."):
            current = os.path.dirname(current) if name == ".." else current
            continue
        step, is_last = os.path.join(current, name), not any(names)
        step = f"/proc/{thread}" if step in ("/proc/self", "/proc/thread-self") else step
        passed.append(step)
        step = files.aliases.get(step, step)
        try:
            mode = os.lstat(found := files.find(step)).st_mode
        except FileNotFoundError:
            if is_last:
                return step, passed
            raise
        if stat.S_ISLNK(mode) and (follows or not is_last):
            if (links := links + 1) > _MOST_LINKS:
                raise kernel.error(errno.ELOOP)
            target = os.readlink(found)
            if _PROCESS_LINK.fullmatch(step):
                if is_last and is_only_a_descriptor(found):
                    return step, passed
                target = files.shown(target)
            names += target.split("/")[::-1]
            current = "/" if target.startswith("/") else current
        elif names and not stat.S_ISDIR(mode):
            raise kernel.error(errno.ENOTDIR)
        else:
            current = step
    return current, passed


def is_only_a_descriptor(link: str) -> bool:
    """Whether a link in /proc leads to what needs no protection: a pipe, or a file that is being written."""
    target = os.readlink(link)
    is_written = "/fd/" in link and os.lstat(link).st_mode & stat.S_IWUSR
    return bool(is_written) or not target.startswith("/") or target.endswith(" (deleted)")
