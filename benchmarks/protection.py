"""What protection costs a start, and a step that reads 1,000 files. Run nothing else meanwhile.

The methods take turns in a random order, and each round is compared with its own unprotected run. Arguments
choose the cases whose names hold them.
"""

import random
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
from torchvision import io

from samestep.protection.plan import Method
from samestep.run import protection
from samestep.run.job import Job
from samestep.run.launcher import launch

METHODS: list[Method] = ["none", "overlay", "redirect"]
FILES = 1000
STEPS = """
import glob, statistics, sys, time
from PIL import Image

def decode(name):
    with open(name, "rb") as file:
        Image.open(file).convert("RGB").resize((32, 32))

def read(name):
    with open(name, "rb") as file:
        file.read()

open("checkpoint", "w").close()
names, work, seconds = sorted(glob.glob(f"{sys.argv[1]}/*")), globals()[sys.argv[2]], []
for _ in range(int(sys.argv[3]) + 1):
    began = time.perf_counter()
    for name in names:
        work(name)
    seconds.append(time.perf_counter() - began)
print(min(seconds[1:]))
"""
# The name, the command, the number of rounds, and whether the command prints its own time.
CASES = [
    ("a start of `true`", "true", 100, False),
    ("a start of `python -c 'import torch'`", "python -c 'import torch'", 20, False),
    ("a step that decodes photographs", "python steps.py large decode 1", 12, True),
    ("a step that decodes 32 x 32 images", "python steps.py small decode 8", 25, True),
    ("a step that only reads small files", "python steps.py small read 20", 20, True),
]


def make_images(folder: Path, size: tuple[int, int]) -> None:
    folder.mkdir()
    for i in range(FILES):
        shapes = torch.nn.functional.interpolate(torch.rand(1, 3, 9, 12), size, mode="bilinear")[0]
        image = (235 * shapes + 20 * torch.rand(size)).byte()
        (folder / f"{i}.jpg").write_bytes(io.encode_jpeg(image, 90).numpy().tobytes())


def seconds_under(method: Method, command: str, root: Path, prints_time: bool) -> float:
    job = Job(shlex.split(command), 1, step="process", timed=False)
    with mock.patch.object(protection, "_methods", return_value=[method]):
        began = time.perf_counter()
        run = launch(job, root, root / "log")
        seconds = time.perf_counter() - began
    assert run["status"] == "completed", run["cause"]
    return float(run["log_tail"][-1]) if prints_time else seconds


def main() -> None:
    torch.manual_seed(0)
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "steps.py").write_text(STEPS)
        make_images(root / "large", (375, 500))
        make_images(root / "small", (32, 32))
        for name, command, rounds, prints_time in (
            each for each in CASES if " ".join(sys.argv[1:]) in each[0]
        ):
            times = [
                {
                    method: seconds_under(method, command, root, prints_time)
                    for method in chance.sample(METHODS, 3)
                }
                for _ in range(rounds)
            ]
            print(f"{name}: {1000 * statistics.median(each['none'] for each in times):.0f} ms unprotected")
            for method in METHODS[1:]:
                added = statistics.median(each[method] - each["none"] for each in times)
                low, share, high = statistics.quantiles(
                    (each[method] / each["none"] - 1 for each in times), n=4
                )
                spread = f"quartiles {low:+.1%} and {high:+.1%}"
                print(f"    {method}: {1000 * added:+.1f} ms, {share:+.1%} ({spread})")


if __name__ == "__main__":
    main()
