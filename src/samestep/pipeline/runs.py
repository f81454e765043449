"""Makes one run of the workflow, and stores it with its proof of being current."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep.files import digest, to_json, write_atomically
from samestep.pipeline import freshness, paths
from samestep.records.models import Record
from samestep.report import wording
from samestep.report.terminal import say
from samestep.run import guard
from samestep.run.dependencies import Changes
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.stage import SCRATCH_PREFIX
from samestep.tracing import Named, Tracing


@contextlib.contextmanager
def cleaning_up(*logs: Path) -> Iterator[None]:
    """Around the jobs that write these logs. It ends what outlives their guards."""
    # Left by a kill. A rank that outlived it ends when its folder goes.
    for log in logs:
        for scratch in log.parent.glob(f"{SCRATCH_PREFIX}{log.stem}.*"):
            shutil.rmtree(scratch, ignore_errors=True)
    guard.adopt_orphans()
    try:
        yield
    finally:
        guard.kill_descendants()


def say_waiting() -> None:
    say("       waiting for another job on this machine")


def make(root: Path, job: Job, result: Path, log: Path, origin: str = "") -> dict[str, Any]:
    conditions = freshness.conditions(job, root)
    with cleaning_up(log):
        run = launch(job, root, log, on_wait=say_waiting)
    fields = {
        "format_version": freshness.RUN_FORMAT_VERSION,
        **run,
        "conditions": conditions,
        "origin": origin,
    }
    stored: dict[str, Any] = json.loads(to_json(fields))
    write_atomically(result, to_json({**stored, "seal": freshness.seal(stored)}))
    return stored


def tracing(root: Path, case_id: str, records: dict[str, Record]) -> Tracing:
    """A trace is kept for as long as the ordinary run that it explains."""

    def launch_one(side: str, job: Job) -> dict[str, Any]:
        assert job.open_loop
        renames = f"-{digest(job.open_loop.renames)[:8]}" if job.open_loop.renames else ""
        name, origin = f"{case_id}/{side}+{job.open_loop.kind}{renames}", records[side].started_at
        result = root / paths.RUN.format(run=name)
        if not freshness.why_outdated(result, job, root, Changes(root)):
            stored: dict[str, Any] = json.loads(result.read_bytes())
            if stored["origin"] == origin:
                return stored
        say(f"trace  {wording.label(f'{case_id}/{side}')}{wording.trace_label(job)}")
        return make(root, job, result, root / paths.RUN_LOG.format(run=name), origin)

    def launch_all(jobs: list[Named]) -> list[dict[str, Any]]:
        return [launch_one(*job) for job in jobs]

    return Tracing(launch_all)
