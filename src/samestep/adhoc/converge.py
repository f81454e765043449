"""Trains two commands with one seed after another, for a verdict on their final quality."""

from collections.abc import Callable
from typing import Literal

from samestep.common.stored import Stored
from samestep.config.cases import Question
from samestep.judge.evidence import SeedsMissingError
from samestep.judge.seeds import over_seeds
from samestep.measure.loop import Loop
from samestep.records.measurement import SIDES
from samestep.records.seed_runs import SeedRun
from samestep.run.job import Job
from samestep.verify.convergence.models import Convergence


class Converged(Stored):
    """What `samestep converge --json` prints."""

    format_version: Literal[1] = 1
    convergence: Convergence


def by_training(
    jobs: list[Job], loop: Loop, question: Question, on_look: Callable[[Convergence], None]
) -> Convergence:
    """Adds seeds to both sides in turn, until there is a verdict."""
    old, new, told = list[SeedRun](), list[SeedRun](), None
    while True:
        try:
            return over_seeds(old, new, question, SIDES[1])
        except SeedsMissingError as missing:
            if missing.so_far and missing.wanted != told:
                on_look(missing.so_far)
            told = missing.wanted
        side = len(old) > len(new)
        runs = new if side else old
        runs.append(loop.train(SIDES[side], jobs[side], len(runs)))
