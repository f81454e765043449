"""Makes a user's repository with a released samestep, and writes down what that release says about it.

    python tests/stored/make_release.py NUMBER CHECKOUT

CHECKOUT is the release's source, installed in its own `.venv`. This writes `release-NUMBER.bundle` and
`release-NUMBER.json`, which tests/test_release.py then finds. Never make an older release's files again.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

STORED = Path(__file__).resolve().parent
sys.path.insert(0, str(STORED.parent / "helpers"))

from releases import QUESTIONS, TRAIN, Repository, answer, config_keys  # noqa: E402

TARGETS = ["metrics", "publish", "report", "reproduce", "update_baselines"]
SCRIPT = """\
import sys

import torch

LR = 0.02
torch.manual_seed(0)
model = torch.nn.Linear(4, 2)
x, y = torch.randn(8, 4), torch.randn(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=LR, foreach="--foreach" in sys.argv)
for step in range(100):
    optimizer.zero_grad()
    (model(x) - y).square().mean().backward()
    optimizer.step()
"""
LONG_SCRIPT = """\
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DECAY_FROM = 20
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 2))
x, y = torch.randn(48, 4), torch.randn(48, 2)
loader = DataLoader(TensorDataset(x[:40], y[:40]), batch_size=4, shuffle=True)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [DECAY_FROM])
for epoch in range(3):
    model.train()
    for inputs, targets in loader:
        optimizer.zero_grad()
        (model(inputs) - targets).square().mean().backward()
        optimizer.step()
        schedule.step()
    model.eval()
    with torch.no_grad():
        print("validation loss", (model(x[40:]) - y[40:]).square().mean().item())
"""
CONFIG = """\
device: cpu
strict: true
share_import: true
suites:
  flags:
    command: python train.py {flags}
    reference: {flags: ""}
    candidates: {foreach: {flags: --foreach}}
  revision:
    command: python train.py
    steps: 5
    reference: {rev: start}
  dropout:
    command: python long.py
  logs:
    log: logs/{name}-*.csv
    speed: {at_least: 0.9}
    reference: {name: old}
    candidates: {new: {name: new}}
  nightly:
    log: logs/nightly.csv
"""


def log(first_loss, milliseconds):
    rows = [f"{step},{first_loss / step:.4f},{milliseconds}\n" for step in range(1, 9)]
    return "step,loss,step_time_ms\n" + "".join(rows)


def commit(repository, message, tag):
    repository.git("add", "--all")
    repository.git("commit", "--quiet", "--message", message)
    repository.git("tag", tag)


def build(repository):
    (repository.root / "logs").mkdir(parents=True)
    repository.git("init", "--quiet", "--initial-branch", "main")
    repository.write("train.py", SCRIPT)
    repository.write("long.py", LONG_SCRIPT)
    repository.call("samestep", "init", TRAIN)
    repository.write("config.yaml", CONFIG)
    for i in range(4):
        repository.write(f"logs/old-{i}.csv", log(4, 150 + i))
        repository.write(f"logs/new-{i}.csv", log(4, 100 + i))
    repository.write("logs/nightly.csv", log(6, 100))
    commit(repository, "Train a linear model", "start")
    repository.snakemake("update_baselines")
    commit(repository, "Add baselines", "first-baselines")

    repository.edit("train.py", "LR = 0.02", "LR = 0.05")
    repository.write("logs/nightly.csv", log(5, 100))
    reasons = {
        "flags": "raised the learning rate",
        "revision": "learns faster",
        "nightly": "cleaned the data",
    }
    for suite, reason in reasons.items():
        repository.snakemake("update_baselines", "--config", f"suite={suite}", f"accept={reason}")
    commit(repository, "Raise the learning rate", "raised")
    repository.snakemake("publish", "--config", "name=v1")
    commit(repository, "Publish the report", "v1")


def question(repository):
    rules = repository.call("snakemake", "--list-rules").split()
    assert set(TARGETS) <= set(rules)
    repository.snakemake("report")
    answers = {"report": answer(0, repository.report())}
    answers |= {name: answer(*repository.ask(name)) for name in QUESTIONS}
    repository.round_otherwise()
    repository.snakemake("report", "--config", "suite=dropout")
    answers["report after a harmless edit"] = answer(0, repository.report())
    repository.break_training()
    repository.snakemake("report", code=1)
    answers["report after an edit"] = answer(1, repository.report())
    surface = {"targets": TARGETS, "flags": repository.flags(), "schema": repository.schema_fields()}
    return {"version": repository.call("samestep", "--version").strip(), "answers": answers, **surface}


def main(number, checkout):
    bundle, tools = STORED / f"release-{number}.bundle", checkout / ".venv/bin"
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"GIT_CONFIG_GLOBAL": "/dev/null", "PYTHONDONTWRITEBYTECODE": "1"}
        os.environ |= {"DVC_SITE_CACHE_DIR": f"{folder}/dvc", "SAMESTEP_MACHINE_LOCK": f"{folder}/lock"}
        for role in ("AUTHOR", "COMMITTER"):
            os.environ |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}
        made, clone = (Repository(Path(folder, name), tools) for name in ("made", "clone"))
        build(made)
        made.git("bundle", "create", bundle, "HEAD", "main", "--tags")
        made.git("clone", "--quiet", bundle, clone.root)
        said = question(clone) | config_keys(checkout)
    bundle.with_suffix(".json").write_text(json.dumps(said, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
