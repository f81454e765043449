"""Compares real scripts as `samestep compare` does, making each run once."""

import dataclasses
import fcntl
import json
import math

import pytest
from jobs import REPOSITORY, TORCHRUN

from samestep.adhoc.comparison import resumed_check, traced
from samestep.common.files import digest, to_json
from samestep.judge.case import judge
from samestep.measure.loop import Loop
from samestep.run.job import Job
from samestep.run.launcher import launch

LAYOUTS_ON_RANKS = [
    "ddp", "fsdp1", "fsdp1-orig", "fsdp2", "zero", "zero-flat", "reduce-in-step", "tensor", "tensor-by-hand",
    "sequence", "pipeline", "pipeline-engine",
]  # fmt: skip
RANKED = {"fsdp", "deepspeed", *LAYOUTS_ON_RANKS}


def slow(rows):
    """Marks these parameters of a test as slow."""
    return [pytest.param(*row if isinstance(row, tuple) else [row], marks=pytest.mark.slow) for row in rows]


def said(check):
    return "\n".join([check.summary, *check.details])


def line_of(script, text):
    lines = (REPOSITORY / "tests/scripts" / script).read_text().splitlines()
    [number] = [i for i, line in enumerate(lines, 1) if text in line]
    return number


class Comparer:
    def __init__(self, folder):
        """pytest's workers share the folder."""
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def job(self, switches, script="features.py", steps=6, **settings):
        words = switches.split()
        program = ["python"] if RANKED.isdisjoint(words) else TORCHRUN
        argv = [*program, str(REPOSITORY / "tests/scripts" / script), *words]
        return Job(argv, steps, timed=False, share_import=True, **settings)

    def loop(self):
        return Loop(lambda jobs: [self.launch(job) for _, job in jobs])

    def launch(self, job):
        path = self.folder / f"{digest(dataclasses.asdict(job))[:16]}.json"
        with path.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not path.read_text():
                file.write(to_json(launch(job, self.folder, path.with_suffix(".log"))))
        return json.loads(path.read_text())

    def evidence(self, old, new, follow_seconds=0, **settings):
        """The case, and all that is needed to judge it."""
        return traced([self.job(old, **settings), self.job(new, **settings)], self.loop(), follow_seconds)

    def __call__(self, old, new, follow_seconds=0, **settings):
        return judge(*self.evidence(old, new, follow_seconds, **settings)).sides[1].against_reference

    def scripts(self, old, new):
        """Two files, to their end."""
        jobs = [self.job("", script=each) for each in (old, new)]
        return judge(*traced(jobs, self.loop(), math.inf)).sides[1].against_reference

    def resume(self, first, second, follow_seconds=60, **settings):
        jobs = self.job(first, **settings), self.job(second, **settings)
        return resumed_check(*jobs, self.loop(), follow_seconds)[0]
