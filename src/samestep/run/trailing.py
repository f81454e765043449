"""Lets the candidate start while the reference still runs, although it must compute the same steps.

It gets as far as the reference is known to have computed everything, and there waits for the reference's
plan. So its run is the one that it would have made afterwards. See probe/trailing.py.
"""

import dataclasses
import json
import os
from pathlib import Path

from samestep import probe
from samestep.protection.plan import UNPROTECTED_VARIABLE
from samestep.run import memory
from samestep.run.job import Job
from samestep.run.result import Run
from samestep.run.spec import Plan

_PLAN = "plan.json"


class DroppedError(Exception):
    """The trailing job was stopped, and its run is of no use."""


def can_run_together(*jobs: Job) -> bool:
    """Whether they have cores enough, and no file in common."""
    cores = len(os.sched_getaffinity(0))
    shares_files = any(job.writable for job in jobs) or os.environ.get(UNPROTECTED_VARIABLE) == "1"
    threads = (
        job.env.get("OMP_NUM_THREADS") or str(job.threads or os.environ.get("OMP_NUM_THREADS"))
        for job in jobs
    )
    return sum(int(each) if each.isdecimal() else cores for each in threads) <= cores and not shares_files


def can_trail(leader: Job, job: Job) -> bool:
    """Only Python can be held back."""
    return can_run_together(leader, job) and Path(job.argv[0]).name.startswith(("python", "torchrun"))


def may_be_crowded_out(run: Run) -> bool:
    """Whether it may have failed for the other job's memory, or for a port that compiled code took."""
    return run["status"] == "out_of_memory" or (run["status"] == "crashed" and bool(run.get("ports")))


class Lead:
    """What a trailing job is told."""

    def __init__(self) -> None:
        self.steps = 0
        """Those that the other job has computed whole."""
        self.plan: Plan | None = None
        self.is_dropped = False
        self._free = memory.available_bytes()

    def allows(self, plan: Plan) -> bool:
        """Whether the job has done nothing that this plan leaves out."""
        return min(plan.leading, plan.last) >= self.steps and all(
            step > self.steps for step, _ in plan.validations
        )

    def pass_on(self, folder: Path) -> bool:
        """Tells the probe in that folder. Returns whether the job is still held back."""
        plan = self.plan
        if self.is_dropped or (not plan and 2 * memory.available_bytes() < self._free):
            raise DroppedError
        if plan and not (folder / _PLAN).exists():
            (folder / _PLAN).write_text(json.dumps(dataclasses.asdict(plan)))
        # A link is read in one call, and so never in part.
        (link := folder / "next-lead").symlink_to(json.dumps({"steps": self.steps, "plan": plan and _PLAN}))
        link.replace(folder / probe.LEAD)
        return not plan
