"""Makes the ordinary runs."""

import os
from pathlib import Path

from samestep.common import paths
from samestep.pipeline import runs
from samestep.pipeline.plan import Plan
from samestep.records.extract import diagnose
from samestep.records.models import STATUS_WORDS
from samestep.report.text import label, say
from samestep.run.job import Job


def run_side(root: Path, plan: Plan, run_id: str) -> None:
    """A job that fails is a result like any other, so that the report is still made."""
    side = plan.side(run_id)[1]
    job, origin = side.job, runs.sweep_origin(root, side)
    if origin:
        runs.store(root, run_id, job, runs.unmade(job, "skipped", "a smaller size ran out of memory"), origin)
        outcome = STATUS_WORDS["skipped"]
    else:
        say(f"start  {label(run_id)}, because {plan.outdated.get(run_id, 'it was forced')}")
        run = runs.make(root, run_id, job)
        seconds = sum(each["wall_seconds"] for each in (run, *run["repeats"]))
        status = diagnose(run, job.steps)[0]
        outcome = f"{_work(job) if status == 'ok' else STATUS_WORDS[status]} in {seconds:.1f} s"
    count = f"{_count_finished(root)}/{len(plan.outdated)}" if run_id in plan.outdated else "done"
    say(f"{count:<6} {label(run_id)}: {outcome}")


def _work(job: Job) -> str:
    return ("ok" if job.step == "process" else f"{job.steps} steps") + f", {job.repeats} times," * (
        job.repeats > 1
    )


def _count_finished(root: Path) -> int:
    with (root / paths.PROGRESS).open("ab", buffering=0) as file:
        file.write(b".")
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)
