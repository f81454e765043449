"""What the further runs cost, beside ordinary runs of the same command. Run nothing else meanwhile."""

import dataclasses
import statistics
import tempfile
from pathlib import Path

from samestep.common.files import to_json
from samestep.records.extract_trace import extract_trace
from samestep.run.job import DEFAULT_STEPS, Job
from samestep.run.launcher import launch
from samestep.run.spec import Spec

ROOT = Path(__file__).parent.parent
MODELS = {
    "ResNet-50": "workloads/classifier.py --model resnet50 --classes 1000 --batch-size 8 --image-size 224",
    "distilgpt2": "tests/scripts/with_trainer.py",
}


def model(name: str) -> None:
    ordinary = Job(["python", *MODELS[name].split()], DEFAULT_STEPS, threads=2)
    for kind, spec in {
        "ordinary": Spec(),
        "float64": Spec(wide=True),
        "open loop": Spec(driven=True),
    }.items():
        with tempfile.TemporaryDirectory() as logs:
            run = launch(dataclasses.replace(ordinary, spec=spec), ROOT, Path(logs, "log"))
        assert run["status"] == "completed", run["log_tail"]
        result = run["trainers"][0]["result"]
        step, memory = statistics.median(result["seconds"]), result["memory"]["resident_bytes"] / 1e9
        size = len(to_json(extract_trace(run, spec, DEFAULT_STEPS).model_dump())) / 1e6
        figures = f"{step:.2f} s a step, {run['wall_seconds']:.0f} s in all, {memory:.1f} GB at peak"
        print(f"{name}, {kind}: {figures}, {size:.2f} MB of trace", flush=True)


if __name__ == "__main__":
    for name in MODELS:
        model(name)
