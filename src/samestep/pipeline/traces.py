"""Makes a case's open-loop runs, and keeps them beside the ordinary ones."""

from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.files import digest
from samestep.measure.tracing import Named, Tracing, trace_label
from samestep.pipeline import freshness, runs
from samestep.records.models import Record
from samestep.report.text import label, say
from samestep.run.dependencies import Changes
from samestep.run.job import Job


def tracing_of(root: Path, case_id: str, records: dict[str, Record]) -> Tracing:
    """A trace is kept for as long as the ordinary run that it explains."""

    def launch_one(side: str, job: Job) -> dict[str, Any]:
        assert job.open_loop
        renames = f"-{digest(job.open_loop.renames)[:8]}" if job.open_loop.renames else ""
        name, origin = f"{case_id}/{side}+{job.open_loop.kind}{renames}", records[side].started_at
        if not freshness.why_outdated(root / paths.RUN.format(run=name), job, root, Changes(root), origin):
            return runs.read(root, name)
        say(f"trace  {label(f'{case_id}/{side}')}{trace_label(job)}")
        return runs.make(root, name, job, origin)

    def launch_all(jobs: list[Named]) -> list[dict[str, Any]]:
        return [launch_one(*job) for job in jobs]

    return Tracing(launch_all)
