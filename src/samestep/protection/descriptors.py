"""Finds where a job has a real file open. Such a descriptor would not show what is written to the copy."""

import contextlib
import os
from collections.abc import Iterator

from samestep.common.processes import descendants


def holders(path: str) -> Iterator[tuple[int, int]]:
    """Each process of the job that has the file open, and the descriptor."""
    for pid in descendants(os.getpid()):
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{number}") == path:
                        yield pid, int(number)


def is_mapped(path: str) -> bool:
    """Whether a process of the job has mapped the file so that it expects to see changes."""
    for pid in descendants(os.getpid()):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            rows = (line.rstrip(b"\n").split(maxsplit=5) for line in maps)
            if any(row[1].endswith(b"s") and row[5:] == [os.fsencode(path)] for row in rows):
                return True
    return False


def position_and_flags(link: str) -> tuple[int, int]:
    """`link` is a descriptor's in /proc."""
    with open(link.replace("/fd/", "/fdinfo/")) as file:
        _, position, _, flags, *_ = file.read().split()
    return int(position), int(flags, 8)
