"""How much more memory this machine can give."""

import contextlib
import re
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def available_bytes() -> int:
    found = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    room = [int(found[1]) * 1024 if found else 0]
    own = re.search(r"(?m)^0::/(.*)", Path("/proc/self/cgroup").read_text())
    group = Path(own[1] if own else "")
    for folder in (_CGROUPS / each for each in (group, *group.parents)):
        # A group without a limit says "max".
        with contextlib.suppress(OSError, ValueError):
            held = re.findall(r"(?m)^(?:anon|shmem) (\d+)", (folder / "memory.stat").read_text())
            room.append(int((folder / "memory.max").read_text()) - sum(map(int, held)))
    return min(room)
