"""Runs scripts under the launcher. Standard library only, like the launcher."""

import os
import textwrap
import time
from pathlib import Path

from samestep.run.job import Job
from samestep.run.launcher import launch

REPOSITORY = Path(__file__).parent.parent.parent
TORCHRUN = ["torchrun", "--nproc-per-node", "2", "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
TORCHRUN += ["--local-addr", "127.0.0.1"]

SETUP = """
import os, sys, time, torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
x = torch.randn(8, 4)
"""
LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(100):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    print("loss", loss.item().hex())
    loss.backward()
    optimizer.step()
"""
TRAIN = SETUP + LOOP


def run(folder, script=None, argv=("python", "train.py"), steps=3, **settings):
    if script is not None:
        (folder / "train.py").write_text(textwrap.dedent(script))
    return launch(Job(list(argv), steps, **{"timeout": 240, **settings}), folder, folder / "logs/job.log")


def result(launched):
    assert launched["status"] == "completed", launched["log_tail"]
    [trainer] = launched["trainers"]
    return trainer["result"]


def printed_losses(folder):
    lines = (folder / "logs/job.log").read_text().splitlines()
    return [float.fromhex(line.split()[1]) for line in lines if line.startswith("loss ")]


def processes_in(folder):
    """The live processes whose working directory is under the folder."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            if Path(os.readlink(f"/proc/{name}/cwd")).is_relative_to(folder):
                found.append(int(name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
