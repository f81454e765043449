"""Traces the sides whose bits differ, and judges the numbers."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from samestep.common import paths
from samestep.common.files import digest
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.measure.runs import NO_ASSERTIONS, how_it_runs
from samestep.measure.tracing import Tracing
from samestep.pipeline import freshness, step_files
from samestep.pipeline.models import CaseResult, CaseSettings, read_records
from samestep.pipeline.runs import log_of, make
from samestep.records.status import diagnose
from samestep.records.trace import NO_TRACE, Obstacle, TracePair
from samestep.report.text import label, say
from samestep.run.dependencies import Changes
from samestep.run.job import Job
from samestep.run.result import Run
from samestep.verify.baselines import SideBaselines


def trace_case(
    settings: Path, runs: list[Path], records: list[Path], baselines: Path | None, output: Path
) -> None:
    case, evidence = CaseSettings.read(settings).case, _evidence(records, baselines)
    read: list[list[str]] = []
    pairs = tracing_of(case.id, runs, read.extend).for_case(case, evidence)
    failed = any(map(_has_failed, pairs.values()))
    traces = {key: pair.model_dump() for key, pair in pairs.items()}
    step_files.write(
        output, {"traces": traces, "dependencies": read}, retry="a trace failed" if failed else ""
    )


def _has_failed(pair: TracePair) -> bool:
    """Whether a run that was needed gave nothing. The cause may pass, as a lack of memory does."""
    obstacles = (
        each for each in (pair.expected, pair.actual) if isinstance(each, Obstacle) and each != NO_TRACE
    )
    rounds = pair.followed.rounds if pair.followed else []
    has_crashed = any(each.actual.end == "crashed" != each.expected.end for each in rounds[-1:])
    is_uncounted = bool(pair.work and not pair.work[1])
    is_untraced = any(each.reason == "not_traceable" for each in obstacles)
    return has_crashed or is_uncounted or is_untraced or bool(pair.refusal)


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


def tracing_of(
    case_id: str, ordinary: list[Path], on_read: Callable[[Any], None] = lambda _: None
) -> Tracing:
    """Keeps each further run for as long as the ordinary run that it explains.

    `on_read` gets the dependencies of those that go to their end, and so may read more than that one.
    """
    first = functools.cache(
        lambda side: next(step_files.read(file) for file in ordinary if file.stem == side)
    )

    def launch(side: str, job: Job) -> Run:
        how, settings = how_it_runs(job), list[object]([job.open_loop, job.watch, job.deterministic])
        if job.follow:
            plan = dataclasses.replace(job.follow, keep_in=None, start_from=None)
            settings += [
                plan,
                job.steps,
                job.dropout,
                bool(job.follow.keep_in),
                NO_ASSERTIONS.keys() <= job.env.keys(),
            ]
        kind = "-".join(how).removeprefix("in ").replace(" ", "-")
        name = f"{case_id}/{side}+{kind}-{digest(str(settings))[:6]}"
        file, root = Path(paths.RUN.format(run=name)), Path.cwd()
        conditions = freshness.conditions(job, root) | {"its ordinary run": first(side)["started_at"]}
        if freshness.why_outdated(file, Changes(root), conditions):
            say(f"trace  {label(f'{case_id}/{side}')} {', '.join(how)}")
            run = make(job, log_of(name))
            is_sound = (
                run["status"] in ("completed", "timeout")
                if job.follow or job.profiling
                else diagnose(run, job.steps)[0] == "ok"
            )
            retry = "" if is_sound else "it failed last time"
            step_files.write(file, {**run, "conditions": conditions}, retry)
        made = cast(Run, step_files.read(file))
        on_read(made["dependencies"] if job.follow else [])
        return made

    return Tracing(lambda jobs: [launch(*job) for job in jobs], first)
