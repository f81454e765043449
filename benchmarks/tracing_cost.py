"""What tracing costs, beside ordinary runs of the same command. Run nothing else meanwhile."""

import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torchvision

from samestep.common.files import to_json
from samestep.records.extract_trace import extract_trace
from samestep.records.trace import Trace
from samestep.run.job import Job, OpenLoop
from samestep.run.launcher import launch
from samestep.verify.openloop.calibration import calibrate

ROOT, STEPS, ROUNDS = Path(__file__).parent.parent, 12, 3
RESNET = "python workloads/classifier.py --model resnet50 --classes 1000 --batch-size 8 --image-size 224"
KINDS = {"ordinary": None, **{kind: OpenLoop(kind) for kind in ("plain", "repeat", "jitter")}}
# Otherwise glibc settles each process into one of two modes, which differ in both time and memory.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": "131072"}


def resnet() -> list[bool]:
    job = Job(RESNET.split(), STEPS, threads=2, env=ALLOCATOR)
    with tempfile.TemporaryDirectory() as logs:
        rounds = [
            {
                kind: launch(dataclasses.replace(job, open_loop=how), ROOT, Path(logs, "log"))
                for kind, how in KINDS.items()
            }
            for _ in range(ROUNDS)
        ]
    results = {kind: [runs[kind]["trainers"][0]["result"] for runs in rounds] for kind in KINDS}
    seconds = {
        kind: statistics.median(sum(each["seconds"]) / STEPS for each in results[kind]) for kind in KINDS
    }
    memory = {
        kind: statistics.median(each["memory"]["resident_bytes"] for each in results[kind]) for kind in KINDS
    }
    weights = sum(weight.nbytes for weight in torchvision.models.resnet50().parameters())
    print(
        f"ResNet-50, ordinary: {seconds['ordinary']:.2f} s a step, {memory['ordinary'] / 1e6:.0f} MB at peak"
    )
    met = []
    for kind in list(KINDS)[1:]:
        met.append(show(f"{kind}: added time, in steps", seconds[kind] / seconds["ordinary"] - 1, 1))
        met.append(
            show(
                f"{kind}: added memory, in parameter sizes",
                (memory[kind] - memory["ordinary"]) / weights,
                1.5,
            )
        )
    traces = [extract_trace(rounds[0][kind], STEPS) for kind in list(KINDS)[1:]]
    calibrated = calibrate(*(trace for trace in traces if isinstance(trace, Trace)))
    assert isinstance(calibrated, Trace), calibrated
    return [*met, show("calibrated trace, MB", len(to_json(calibrated.model_dump())) / 1e6, 1)]


def language_model() -> bool:
    command = [str(Path(sys.executable).with_name("samestep")), "compare", "--only", "numerics"]
    seconds = []
    for _ in range(ROUNDS):
        began = time.monotonic()
        sides = ["python workloads/lm.py", "python workloads/lm.py --fused"]
        done = subprocess.run([*command, *sides], cwd=ROOT, check=True, capture_output=True, text=True)
        seconds.append(time.monotonic() - began)
        assert "equivalent" in done.stdout, "the sides are identical here, so nothing was traced"
    return show("samestep compare on the language model, s", statistics.median(seconds), 30)


def show(what: str, value: float, target: float) -> bool:
    print(f"{what:<45} {value:6.2f}  {'meets' if value <= target else 'MISSES'} {target}", flush=True)
    return value <= target


if __name__ == "__main__":
    sys.exit(not all([*resnet(), language_model()]))
