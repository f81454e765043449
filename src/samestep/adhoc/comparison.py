"""Both verdicts on two jobs."""

import dataclasses
from pathlib import Path
from typing import Literal

from samestep.adhoc.numerics import compare_numerics
from samestep.common.stored import Stored
from samestep.config.cases import Speed
from samestep.measure import timing
from samestep.records.measurement import SIDES, Measurement
from samestep.records.models import Record
from samestep.report.progress import Progress
from samestep.report.text import say
from samestep.run.job import Job, StepKind
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst
from samestep.verify.speed.models import SpeedCheck
from samestep.verify.speed.verdict import despite_divergence, judge_speed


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
    root: Path,
    logs: Path,
    numerics: bool,
    speed: Speed | None,
    step_is: StepKind | None,
    may_shorten: bool,
) -> Comparison:
    numbers = old = new = timed = None
    if numerics:
        numbers, old, new = compare_numerics(jobs[0], jobs[1], root, logs, may_shorten, say)
        if speed and old and old.status == "empty":
            hint = "For a command that does not train, give --only speed."
            numbers = numbers.model_copy(update={"details": [*numbers.details, hint]})
    if speed:
        died = any(each and each.status in ("crashed", "timeout", "out_of_memory") for each in (old, new))
        jobs = [dataclasses.replace(job, step=step_is or "auto") for job in jobs]
        timed = judge_speed(Measurement() if died else _measure(jobs, root, logs, speed), speed)
        if numbers and numbers.verdict == "diverged":
            timed = despite_divergence(timed)
    return Comparison(numerics=numbers, speed=timed, reference=old, candidate=new)


def _measure(jobs: list[Job], root: Path, logs: Path, demands: Speed) -> Measurement:
    say(f"timing both, for at most {demands.max_seconds:g} s")
    progress = Progress(demands)
    try:
        return timing.measure(
            jobs,
            root,
            [logs / f"{side}.log" for side in SIDES],
            demands,
            on_pair=progress.on_pair,
            on_turn=progress.on_turn,
            on_wait=lambda: say("waiting for another job on this machine"),
        )
    finally:
        progress.close()
