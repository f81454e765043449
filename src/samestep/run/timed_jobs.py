"""How a job is changed to be timed: its allocator, and whether it starts as a fork."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from samestep.run import preamble, sharing
from samestep.run.environment import read_on_import
from samestep.run.job import Job

# glibc's malloc settles in each process into one of two modes, which differ by 12% and more.
STEADY_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
_CHOOSES_ALLOCATOR = re.compile(r"\b(MALLOC_\w+|LD_PRELOAD|GLIBC_TUNABLES)=")


def as_timed(job: Job, steady_allocator: bool) -> Job:
    """Sides are timed as their users run them."""
    env = STEADY_ALLOCATOR if steady_allocator else {}
    return dataclasses.replace(job, env=env | job.env, deterministic=False, dropout=True)


def chooses_allocator(job: Job) -> bool:
    """Whether the job sets malloc's options itself. They may then be what is being compared."""
    inherited = [name for name in os.environ if name.startswith("MALLOC_") and name != "MALLOC_ARENA_MAX"]
    assignments = [f"{name}=" for name in (*job.env, *inherited)]
    return any(map(_CHOOSES_ALLOCATOR.search, [*job.argv, *assignments]))


def as_forks(jobs: Sequence[Job], root: Path) -> list[Job]:
    """They must be forks of one process, whose luck then cancels. So they share only what both import."""
    shared = preamble.common(*(preamble.of_job(job, root) for job in jobs))
    return [dataclasses.replace(job, share_import=True, preamble=shared) for job in jobs]


def can_fork(jobs: Sequence[Job]) -> bool:
    settings = [({n: v for n, v in job.env.items() if read_on_import(n)}, job.threads) for job in jobs]
    return settings[0] == settings[1] and all(map(sharing.can_share, jobs))


def has_another_torch(folders: list[str]) -> bool:
    """`folders` are those that a script has put on its path."""
    return any(os.path.exists(f"{folder}/{name}") for folder in folders for name in preamble.ALWAYS_SHARED)
