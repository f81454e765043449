"""Gathers two sides' runs for a verdict on their final quality: by training them, or from logs."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from samestep.common.errors import UserError
from samestep.common.stored import Stored
from samestep.judge.convergence import Question, judge_convergence
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.measure.loop import Loop
from samestep.records import seed_runs
from samestep.records.measurement import SIDES
from samestep.records.seed_runs import SeedRun
from samestep.run.job import Job
from samestep.run.spec import Plan, Scrutiny, Spec
from samestep.verify.convergence.models import Convergence
from samestep.verify.convergence.statistics import LOOKS

SEED = "{seed}"
Sides = tuple[list[SeedRun], list[SeedRun]]


class Converged(Stored):
    """What `samestep converge --json` prints."""

    format_version: Literal[1] = 1
    convergence: Convergence


def by_training(
    jobs: list[Job], loop: Loop, question: Question, most_seeds: int, on_look: Callable[[Convergence], None]
) -> tuple[Convergence, Sides]:
    """Adds seeds to both sides in turn, until there is a verdict."""
    sides: Sides = [], []
    for seeds in [*(each for each in LOOKS if each < most_seeds), most_seeds]:
        for seed in range(len(sides[0]), seeds):
            for name, job, runs in zip(SIDES, jobs, sides, strict=True):
                if isinstance(run := _train(loop, name, job, seed), Convergence):
                    return run, sides
                runs.append(run)
        on_look(found := judge_convergence(*sides, question))
        # More seeds cannot help where there is no interval.
        if found.verdict != "inconclusive" or not found.margin:
            break
    return found, sides


def _train(loop: Loop, name: str, job: Job, seed: int) -> SeedRun | Convergence:
    """A run that does not end in time is nobody's fault, and ends the search."""
    is_told = any(SEED in each for each in (*job.argv, *job.env.values()))
    argv = [each.replace(SEED, str(seed)) for each in job.argv]
    job = dataclasses.replace(
        job, argv=argv, env={key: own.replace(SEED, str(seed)) for key, own in job.env.items()}
    )
    spec = Spec(scrutiny=Scrutiny(seed=seed, shifts_seeds=not is_told), plan=Plan())
    course = (trace := loop.run(name, job, spec)).course
    if (
        course
        and course.end in ("finished", "stopped", "crashed")
        and (course.steps or seed)
        and not course.gave_up
    ):
        return seed_runs.of_course(f"seed {seed}", course)
    cause = trace.refusal or (course and course.cause) or "it did not train"
    details = ["To let it end, raise --timeout."] if course and course.end == "timeout" else []
    summary = f"cannot be judged: seed {seed} of the {name} did not run to its end: {cause}"
    return Convergence(verdict="inconclusive", runs=(seed, seed), summary=summary, details=details)


def from_logs(path: Path, how: LogOptions) -> list[SeedRun]:
    """A side is a file that holds runs, or a folder of such files."""
    files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    files = [each for each in files if not any(part.startswith(".") for part in each.relative_to(path).parts)]
    if not files:
        raise UserError(f"{path}: holds no files.")
    found = []
    for file in files:
        log = read(file, how)
        logs = [read(file, how, f"{file} ({each})", each) for each in log.runs] if log.runs[1:] else [log]
        found += [run for each in logs for run in seed_runs.of_log(each) or [SeedRun(name=each.name)]]
    return found
