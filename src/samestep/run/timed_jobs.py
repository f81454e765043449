"""How a job is changed to be timed: its allocator, and whether it starts as a fork."""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any

from samestep.run import sharing
from samestep.run.environment import has_gpu_driver, read_on_import
from samestep.run.job import Job

# glibc's malloc settles in each process into one of two modes, which differ by 12% and more.
STEADY_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_CHOOSES_ALLOCATOR = re.compile(r"\b(MALLOC_\w+|LD_PRELOAD|GLIBC_TUNABLES)=")
_IMPORTED = ("torch", "torchvision", "numpy")


def as_timed(job: Job, steady_allocator: bool) -> Job:
    """Sides are timed as their users run them."""
    env = STEADY_ALLOCATOR if steady_allocator else {}
    return dataclasses.replace(job, env=env | job.env, deterministic=False, dropout=True)


def chooses_allocator(job: Job) -> bool:
    """Whether the job sets malloc's options itself. They may then be what is being compared."""
    inherited = [name for name in os.environ if name.startswith("MALLOC_") and name != "MALLOC_ARENA_MAX"]
    assignments = [f"{name}=" for name in (*job.env, *inherited)]
    return any(map(_CHOOSES_ALLOCATOR.search, [*job.argv, *assignments]))


def as_fork(job: Job) -> Job:
    is_on_cpu = job.device == "any" and not has_gpu_driver()
    return dataclasses.replace(job, share_import=True, device="cpu" if is_on_cpu else job.device)


def can_fork(jobs: Sequence[Job]) -> bool:
    """They must be forks of one process, whose luck then cancels. Ranks that torchrun starts gain nothing."""
    settings = [({n: v for n, v in job.env.items() if read_on_import(n)}, job.threads) for job in jobs]
    is_plain = all(job.argv[0] != "torchrun" or job.share_import for job in jobs)
    return is_plain and settings[0] == settings[1] and all(sharing.can_share(as_fork(job)) for job in jobs)


def needs_own_import(changes: dict[str, Any]) -> bool:
    """Whether a script has set what torch reads on import, or has put another torch on its path."""
    shadows = (os.path.exists(f"{folder}/{name}") for folder in changes["folders"] for name in _IMPORTED)
    return any(map(read_on_import, changes["variables"])) or any(shadows)
