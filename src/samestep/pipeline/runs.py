"""Makes one run of the workflow, and stores it with its proof of being current."""

import json
import shutil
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
from samestep.run.launcher import SCRATCH_PREFIX, launch
from samestep.tracing import Named, Tracing


def make(root: Path, job: Job, result: Path, log: Path, origin: str = "") -> dict[str, Any]:
    # Left by a kill. A rank that outlived it ends when its folder goes.
    for scratch in log.parent.glob(f"{SCRATCH_PREFIX}{log.stem}.*"):
        shutil.rmtree(scratch, ignore_errors=True)
    conditions = freshness.conditions(job, root)
    guard.adopt_orphans()
    try:
        run = launch(job, root, log, on_wait=lambda: say("       waiting for another job on this machine"))
    finally:
        guard.kill_descendants()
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
