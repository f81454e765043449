"""Launches the runs of a comparison, two at a time where the machine has room."""

import contextlib
import dataclasses
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from samestep.measure.loop import Loop, Named
from samestep.records.models import Record
from samestep.report.run_progress import RunProgress
from samestep.run import memory
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.result import Run


class Runner:
    def __init__(self, root: Path, logs: Path) -> None:
        self.root, self.logs, self.loop = root, logs, Loop(self._launch_all)
        self._numbers = itertools.count()
        self._parallel = False
        self._has_fixed_port = False
        """Side by side, one run would talk to the other's server."""

    def allow_parallel(self, records: list[Record]) -> None:
        """Only for single processes on CPU. Ranks would share a port, and jobs on a GPU its memory."""
        alone = all(r.ranks == 1 and r.fingerprint and r.fingerprint.device == "cpu" for r in records)
        free = memory.available_bytes()
        largest = max(record.peak_resident_bytes or free for record in records)
        # A run in float64 takes up to 5 times as much.
        self._parallel = alone and len(os.sched_getaffinity(0)) > 1 and 10 * largest < free

    def _launch_all(self, jobs: list[Named]) -> list[Run]:
        if self._has_fixed_port or not (self._parallel and jobs[1:]):
            return [self._launch(*job) for job in jobs]
        # Idle OpenMP threads would otherwise spin on the cores that the other job needs.
        calm = [dataclasses.replace(job, env={"OMP_WAIT_POLICY": "PASSIVE", **job.env}) for _, job in jobs]
        pool = ThreadPoolExecutor(2)
        try:
            return list(pool.map(self._launch, [name for name, _ in jobs], calm))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _launch(self, name: str, job: Job) -> Run:
        log = self.logs / f"{next(self._numbers)}.log"
        with contextlib.closing(RunProgress(f"running the {name}", job)) as progress:
            run = launch(job, self.root, log, on_step=progress.show)
        self._has_fixed_port |= bool(run.get("ports"))
        return run
