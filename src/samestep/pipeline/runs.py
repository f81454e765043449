"""Makes the workflow's runs, and stores each with the conditions that it was made under."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from samestep.common import paths, processes
from samestep.records.status import diagnose
from samestep.run.execution import FOLDER_PREFIX
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.result import Run, not_started

CANCELLED_VARIABLE = "SAMESTEP_CANCELLED"
"""Holds the cause, when a step stands in for a job that the cluster ended. The step then runs nothing."""


@contextlib.contextmanager
def cleaning_up(*logs: Path) -> Iterator[None]:
    """Wraps the jobs that write these logs, and ends any of their processes that outlives its guard."""
    # Left by a kill of a job on several nodes. A rank that outlived it ends when its folder goes.
    for log in logs:
        for folder in log.parent.glob(f"{FOLDER_PREFIX}{log.stem}.*"):
            shutil.rmtree(folder, ignore_errors=True)
    processes.adopt_orphans()
    try:
        yield
    finally:
        processes.kill_descendants()


def log_of(run_id: str) -> Path:
    return Path(paths.RUN_LOG.format(run=run_id)).absolute()


def make(job: Job, log: Path, on_step: Callable[[int], None] = lambda _: None) -> Run:
    """Runs the job and its repeats. If one of them fails, that one is the result."""
    if cause := os.environ.get(CANCELLED_VARIABLE):
        return not_started(job.step, "cancelled", cause)
    made: list[Run] = []
    for number in range(1, job.repeats + 1):
        own_log = log.with_stem(f"{log.stem}+{number}") if made else log
        with cleaning_up(own_log):
            made.append(launch(job, Path.cwd(), own_log, on_step=on_step))
        if diagnose(made[-1], job.steps)[0] != "ok":
            own_log.replace(log)
            return made[-1]
    return {**made[0], "repeats": made[1:]}
