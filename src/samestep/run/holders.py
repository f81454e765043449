"""Names the processes that hold a lock, for a job that has to wait."""

import contextlib
import os
import pwd
import shlex
from pathlib import Path

from samestep.common.text import spelt
from samestep.run.job import Job
from samestep.run.privacy import Scrubber

_LONGEST_COMMAND = 200


def described(*descriptors: int) -> str:
    """Who holds these open files, such as "process 12 of ada: samestep compare a b"."""
    inodes, pids = [f":{os.fstat(each).st_ino}" for each in descriptors], []
    with contextlib.suppress(OSError):
        # A waiter's line has one more field. The device is left out, as btrfs and overlays give stat another.
        rows = map(str.split, Path("/proc/locks").read_text().splitlines())
        pids = [row[4] for row in rows if row[1] == "FLOCK" and row[5].endswith(tuple(inodes))]
    if not (named := [*filter(None, map(_process, dict.fromkeys(pids)))]):
        return "a process that cannot be seen from here, as in another container"
    return named[0] + (f" (and {len(named) - 1} more)" if named[1:] else "")


def _process(pid: str) -> str | None:
    folder, env = Path("/proc", pid), dict(os.environ)
    try:
        user, argv = str(folder.stat().st_uid), _strings(folder / "cmdline")
    except OSError:
        return None
    with contextlib.suppress(KeyError):
        user = pwd.getpwuid(int(user)).pw_name
    with contextlib.suppress(OSError):
        env |= dict(each.partition("=")[::2] for each in _strings(folder / "environ"))
    if argv[1:] and os.path.basename(argv[1]) == "samestep":
        argv[:2] = ["samestep"]
    command = Scrubber(Job(_with_inner_words(argv), 0), Path("/"), env).text(" ".join(argv))
    return spelt(f"process {pid} of {user}: {command[:_LONGEST_COMMAND]}")


def _strings(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).rstrip("\0").split("\0")


def _with_inner_words(words: list[str]) -> list[str]:
    """An argument may be a whole command, with secret flags of its own."""
    found = [*words]
    for word in words:
        try:
            inner = shlex.split(word)
        except ValueError:
            inner = word.split()
        found += _with_inner_words(inner) if inner != [word] else []
    return found
