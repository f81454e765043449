"""Makes an ordinary run. It avoids pydantic, whose import would add 0.2 s while the machine is reserved."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from samestep.common import paths
from samestep.common.files import write_atomically
from samestep.pipeline import freshness, runs, step_files
from samestep.records.status import STATUS_WORDS, diagnose
from samestep.report.text import label, say
from samestep.run.dependencies import state_of
from samestep.run.job import Job, Topology
from samestep.run.result import Run, not_started

TOTAL_VARIABLE = "SAMESTEP_RUNS_TO_MAKE"
_OUT_OF_ROOM = ("out_of_memory", "skipped")


@dataclass(frozen=True)
class RunSettings:
    job: Job
    smaller: str | None
    """In a sweep, the run of the size before."""
    output_is_read: bool
    needs_quiet: bool
    """Whether its timings are a result, so that other processes on its GPUs spoil it."""

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = json.loads(path.read_bytes())
        topology = fields["job"]["topology"] and Topology(**fields["job"]["topology"])
        return cls(**fields | {"job": Job(**fields["job"] | {"topology": topology})})

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(dataclasses.asdict(self)))

    def conditions(self, root: Path) -> dict[str, str]:
        reading, swept = f"{self.output_is_read}, {self.needs_quiet}", str(bool(self.smaller))
        return freshness.conditions(self.job, root) | {"how it is read": reading, "its sweep": swept}


def run_side(settings: Path, smaller: Path | None, output: Path, log: Path, name: str, because: str) -> None:
    """A job that fails is a result like any other, so that the report is still made."""
    asked = RunSettings.read(settings)
    job, conditions = asked.job, asked.conditions(Path.cwd())
    if smaller and step_files.read(smaller)["status"] in _OUT_OF_ROOM:
        run = not_started(job.step, "skipped", "a smaller size ran out of memory")
        summary = STATUS_WORDS["skipped"]
    else:
        say(f"start  {label(name)}, because {because}")
        run = runs.make(job, log.absolute())
        summary = _summary(run, job)
    status = diagnose(run, job.steps)[0]
    samples = [sample for each in (run, *run.get("repeats", [])) for sample in each["samples"]]
    retry = "" if status == "ok" or (smaller and status in _OUT_OF_ROOM) else "it failed last time"
    if asked.needs_quiet and any(sample["neighbours"] for sample in samples):
        retry = retry or "it was disturbed last time"
    if asked.output_is_read:
        run["dependencies"].append(["file", str(log), state_of("file", str(log))])
    if status == "ok":
        del conditions["its sweep"]  # Only running out of memory means something else outside a sweep.
    step_files.write(output, {**run, "conditions": conditions}, retry)
    say(f"{_count_finished():<6} {label(name)}: {summary}")


def _summary(run: Run, job: Job) -> str:
    seconds = sum(each["wall_seconds"] for each in (run, *run.get("repeats", [])))
    if (status := diagnose(run, job.steps)[0]) != "ok":
        return f"{STATUS_WORDS[status]} in {seconds:.1f} s"
    work = "ok" if job.step == "process" else f"{job.steps} steps"
    return f"{work}{f', {job.repeats} times,' if job.repeats > 1 else ''} in {seconds:.1f} s"


def _count_finished() -> str:
    with Path(paths.PROGRESS).open("ab", buffering=0) as file:
        file.write(b".")
        return f"{os.lseek(file.fileno(), 0, os.SEEK_CUR)}/{os.environ.get(TOTAL_VARIABLE, '?')}"
