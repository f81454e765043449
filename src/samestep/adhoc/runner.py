"""Launches the runs of a comparison, two at a time where the machine has room."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from samestep.measure.loop import Loop, Named
from samestep.probe import LEADING_SHARE
from samestep.records.models import Record
from samestep.report.run_progress import RunProgress
from samestep.run import memory
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.result import Run
from samestep.run.spec import Plan
from samestep.run.trailing import DroppedError, Lead, can_run_together, can_trail, may_be_crowded_out


class Runner:
    def __init__(self, root: Path, logs: Path) -> None:
        self.root, self.logs, self.loop = root, logs, Loop(self._launch_all, self._expect)
        self._numbers = itertools.count()
        self._parallel = False
        self._has_fixed_port = False
        """Side by side, one run would talk to the other's server."""
        self._expected: Named | None = None
        self._trailing: tuple[Named, Lead, Future[Run]] | None = None

    def allow_parallel(self, records: list[Record]) -> None:
        """Only for single processes on CPU. Ranks would share a port, and jobs on a GPU its memory."""
        alone = all(r.ranks == 1 and r.fingerprint and r.fingerprint.device == "cpu" for r in records)
        free = memory.available_bytes()
        largest = max(record.peak_resident_bytes or free for record in records)
        # A run in float64 takes up to 5 times as much.
        self._parallel = alone and 10 * largest < free

    def close(self) -> None:
        """Stops a job that still trails."""
        if self._trailing:
            (_, lead, future), self._trailing = self._trailing, None
            lead.is_dropped = True
            future.exception()

    def _expect(self, job: Named) -> None:
        self._expected = job

    def _launch_all(self, jobs: list[Named]) -> list[Run]:
        expected, self._expected = self._expected, None
        if self._trailing:
            return [self._catch_up(*jobs[0]), *(self._launch(*job) for job in jobs[1:])]
        if expected and can_trail(jobs[0][1], expected[1]):
            return [self._lead(*jobs[0], expected)]
        is_parallel = self._parallel and jobs[1:] and can_run_together(jobs[0][1], jobs[-1][1])
        if self._has_fixed_port or not is_parallel:
            return [self._launch(*job) for job in jobs]
        pool = ThreadPoolExecutor(2)
        try:
            return list(pool.map(lambda job: self._launch(*job), jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _lead(self, name: str, job: Job, follower: Named) -> Run:
        assert job.spec
        assert job.spec.plan
        lead, pool = Lead(), ThreadPoolExecutor(1)
        computes_until = time.monotonic() + LEADING_SHARE * job.spec.plan.budget

        def on_step(steps: int) -> None:
            if not self._trailing:
                self._trailing = follower, lead, pool.submit(self._launch, *follower, lead=lead)
                pool.shutdown(wait=False)
            if time.monotonic() < computes_until:
                lead.steps = max(lead.steps, steps)

        run = self._launch(name, job, on_step)
        # A job that starts anew finds the download.
        lead.is_dropped = may_be_crowded_out(run) or run.get("has_downloaded", False)
        if self._trailing and may_be_crowded_out(run):
            self._trailing[2].exception()
            return self._again(name, job)
        return run

    def _catch_up(self, name: str, job: Job) -> Run:
        """The trailing job's run, if that can become this job's."""
        assert self._trailing
        started, lead, future = self._trailing
        plan = job.spec.plan if job.spec else None
        unplanned = dataclasses.replace(job, spec=job.spec and dataclasses.replace(job.spec, plan=Plan()))
        if plan and (name, unplanned) == started and lead.allows(plan) and not lead.is_dropped:
            lead.plan = plan
            with contextlib.suppress(DroppedError):
                if not may_be_crowded_out(run := future.result()):
                    self._trailing = None
                    return run
        self.close()
        return self._again(name, job)

    def _again(self, name: str, job: Job) -> Run:
        run = self._launch(name, job)
        return {**run, "starts": run.get("starts", 1) + 1}

    def _launch(
        self, name: str, job: Job, on_step: Callable[[int], None] = lambda _: None, lead: Lead | None = None
    ) -> Run:
        log = self.logs / f"{next(self._numbers)}.log"
        with contextlib.closing(RunProgress(f"running the {name.replace('+', ', ')}", job)) as progress:

            def show(steps: int) -> None:
                if lead and lead.plan:
                    progress.total = lead.plan.expected_steps
                progress.show(steps)
                on_step(steps)

            run = launch(job, self.root, log, on_step=show, lead=lead)
        self._has_fixed_port |= bool(run.get("ports"))
        return run
