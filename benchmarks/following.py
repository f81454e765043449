"""How fast a whole run is followed, beside training it, and how that grows. Run nothing else meanwhile."""

import dataclasses
import itertools
import math
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from samestep.baselines.content import Baseline, encode
from samestep.common.files import to_json
from samestep.config.cases import Case, Side
from samestep.judge.plan.traces import BUDGET
from samestep.measure.loop import Loop
from samestep.records.course import Course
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
SHORT, LONG = 5_000, 50_000
NUMBERS = itertools.count()


def job(size: str, steps: int) -> Job:
    argv = ["python", "workloads/lm.py", *size.split(), "--steps", str(steps)]
    return Job(argv, DEFAULT_STEPS, threads=2, timed=False, timeout=3600)


def run(own: Job) -> Run:
    with tempfile.TemporaryDirectory() as logs:
        made = launch(own, ROOT, Path(logs, f"{next(NUMBERS)}.log"))
    assert made["status"] == "completed", made["log_tail"]
    return made


def follow(steps: int) -> tuple[Course, float, float]:
    """The course, the seconds that it took with reading the journal, and the peak bytes of both."""
    plan = Plan(budget=BUDGET)
    own, began = dataclasses.replace(job(FULL, steps), spec=Spec(plan=plan)), time.monotonic()
    course = extract_course(made := run(own), plan)
    seconds = time.monotonic() - began
    assert (course.steps, course.end) == (steps, "finished")
    tracemalloc.start()
    extract_course(made, plan)
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    resident, stored = made["resident_bytes"], len(to_json(course.for_baseline().model_dump()))
    memory = f"{resident / 1e6:.0f} MB in the script and {reading / 1e6:.0f} MB to read it"
    computed = int(course.series["computed"].sum())
    print(f"{steps} steps, {computed} computed: {seconds:.0f} s, {memory}, {stored // 1000} kB stored")
    return course, seconds, reading


def baseline_bytes() -> int:
    own = job(THIN, SHORT)
    record = extract(run(own), own.steps, False, 0, None)
    case = Case("lm", "default", {}, [Side("reference", own)], 1, True, follow_seconds=math.inf)
    made = Loop(lambda jobs: [run(each) for _, each in jobs]).for_baseline(case, "reference", record)
    assert {each.course.steps for each in made.traces if each.course} == {SHORT}
    return len(encode(Baseline(run="lm/default/reference", reason=None, record=record, traces=made.traces)))


def main() -> int:
    trained = run(dataclasses.replace(job(FULL, SHORT), steps=5))
    step = statistics.median(trained["trainers"][0]["result"]["seconds"])
    print(f"Training takes {step:.2f} s a step.", flush=True)
    _, first, memory = follow(SHORT)
    _, longer, more_memory = follow(LONG)
    speedup, size = step * SHORT / first, baseline_bytes()
    print(f"A run follows {SHORT} steps {speedup:.0f} times as fast as training them.")
    growth = longer / first, more_memory / memory
    print(f"Ten times the steps take {growth[0]:.1f} times the time, and {growth[1]:.1f} times the memory.")
    print(f"The whole baseline has {size / 1e6:.2f} MB.")
    return int(speedup < 100 or max(growth) > 11 or size >= 1e6)


if __name__ == "__main__":
    raise SystemExit(main())
