"""A copy of the workflow with a small config, driven through the real Snakemake, DVC and git."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import textwrap

from jobs import REPOSITORY

WORKFLOW = ["Snakefile", "workflow", "workloads", "profiles", "dvc.yaml", ".gitignore", ".dvcignore"]
TRAIN = """
import os, sys, time
if os.path.exists("hold"):
    os.write(1, b"holding\\n")
    time.sleep(600)
import torch
import settings
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
x = torch.randn(8, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=settings.LR * float(os.environ.get("FACTOR", 1)))
print("arguments", sys.argv[1:])
for step in range(100):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
"""


SEEDED = """
import sys, torch
torch.manual_seed(int(sys.argv[2]) if sys.argv[2:] else 0)
model, x = torch.nn.Linear(4, 1), torch.randn(256, 4)
y = x.sum(1, keepdim=True) + torch.randn(256, 1) / 4
optimizer = torch.optim.SGD(model.parameters(), lr=float(sys.argv[1]))
for step in range(60):
    optimizer.zero_grad()
    (model(x) - y).square().mean().backward()
    optimizer.step()
"""
SEEDED_SUITE = """
share_import: true
suites:
  s:
    command: python train.py {lr}
    timed: false
    converge: {margin: 0.1, max_seeds: 5}
    reference: {lr: 0.1}
    candidates:
      near: {lr: 0.11}
      slow: {lr: 0.002}
"""


def tool(name):
    return os.path.join(sysconfig.get_path("scripts"), name)


class Project:
    def __init__(self, root, config=None):
        self.root = root
        if config is None:
            return
        (root / ".dvc").mkdir(parents=True)
        for name in [*WORKFLOW, ".dvc/config", ".dvc/.gitignore"]:
            (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, root / name)
        is_left_alone = "share_import" in config or config[:1] in ("", "{")
        shared = "" if is_left_alone else "share_import: true\n"
        self.write("config.yaml", shared + textwrap.dedent(config))
        self.write("train.py", TRAIN)
        self.write("settings.py", "LR = 0.1\n")
        self.git("init", "--quiet", "--initial-branch", "main")

    def write(self, name, text):
        (self.root / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def start(self, *command):
        return subprocess.Popen(
            command,
            cwd=self.root,
            env={**os.environ, "PATH": os.pathsep.join([tool(""), os.environ["PATH"]])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def call(self, *command, code=0):
        process = self.start(*command)
        output, _ = process.communicate(timeout=1500)
        assert process.returncode == code, output
        assert "Traceback" not in re.sub(r"(?m)^ +\| .*", "", output), output
        return output

    def snakemake(self, *arguments, code=0):
        return self.call("snakemake", "--cores", "8", *arguments, code=code)

    def git(self, *arguments):
        return self.call("git", *arguments)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", "test")

    def report(self):
        return json.loads((self.root / "results/report.json").read_text())

    def sides(self):
        cases = self.report()["cases"]
        return {f"{case['suite']}/{side['name']}": side for case in cases for side in case["sides"]}

    def is_holding(self):
        """Whether a run has found the file `hold`, and waits."""
        return any(b"holding" in log for log in self.files("results/logs/**/*.log").values())

    def files(self, pattern):
        return {path: path.read_bytes() for path in self.root.glob(pattern) if path.is_file()}


def seeded_project(root, config):
    project = Project(root, config)
    project.write("train.py", SEEDED)
    return project


def trained(output):
    """The runs that an invocation started."""
    return sorted(re.findall(r"(?m)^start  (.*), because", output))
