"""How fast a whole run is followed, beside training it, and how that grows. Run nothing else meanwhile."""

import dataclasses
import itertools
import tempfile
import time
import tracemalloc
from pathlib import Path

from samestep.measure.tracing import Tracing

from samestep.baselines.content import Baseline, encode
from samestep.common.files import to_json
from samestep.measure import planning
from samestep.records.course import Course
from samestep.records.extract import extract
from samestep.records.extract_course import extract_course
from samestep.run.job import DEFAULT_FOLLOW_SECONDS, DEFAULT_STEPS, Follow, Job
from samestep.run.launcher import launch
from samestep.run.result import Run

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


def follow(steps: int, plan: Follow) -> tuple[Course, float, float]:
    """The course, the seconds that it took with reading the journal, and the peak bytes of both."""
    own, began = (
        dataclasses.replace(job(FULL, steps), steps=planning.MOST_STEPS, follow=plan),
        time.monotonic(),
    )
    course = extract_course(made := run(own), own)
    seconds = time.monotonic() - began
    assert (course.steps, course.end) == (steps, "finished")
    tracemalloc.start()
    extract_course(made, own)
    reading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    resident, stored = made["resident_bytes"], len(to_json(course.for_baseline().model_dump()))
    memory = f"{resident / 1e6:.0f} MB in the script and {reading / 1e6:.0f} MB to read it"
    computed = int(course.series["computed"].sum())
    print(f"{steps} steps, {computed} computed: {seconds:.0f} s, {memory}, {stored // 1000} kB stored")
    return course, seconds, reading


def baseline_bytes() -> int:
    own = job(THIN, SHORT)
    ordinary = run(own)
    tracing = Tracing(lambda jobs: [run(each) for _, each in jobs], lambda _: ordinary)
    made = tracing.for_baseline(("reference", own), DEFAULT_FOLLOW_SECONDS)
    assert [course.steps for course in made.courses] == [SHORT] * 3
    record = extract(ordinary, own.steps, False, 0, None)
    return len(encode(Baseline(run="lm/default/reference", reason=None, record=record, **dict(made))))


def main() -> int:
    step = planning.step_seconds(run(dataclasses.replace(job(FULL, SHORT), steps=5)))
    print(f"Training takes {step:.2f} s a step.", flush=True)
    scouting = planning.scouting(step, DEFAULT_FOLLOW_SECONDS)
    scout, first, memory = follow(SHORT, scouting)
    second = follow(SHORT, planning.after_scouting(scout, step, DEFAULT_FOLLOW_SECONDS))[1]
    _, longer, more_memory = follow(LONG, scouting)
    speedup, size = step * SHORT / (first + second), baseline_bytes()
    print(f"Both runs together follow {SHORT} steps {speedup:.0f} times as fast as training them.")
    growth = longer / first, more_memory / memory
    print(f"Ten times the steps take {growth[0]:.1f} times the time, and {growth[1]:.1f} times the memory.")
    print(f"The whole baseline has {size / 1e6:.2f} MB.")
    return int(speedup < 100 or max(growth) > 11 or size >= 1e6)


if __name__ == "__main__":
    raise SystemExit(main())
