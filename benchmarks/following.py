"""How fast a whole run is followed, beside training it, and how that grows. Run nothing else meanwhile."""

import dataclasses
import itertools
import math
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from samestep.baselines.content import Baseline, encode
from samestep.common.files import to_json
from samestep.config.cases import Case, Side
from samestep.judge.plan.traces import BUDGET
from samestep.measure.loop import Loop
from samestep.records.extract import extract
from samestep.records.extract_course import extract_course
from samestep.run.job import DEFAULT_STEPS, Job
from samestep.run.launcher import launch
from samestep.run.result import Run
from samestep.run.spec import Plan, Spec

ROOT = Path(__file__).parent.parent
LAYERS = "--vocabulary 65 --layers 6 --heads 6 --dropout 0.2"
# The size of nanoGPT's character model. The thin one has as many tensors, and so as large a baseline.
FULL, THIN = f"{LAYERS} --context 256 --width 384 --batch-size 64", f"{LAYERS} --context 16 --width 48"
SHORT, LONG, MILLION = 5_000, 50_000, 1_000_000
NUMBERS = itertools.count()


def job(size: str, steps: int) -> Job:
    argv = ["python", "workloads/lm.py", *size.split(), "--steps", str(steps)]
    return Job(argv, DEFAULT_STEPS, threads=2, timed=False, timeout=3600)


def run(own: Job) -> Run:
    with tempfile.TemporaryDirectory() as logs:
        made = launch(own, ROOT, Path(logs, f"{next(NUMBERS)}.log"))
    assert made["status"] == "completed", made["log_tail"]
    return made


def follow(own: Job, steps: int) -> tuple[float, float, float]:
    """The seconds that it took with reading the journal, and the peak bytes of the script and of reading."""
    plan, began = Plan(budget=BUDGET), time.monotonic()
    course = extract_course(made := run(dataclasses.replace(own, spec=Spec(plan=plan))), plan)
    seconds = time.monotonic() - began
    assert (course.steps, course.end) == (steps, "finished")
    tracemalloc.start()
    extract_course(made, plan)
    reading = tracemalloc.get_traced_memory()[1] + sum(map(len, made["journals"]))
    tracemalloc.stop()
    resident, stored = made["resident_bytes"] or 0, len(to_json(course.for_baseline().model_dump()))
    memory = f"{resident / 1e6:.0f} MB in the script and {reading / 1e6:.0f} MB to read it"
    computed = f"{course.series['computed'].sum():.0f} computed, {len(course.missed)} seen too late"
    print(f"{steps} steps, {computed}: {seconds:.0f} s, {memory}, {stored // 1000} kB stored", flush=True)
    return seconds, resident, reading


def baseline_bytes() -> int:
    own = job(THIN, SHORT)
    record = extract(run(own), own.steps, False, 0, None)
    case = Case("lm", "default", {}, [Side("reference", own)], 1, True, follow_seconds=math.inf)
    made = Loop(lambda jobs: [run(each) for _, each in jobs]).for_baseline(case, "reference", record)
    assert {each.course.steps for each in made.traces if each.course} == {SHORT}
    return len(encode(Baseline(run="lm/default/reference", reason=None, record=record, traces=made.traces)))


def follows_a_slow_model() -> bool:
    trained = run(dataclasses.replace(job(FULL, SHORT), steps=5))
    step = statistics.median(trained["trainers"][0]["result"]["seconds"])
    print(f"Training takes {step:.2f} s a step.", flush=True)
    speedup, size = step * SHORT / follow(job(FULL, SHORT), SHORT)[0], baseline_bytes()
    print(f"A run follows {SHORT} steps {speedup:.0f} times as fast as training them.")
    print(f"The whole baseline has {size / 1e6:.2f} MB.")
    return speedup >= 100 and size < 1e6


def follows_a_million_steps() -> bool:
    def small(steps: int) -> tuple[float, float, float]:
        argv = ["python", "benchmarks/million_steps.py", str(steps)]
        return follow(Job(argv, DEFAULT_STEPS, timed=False, timeout=3600), steps)

    (_, *fewer), (seconds, *more) = small(LONG), small(MILLION)
    print(f"Twenty times the steps take {sum(more) / sum(fewer):.2f} times the memory.")
    return seconds < 300 and sum(more) < 1.1 * sum(fewer)


def main() -> int:
    parts = {"slow": follows_a_slow_model, "million": follows_a_million_steps}
    return int(not all([parts[name]() for name in sys.argv[1:] or parts]))  # noqa: C419


if __name__ == "__main__":
    raise SystemExit(main())
