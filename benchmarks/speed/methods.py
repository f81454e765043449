"""Three ways to compare two runs of work.py within a time budget. Each returns its raw times."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from samestep.config.cases import Speed
from samestep.measure import timing
from samestep.run.job import Job
from samestep.run.timed_jobs import STEADY_ALLOCATOR

HERE = Path(__file__).resolve().parent
WORK = [sys.executable, str(HERE / "work.py")]
# The rivals get the steady allocator too, so that the figures show what taking turns is worth.
ENV = {"OMP_NUM_THREADS": "1", **STEADY_ALLOCATOR}
STARTUP_SECONDS = 5


def arguments(side: dict[str, float]) -> list[str]:
    return [f"--{name}={value}" for name, value in side.items()]


def paired(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    jobs = [Job([*WORK, *arguments(side)], 10) for side in sides]
    logs = [scratch / "reference.log", scratch / "candidate.log"]
    return timing.measure(jobs, scratch, logs, Speed(at_least=1, max_seconds=budget)).model_dump()


def alone(side: dict[str, float], seconds: float) -> list[float]:
    command = [*WORK, *arguments(side), f"--seconds={seconds}"]
    return list(json.loads(subprocess.check_output(command, env=os.environ | ENV)))


def sequential(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    return [alone(side, budget / 2 - STARTUP_SECONDS) for side in sides]


def pyperf(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    """As many worker processes as fit in each side's half of the time, with pyperf's three values each."""
    files, tool = [scratch / "reference.json", scratch / "candidate.json"], [sys.executable, "-m", "pyperf"]
    env = os.environ | ENV | {"PYTHONPATH": str(HERE)}
    for side, file in zip(sides, files, strict=True):
        setup = f"import work; step = work.training({side.get('slower', 0)}, {side.get('every', 1)})"
        command = [*tool, "timeit", "--name=step", "--processes=1", "--loops=20", "--copy-env", "--quiet"]
        end, took = time.monotonic() + budget / 2, 0.0
        while (began := time.monotonic()) + took / 2 < end:
            asked = [*command, f"--append={file}", f"--setup={setup}", "step()"]
            subprocess.run(asked, env=env, check=True, capture_output=True)
            took = time.monotonic() - began
    runs = [json.loads(file.read_text())["benchmarks"][0]["runs"] for file in files]
    return {
        "values": [[value for run in side for value in run["values"]] for side in runs],
        "says": subprocess.check_output([*tool, "compare_to", *files], text=True),
    }
