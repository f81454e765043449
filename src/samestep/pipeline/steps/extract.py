"""Extracts a run's losses, digests and timings."""

import os
from pathlib import Path

from samestep.pipeline import step_files
from samestep.pipeline.models import CaseSettings
from samestep.records.extract import extract
from samestep.run.result import not_started


def extract_record(settings: Path, side: str, runs: list[Path], printed: str, output: Path) -> None:
    """`printed` is the file that the side's command printed to."""
    case = CaseSettings.read(settings).case
    own = next(each for each in case.sides if each.name == side)
    job, record = own.job, None
    if own.is_run or own.skip:
        run = not_started(job.step, "skipped", own.skip) if own.skip else step_files.read(runs[0])
        record = extract(run, job.steps, job.timed, case.warmup, own.samples_per_step)
        record = record.model_copy(update={"revision": job.revision})
    if own.log or not record:
        from samestep.records.extract_log import extract_log  # Here, because it imports numpy.

        record = extract_log(Path.cwd(), own, case.warmup, record, printed)
    files = [("pattern", os.path.expanduser(own.log.files))] if own.log and own.log.files else []
    step_files.write(output, record.model_dump(), read=files)
