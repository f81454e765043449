"""Traces the sides whose bits differ, and judges the numbers."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from samestep.common import paths
from samestep.common.files import digest
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.measure.tracing import Tracing, trace_label
from samestep.pipeline import freshness, runs, step_files
from samestep.pipeline.models import CaseResult, CaseSettings, read_records
from samestep.records.models import Record
from samestep.records.status import diagnose
from samestep.records.trace import Obstacle, TracePair
from samestep.report.text import label, say
from samestep.run.dependencies import Changes
from samestep.run.job import Job
from samestep.run.result import Run
from samestep.verify.baselines import SideBaselines


def trace_case(settings: Path, records: list[Path], baselines: Path | None, output: Path) -> None:
    case, evidence = CaseSettings.read(settings).case, _evidence(records, baselines)
    pairs = tracing_of(case.id, evidence.records).for_case(case, evidence)
    parts = [part for pair in pairs.values() for part in (pair.expected, pair.actual)]
    failed = any(isinstance(part, Obstacle) and part.reason == "not_traceable" for part in parts)
    traces = {key: pair.model_dump() for key, pair in pairs.items()}
    step_files.write(output, {"traces": traces}, retry="a trace failed" if failed else "")


def verify_case(
    settings: Path,
    records: list[Path],
    smaller: list[Path],
    baselines: Path | None,
    traces: Path | None,
    output: Path,
) -> None:
    asked, stored = CaseSettings.read(settings), step_files.read(traces)["traces"] if traces else {}
    pairs = {key: TracePair.model_validate(pair) for key, pair in stored.items()}
    evidence = dataclasses.replace(_evidence(records, baselines), traces=pairs, smaller=read_records(smaller))
    CaseResult(case=asked.case, verdict=judge(asked.case, evidence, asked.remedies)).save(output)


def _evidence(records: list[Path], baselines: Path | None) -> Evidence:
    stored = step_files.read(baselines)["sides"] if baselines else {}
    return Evidence(
        read_records(records), {name: SideBaselines.model_validate(own) for name, own in stored.items()}
    )


def tracing_of(case_id: str, records: Mapping[str, Record]) -> Tracing:
    """Keeps each open-loop run for as long as the ordinary run that it explains."""

    def launch(side: str, job: Job) -> Run:
        assert job.open_loop
        renames = f"-{digest(job.open_loop.renames)[:8]}" if job.open_loop.renames else ""
        name = f"{case_id}/{side}+{job.open_loop.kind}{renames}"
        file, root = Path(paths.RUN.format(run=name)), Path.cwd()
        conditions = freshness.conditions(job, root) | {"its ordinary run": records[side].started_at}
        if freshness.why_outdated(file, Changes(root), conditions):
            say(f"trace  {label(f'{case_id}/{side}')}{trace_label(job)}")
            run = runs.make(job, runs.log_of(name))
            retry = "" if diagnose(run, job.steps)[0] == "ok" else "it failed last time"
            step_files.write(file, {**run, "conditions": conditions}, retry)
        return cast(Run, step_files.read(file))

    return Tracing(lambda jobs: [launch(*job) for job in jobs])
