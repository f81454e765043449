"""Runs two jobs, traces and times them as needed, and has the judge decide."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from samestep.adhoc.runner import Runner
from samestep.common.stored import Stored
from samestep.config.cases import Case, Side, Speed
from samestep.judge.case import judge
from samestep.judge.evidence import Evidence
from samestep.judge.pair import CANDIDATE, pair_case
from samestep.measure import timing
from samestep.measure.loop import Loop
from samestep.measure.profiling import with_profiles
from samestep.records.extract import extract
from samestep.records.measurement import SIDES, Measurement
from samestep.records.models import Record
from samestep.report.progress import Progress
from samestep.report.text import say
from samestep.run.job import Job, StepKind
from samestep.run.result import Run
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst
from samestep.verify.speed.models import SpeedCheck
from samestep.verify.thresholds import MIN_STEPS


class Comparison(Stored):
    """What `samestep compare --json` prints. What was not asked for is null."""

    format_version: Literal[1] = 1
    numerics: Check | None
    speed: SpeedCheck | None
    reference: Record | None
    candidate: Record | None

    def checks(self) -> list[Check | SpeedCheck]:
        return [check for check in (self.numerics, self.speed) if check]

    def outcome(self) -> Outcome:
        return worst(check.outcome for check in self.checks())


def compare(
    jobs: list[Job],
    runner: Runner,
    numerics: bool,
    speed: Speed | None,
    step_is: StepKind | None,
    may_adapt: bool,
    follow_seconds: float,
    traces: Path | None = None,
) -> Comparison:
    """With `may_adapt`, scripts that end within the first steps are compared on those that they take.

    With `traces`, sides that are timed are profiled too, and that folder gets the profiler's traces.
    """
    case, evidence = case_of(jobs, jobs[0].steps), Evidence({})
    if numerics:
        with contextlib.closing(runner):
            case, evidence = traced(jobs, runner.loop, follow_seconds, may_adapt, runner.allow_parallel)
    fatal = ("crashed", "timeout", "out_of_memory", "refused")
    died = any(each.status in fatal for each in evidence.records.values())
    if speed and not died:
        timed = [dataclasses.replace(job, step=step_is or "auto") for job in jobs]
        logs = [runner.logs / f"{side}.log" for side in SIDES]
        measured = _measure(timed, runner.root, logs, speed)
        if traces:
            files = [traces / f"{side}.json.gz" for side in SIDES]
            measured = with_profiles(measured, speed, timed, runner.root, logs, files)
        evidence = dataclasses.replace(evidence, measurements={CANDIDATE: measured})
    timed_side = dataclasses.replace(case.sides[1], speed=speed)
    judged = judge(dataclasses.replace(case, sides=[case.sides[0], timed_side]), evidence).sides[1]
    old, new = map(evidence.records.get, SIDES)
    found = _with_output(judged.against_reference, old, new, bool(speed)) if old and new else None
    found = found and _with_starts(found, evidence)
    return Comparison(numerics=found, speed=judged.speed, reference=old, candidate=new)


def resume(job: Job, resumed: Job, root: Path, logs: Path, follow_seconds: float) -> Comparison:
    """Checks that `resumed` goes on from the checkpoint that `job` writes, as `job` itself does."""
    check, record = resumed_check(job, resumed, Runner(root, logs).loop, follow_seconds)
    numerics = _with_output(check, record, record, is_timed=False)
    return Comparison(numerics=numerics, speed=None, reference=record, candidate=None)


def resumed_check(job: Job, resumed: Job, loop: Loop, follow_seconds: float) -> tuple[Check, Record]:
    """The record is that of the first steps of `job`."""
    jobs = {"command": job}
    runs = loop.ordinary(jobs, follow_seconds)
    record = extract(
        runs[0], steps := _steps_taken(runs, job.steps), timed=False, warmup=0, samples_per_step=None
    )
    side = Side("command", dataclasses.replace(job, steps=steps), resumed=resumed)
    case = Case("", "", {}, [side], warmup=1, baseline=False, must_run=False, follow_seconds=follow_seconds)
    evidence = loop.for_case(case, Evidence({side.name: record}), jobs)
    return _with_starts(judge(case, evidence).sides[0].other_checks["resume"], evidence), record


def check_one(job: Job, loop: Loop, follow_seconds: float) -> Comparison:
    """Whether the job repeats itself and stays finite."""
    side = Side("script", job)
    case = Case(
        "", "", {}, [side], 1, baseline=False, must_run=False, follow_seconds=follow_seconds, check=True
    )
    evidence = loop.for_case(case, Evidence({}))
    numerics = _with_starts(judge(case, evidence).sides[0].other_checks["check"], evidence)
    return Comparison(numerics=numerics, speed=None, reference=None, candidate=None)


def case_of(jobs: list[Job], steps: int, follow_seconds: float = 0, infers: bool = False) -> Case:
    old, new = (dataclasses.replace(job, steps=steps) for job in jobs)
    return pair_case(Side(SIDES[0], old), Side(CANDIDATE, new, infers=infers), follow_seconds)


def traced(
    jobs: list[Job],
    loop: Loop,
    follow_seconds: float,
    may_adapt: bool = False,
    on_records: Callable[[list[Record]], None] = lambda _: None,
) -> tuple[Case, Evidence]:
    """Makes the runs for a verdict on the numbers. `on_records` gets the records of the ordinary ones."""
    named = dict(zip(SIDES, jobs, strict=True))
    runs = loop.ordinary(named, follow_seconds)
    steps = _steps_taken(runs, jobs[0].steps) if may_adapt else jobs[0].steps
    on_records(records := [extract(run, steps, timed=False, warmup=0, samples_per_step=None) for run in runs])
    case = case_of(jobs, steps, follow_seconds, infers=all(each.status == "empty" for each in records))
    return case, loop.for_case(case, Evidence(dict(zip(SIDES, records, strict=True))), named)


def _with_starts(check: Check, evidence: Evidence) -> Check:
    """The ordinary runs count too, where their records alone have decided."""
    return check.model_copy(
        update={"starts": sum(each.starts for own in evidence.traces.values() for each in own)}
    )


def _steps_taken(runs: list[Run], asked: int) -> int:
    done = {min((trainer["steps"] for trainer in run["trainers"]), default=0) for run in runs}
    completed = all(run["status"] == "completed" for run in runs)
    if completed and len(done) == 1 and MIN_STEPS <= min(done) < asked:
        who = "Both commands end" if runs[1:] else "The command ends"
        say(f"{who} after {min(done)} steps, so those are compared.")
        return min(done)
    return asked


def _with_output(check: Check | None, old: Record, new: Record, is_timed: bool) -> Check | None:
    """Quotes the output of a run that failed, because its log is not kept."""
    if not check or check.verdict != "inconclusive" or check.reason not in ("reference_failed", "run_failed"):
        return check
    details = [f"| {line}" for line in (new if old.status == "ok" else old).log_tail[-10:]]
    if is_timed and old.status == "empty":
        details.append("For a command that does not train, give --only speed.")
    return check.model_copy(update={"details": details})


def _measure(jobs: list[Job], root: Path, logs: list[Path], demands: Speed) -> Measurement:
    say(f"timing both, for at most {demands.max_seconds:g} s")
    with contextlib.closing(Progress(demands)) as progress:
        return timing.measure(
            jobs,
            root,
            logs,
            demands,
            on_pair=progress.on_pair,
            on_turn=progress.on_turn,
            on_wait=say,
        )
