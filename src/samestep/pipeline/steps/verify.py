"""Traces the sides whose bits differ, and judges the numbers."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from samestep.common import paths
from samestep.common.files import digest
from samestep.config.cases import Case
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.measure.loop import Loop
from samestep.pipeline import freshness, step_files
from samestep.pipeline.models import CaseResult, CaseSettings, read_records
from samestep.pipeline.runs import log_of, make
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace
from samestep.report.run_progress import RunProgress
from samestep.report.text import label
from samestep.run.dependencies import Changes
from samestep.run.job import Job
from samestep.run.result import Run
from samestep.verify.baselines import SideBaselines

_TRACES = TypeAdapter(dict[str, list[Trace]])
_SEEDS = TypeAdapter(dict[str, list[SeedRun]])


def trace_case(
    settings: Path, runs: list[Path], records: list[Path], baselines: Path | None, output: Path
) -> None:
    case, evidence = CaseSettings.read(settings).case, evidence_of(records, baselines)
    made: list[Run] = []
    traces = loop_of(case, runs, None, made.append).for_case(case, evidence).traces
    fields = {"traces": _TRACES.dump_python({name: [*own] for name, own in traces.items()})}
    fields["dependencies"] = [each for run in made for each in run["dependencies"]]
    # The cause may pass, as a lack of memory does.
    step_files.write(output, fields, retry="" if all(map(_is_sound, made)) else "a run failed")


def _is_sound(run: Run) -> bool:
    return run["status"] == "completed" or bool(run["gave_up"])


def verify_case(
    settings: Path,
    records: list[Path],
    smaller: list[Path],
    baselines: Path | None,
    traces: Path | None,
    look: Path | None,
    output: Path,
) -> None:
    asked = CaseSettings.read(settings)
    seeds = _SEEDS.validate_python(step_files.read(look)["runs"]) if look else {}
    evidence = dataclasses.replace(
        evidence_of(records, baselines, traces), smaller=read_records(smaller), seeds=seeds
    )
    CaseResult(case=asked.case, verdict=judge(asked.case, evidence, asked.remedies)).save(output)


def evidence_of(records: list[Path], baselines: Path | None, traces: Path | None = None) -> Evidence:
    stored = step_files.read(baselines)["sides"] if baselines else {}
    known = {name: SideBaselines.model_validate(own) for name, own in stored.items()}
    return Evidence(read_records(records), known, _read(traces))


def _read(traces: Path | None) -> dict[str, list[Trace]]:
    return _TRACES.validate_python(step_files.read(traces)["traces"]) if traces else {}


def loop_of(case: Case, timed: list[Path], traces: Path | None, on_run: Callable[[Run], Any] = bool) -> Loop:
    """It knows these traces, and keeps each of its runs for as long as the side's timed run."""

    def launch(side: str, job: Job) -> Run:
        # A checkpoint's folder does not outlast this step, so the runs that share it are made anew.
        kept = dataclasses.replace(job, checkpoint=None, timeout=0)
        name = (
            f"{case.id}/{side}+{'-'.join(job.spec.words() if job.spec else []).replace(' ', '-') or 'traced'}"
        )
        name += f"-{digest(str(kept.spec))[:6]}"
        file, root = Path(paths.RUN.format(run=name)), Path.cwd()
        began = next(
            step_files.read(each)["started_at"]
            for each in timed
            if each.stem == side.removesuffix("+resumed")
        )
        conditions = freshness.conditions(kept, root) | {"its timed run": began}
        if job.checkpoint or freshness.why_outdated(file, Changes(root), conditions):
            with contextlib.closing(RunProgress(f"trace  {label(f'{case.id}/{side}')}", job)) as progress:
                run = make(job, log_of(name), progress.show)
            step_files.write(
                file, {**run, "conditions": conditions}, "" if _is_sound(run) else "it failed last time"
            )
        on_run(made := cast(Run, step_files.read(file)))
        return made

    loop, known = Loop(lambda jobs: [launch(*job) for job in jobs]), _read(traces)
    for side in case.sides:
        loop.traces(side.name, side.job).extend(known.get(side.name, []))
    return loop
