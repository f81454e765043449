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
from samestep.measure.profiling import with_profiles
from samestep.measure.runs import Named
from samestep.measure.tracing import Tracing
from samestep.records.extract import extract
from samestep.records.measurement import SIDES, Measurement
from samestep.records.models import Record
from samestep.report.progress import Progress
from samestep.report.text import say
from samestep.run.job import Job, StepKind
from samestep.run.result import Run
from samestep.verify.models import Check
from samestep.verify.numerics import steps_for_every_optimizer
from samestep.verify.openloop.verdict import MIN_TRACED_STEPS
from samestep.verify.outcome import Outcome, worst
from samestep.verify.speed.models import SpeedCheck


class Comparison(Stored):
    """What `samestep compare --json` prints. What was not asked for is absent."""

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
    """With `may_adapt`, the number of steps is changed to suit the scripts.

    With `traces`, sides that are timed are profiled too, and that folder gets the profiler's traces.
    """
    evidence, steps, infers = Evidence({}), jobs[0].steps, False
    if numerics:
        runs, records = _ordinary(runner, jobs, steps, may_adapt)
        if may_adapt and all(each.status == "ok" for each in records):
            needed = max(map(steps_for_every_optimizer, records))
            if needed > steps == records[0].steps:
                say(f"One optimizer updates rarely, so {needed} steps are compared.")
                runs, records = _ordinary(runner, jobs, needed, may_adapt)
        steps = records[0].steps
        runner.allow_parallel(records)
        infers = all(each.status == "empty" for each in records)
        evidence = traced(
            case_of(jobs, steps, None, follow_seconds, infers), runs, records, runner.launch_all
        )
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
    judged = judge(case_of(jobs, steps, speed, follow_seconds, infers), evidence).sides[1]
    old, new = map(evidence.records.get, SIDES)
    check = _with_output(judged.against_reference, old, new, bool(speed)) if old and new else None
    return Comparison(numerics=check, speed=judged.speed, reference=old, candidate=new)


def resume(job: Job, resumed: Job, root: Path, logs: Path, follow_seconds: float) -> Comparison:
    """Checks that `resumed` goes on from the checkpoint that `job` writes, as `job` itself does."""
    check, record = resumed_check(job, resumed, Runner(root, logs).launch_all, follow_seconds)
    numerics = _with_output(check, record, record, is_timed=False)
    return Comparison(numerics=numerics, speed=None, reference=record, candidate=None)


def resumed_check(
    job: Job, resumed: Job, launch_all: Callable[[list[Named]], list[Run]], follow_seconds: float
) -> tuple[Check, Record]:
    """The record is that of the first steps of `job`."""
    name = "command"
    [run] = launch_all([(name, job)])
    steps = _steps_taken([run], job.steps)
    record = extract(run, steps, timed=False, warmup=0, samples_per_step=None)
    side = Side(name, dataclasses.replace(job, steps=steps), resumed=resumed)
    case = Case("", "", {}, [side], warmup=1, baseline=False, must_run=False, follow_seconds=follow_seconds)
    traces = Tracing(launch_all, lambda _: run).for_case(case, Evidence({name: record}))
    return judge(case, Evidence({name: record}, traces=traces)).sides[0].other_checks["resume"], record


def case_of(
    jobs: list[Job], steps: int, speed: Speed | None = None, follow_seconds: float = 0, infers: bool = False
) -> Case:
    old, new = (dataclasses.replace(job, steps=steps) for job in jobs)
    return pair_case(Side(SIDES[0], old), Side(CANDIDATE, new, speed=speed, infers=infers), follow_seconds)


def traced(
    case: Case, runs: list[Run], records: list[Record], launch_all: Callable[[list[Named]], list[Run]]
) -> Evidence:
    """`runs` are the ordinary ones."""
    evidence = Evidence(dict(zip(SIDES, records, strict=True)))
    tracing = Tracing(launch_all, lambda side: runs[SIDES.index(side)])
    return dataclasses.replace(evidence, traces=tracing.for_case(case, evidence))


def _ordinary(
    runner: Runner, jobs: list[Job], steps: int, may_shorten: bool
) -> tuple[list[Run], list[Record]]:
    sides = [(side, dataclasses.replace(job, steps=steps)) for side, job in zip(SIDES, jobs, strict=True)]
    runs = runner.launch_all(sides)
    steps = _steps_taken(runs, steps) if may_shorten else steps
    return runs, [extract(run, steps, timed=False, warmup=0, samples_per_step=None) for run in runs]


def _steps_taken(runs: list[Run], asked: int) -> int:
    done = {min((trainer["steps"] for trainer in run["trainers"]), default=0) for run in runs}
    completed = all(run["status"] == "completed" for run in runs)
    if completed and len(done) == 1 and MIN_TRACED_STEPS <= min(done) < asked:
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
