"""Three ways to compare two runs of work.py within a time budget. Each returns its raw times."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from samestep.config.cases import Speed
from samestep.measure import timing
from samestep.measure.profiling import with_profiles
from samestep.records.measurement import SIDES
from samestep.run.job import Job
from samestep.run.timed_jobs import STEADY_ALLOCATOR

HERE = Path(__file__).resolve().parent
WORK = [sys.executable, str(HERE / "work.py")]
# The rivals get the steady allocator too, so that the figures show what taking turns is worth.
ENV = {"OMP_NUM_THREADS": "1", **STEADY_ALLOCATOR}
STARTUP_SECONDS = 5
BESIDE_TIMING_SECONDS = 9
"""For starting samestep, and for the profiles."""


def arguments(side: dict[str, float]) -> list[str]:
    return [f"--{name}={value}" for name, value in side.items()]


def demands(budget: float) -> Speed:
    return Speed(at_least=1, max_seconds=budget - BESIDE_TIMING_SECONDS)


def paired(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    """In a new process, so that no comparison finds torch imported by an earlier one."""
    began = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        measurement = pool.submit(as_compare_does, sides, budget, scratch).result()
    return {"measurement": measurement, "seconds": time.monotonic() - began}


def as_compare_does(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    jobs = [Job(["python", WORK[1], *arguments(side)], 10, device="any", step="auto") for side in sides]
    logs, traces = ([scratch / f"{side}.{kind}" for side in SIDES] for kind in ("log", "json.gz"))
    measured = timing.measure(jobs, scratch, logs, demands(budget))
    with_profiles(measured, demands(budget), jobs, scratch, logs, traces)
    return measured.model_dump()


def torch_benchmark(sides: list[dict[str, float]], budget: float, scratch: Path) -> Any:
    """One process for each side, in which blocked_autorange times blocks of steps."""
    code = (
        "import work, torch.utils.benchmark as b; step = work.training({}, {});"
        "print(b.Timer('step()', globals=locals()).blocked_autorange(min_run_time={}).times)"
    )
    seconds, env = budget / 2 - STARTUP_SECONDS, os.environ | ENV | {"PYTHONPATH": str(HERE)}
    scripts = [code.format(side.get("slower", 0), side.get("every", 1), seconds) for side in sides]
    return [json.loads(subprocess.check_output([sys.executable, "-c", each], env=env)) for each in scripts]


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
