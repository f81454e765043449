"""Compares real scripts as `samestep compare` does, making each run once."""

import dataclasses
import fcntl
import json

from jobs import REPOSITORY, TORCHRUN

from samestep.adhoc.comparison import case_of, traced
from samestep.common.files import digest, to_json
from samestep.judge.case import judge
from samestep.measure.tracing import Tracing
from samestep.records.extract import extract
from samestep.run.job import Job
from samestep.run.launcher import launch


class Comparer:
    def __init__(self, folder):
        """pytest's workers share the folder."""
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def job(self, switches, script="features.py", steps=6, **settings):
        words = switches.split()
        program = TORCHRUN if {"ddp", "fsdp"} & set(words) else ["python"]
        argv = [*program, str(REPOSITORY / "tests/scripts" / script), *words]
        return Job(argv, steps, timed=False, share_import=True, **settings)

    def launch_all(self, jobs):
        return [self.launch(job) for _, job in jobs]

    def launch(self, job):
        path = self.folder / f"{digest(dataclasses.asdict(job))[:16]}.json"
        with path.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not path.read_text():
                file.write(to_json(launch(job, self.folder, path.with_suffix(".log"))))
        return json.loads(path.read_text())

    def __call__(self, old, new, **settings):
        sides = [("reference", self.job(old, **settings)), ("candidate", self.job(new, **settings))]
        records = [extract(run, sides[0][1].steps, False, 0, None) for run in self.launch_all(sides)]
        case = case_of([job for _, job in sides], sides[0][1].steps)
        return judge(case, traced(case, records, Tracing(self.launch_all))).sides[1].against_reference
