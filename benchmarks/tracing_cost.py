"""What the further runs cost, beside ordinary runs of the same command. Run nothing else meanwhile."""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from samestep.common.files import to_json
from samestep.records.extract_double import extract_double
from samestep.records.extract_trace import extract_trace
from samestep.run.job import DEFAULT_STEPS, Job, OpenLoop, Watch
from samestep.run.launcher import launch

ROOT, ROUNDS = Path(__file__).parent.parent, 5
MODELS = {
    "ResNet-50": "workloads/classifier.py --model resnet50 --classes 1000 --batch-size 8 --image-size 224",
    "distilgpt2": "tests/scripts/with_trainer.py",
}


def model(name: str) -> None:
    ordinary = Job(["python", *MODELS[name].split()], DEFAULT_STEPS, threads=2)
    kinds = [
        ("ordinary", ordinary, None),
        ("float64", dataclasses.replace(ordinary, watch=Watch()), extract_double),
        ("open loop", dataclasses.replace(ordinary, open_loop=OpenLoop()), extract_trace),
    ]
    for kind, job, extract in kinds:
        with tempfile.TemporaryDirectory() as logs:
            run = launch(job, ROOT, Path(logs, "log"))
        assert run["status"] == "completed", run["log_tail"]
        result = run["trainers"][0]["result"]
        step, memory = statistics.median(result["seconds"]), result["memory"]["resident_bytes"] / 1e9
        size = len(to_json(extract(run, job.steps).model_dump())) / 1e6 if extract else 0
        figures = f"{step:.2f} s a step, {run['wall_seconds']:.0f} s in all, {memory:.1f} GB at peak"
        print(f"{name}, {kind}: {figures}, {size:.2f} MB stored", flush=True)


def language_model(checkouts: list[Path]) -> None:
    """The checkouts take turns, so that a change in the machine's speed reaches each."""
    sides = ["python workloads/lm.py", "python workloads/lm.py --fused"]
    seconds: dict[Path, list[float]] = {checkout: [] for checkout in checkouts}
    for checkout in checkouts * ROUNDS:
        command = [str(checkout / ".venv/bin/samestep"), "compare", "--only", "numerics", *sides]
        began = time.monotonic()
        done = subprocess.run(command, cwd=checkout, check=True, capture_output=True, text=True)
        seconds[checkout].append(time.monotonic() - began)
        assert "equivalent" in done.stdout, "the sides are identical here, so nothing more was run"
    medians = [statistics.median(each) for each in seconds.values()]
    print(f"samestep compare on the language model: {medians[0]:.1f} s")
    if len(medians) > 1:
        print(f"The other checkout: {medians[1]:.1f} s. The ratio is {medians[0] / medians[1]:.2f}.")
        sys.exit(medians[0] > medians[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="an installed checkout that must be no faster")
    other = parser.parse_args().against
    for name in MODELS:
        model(name)
    language_model([ROOT, other.resolve()] if other else [ROOT])
