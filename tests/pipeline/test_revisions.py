"""Git revisions as sides, and bisection."""

import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import Project, tool, trained

from samestep.common.errors import UserError
from samestep.config.load import load
from samestep.verify.bisection import narrow

CONFIG = "{share_import: true, suites: {s: {command: python train.py, steps: 4, reference: {rev: REV}}}}"
SCRIPT = """
import time, torch
from settings import *
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
model[0].weight.register_hook(lambda gradient: gradient * GRADIENT)
x, optimizer = torch.randn(8, 4), torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    optimizer.zero_grad()
    model(x).square().mean().backward()
    time.sleep(PAUSE)
    optimizer.step()
"""


def git_state(project):
    files = project.files(".git/**/*")
    return files, project.git("--no-optional-locks", "status", "--porcelain")


@pytest.mark.slow
def test_the_baselines_commit_runs_beside_the_working_tree(tmp_path):
    project = Project(tmp_path, CONFIG.replace("REV", "baseline"))
    project.commit()
    assert "1 added" in project.snakemake("update_baselines")
    project.commit()
    first = project.git("rev-parse", "HEAD").strip()
    project.git("tag", "v1")
    project.edit("settings.py", "0.1", "0.11")
    before = git_state(project)
    output = project.snakemake("report", code=1)
    assert "s / current diverged from the reference in optimizer at step 1" in output
    assert (project.sides()["s/reference"]["record"]["revision"], git_state(project)) == (first, before)

    assert not trained(project.snakemake("update_baselines", "--config", "accept=a <b>higher</b> rate"))
    project.commit()
    project.snakemake("report", "--config", "base=v1")
    assert project.sides()["s/reference"]["record"]["revision"] == first
    assert r"was accepted: a \<b\>higher\</b\> rate" in (tmp_path / "results/comment.md").read_text()
    project.snakemake("report", "--config", "against=v1", code=1)
    assert [
        project.sides()["s/current"][f"against_{other}"]["verdict"] for other in ("reference", "baseline")
    ] == ["identical", "diverged"]
    [history] = project.report()["history"]
    assert [(each["accepted_by"], each["reason"]) for each in history["versions"]] == [
        ("test", None),
        ("test", "a <b>higher</b> rate"),
    ]


@pytest.mark.slow
def test_a_reason_is_spent_once_the_revision_has_its_baseline(tmp_path):
    project = Project(
        tmp_path, CONFIG.replace("REV", "main").replace("steps: 4", "steps: 4, tolerance: 1e-6")
    )
    project.commit()
    project.git("checkout", "--quiet", "-b", "topic")
    project.edit("settings.py", "0.1", "0.2")
    project.snakemake("update_baselines", "--config", "accept=raised")
    project.commit()
    project.snakemake("update_baselines", "--config", "threads=2")
    project.commit()
    assert "PASS" in project.snakemake("report", "--config", "threads=2")

    project.git("checkout", "--quiet", "-B", "main")
    project.edit("settings.py", "0.2", "0.1")
    project.snakemake("update_baselines", "--config", "accept=that was a bug")
    project.commit()
    project.git("checkout", "--quiet", "-B", "topic")
    project.git("revert", "--no-edit", "HEAD")
    project.snakemake("report", code=1)
    side = project.sides()["s/current"]
    assert [side[f"against_{other}"]["outcome"] for other in ("reference", "baseline")] == ["fail", "pass"]


def test_a_case_without_a_baseline_on_the_base_runs_the_base(tmp_path):
    project = Project(tmp_path, CONFIG.replace("REV", "baseline"))
    project.commit()
    base = project.git("rev-parse", "HEAD").strip()
    (project.root / "baselines/s/default").mkdir(parents=True)
    project.write("baselines/s/default/current.log.json.dvc", "")
    project.commit()
    assert load(tmp_path, given={"base": base}).cases[0].sides[0].job.revision == base
    with pytest.raises(UserError, match="base: is empty"):
        load(tmp_path, given={"base": ""})


@given(st.data(), st.integers(1, 40))
def test_the_first_bad_commit_is_always_among_the_suspects(data, count):
    first = data.draw(st.integers(0, count - 1))
    skipped = data.draw(st.sets(st.integers(0, count - 1))) - {count - 1}
    suspects = narrow(count, lambda i: "inconclusive" if i in skipped else "fail" if i >= first else "pass")
    assert first in suspects
    assert set(suspects[:-1]) <= skipped


@pytest.fixture
def sixteen(tmp_path):
    """Commit 7 does not run, 10 slows the step by 15%, and 12 breaks a gradient."""
    project = Project(tmp_path, "")
    project.write("train.py", SCRIPT)
    for i in range(16):
        settings = f"PAUSE, GRADIENT = {0.04 * (1.15 if i >= 10 else 1)}, {1.01 if i >= 12 else 1}  # {i}\n"
        project.write("settings.py", settings + "def broken(" * (i == 7))
        project.git("add", "--all")
        project.git("commit", "--quiet", "--message", f"commit {i}")
    return project


def bisect(project, *arguments, bad="HEAD", code=0):
    command = [
        tool("samestep"),
        "bisect",
        "HEAD~15",
        bad,
        "python train.py",
        "--share-import",
        "--json",
        *arguments,
    ]
    env = {**os.environ, "PATH": os.pathsep.join([tool(""), os.environ["PATH"]])}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    found = json.loads(done.stdout)
    return [each["subject"] for each in found["suspects"]], {
        each["subject"]: each for each in found["trials"]
    }


@pytest.mark.slow
def test_bisect_finds_a_gradient_bug_past_a_commit_that_does_not_run(sixteen):
    before = git_state(sixteen)
    suspects, trials = bisect(sixteen, "--steps", "4", "--follow-seconds", "1")
    assert (suspects, trials["commit 7"]["standing"]) == (["commit 12"], "skipped")
    assert [trials["commit 12"]["check"][key] for key in ("phase", "tensor")] == ["backward", "0.weight"]
    assert git_state(sixteen) == before
    assert bisect(sixteen, "--steps", "4", "--follow-seconds", "1", bad="HEAD~6", code=3)[0] == []


@pytest.mark.slow
def test_bisect_finds_a_slowdown_past_a_commit_that_does_not_run(sixteen):
    suspects, trials = bisect(sixteen, "--only", "speed")
    assert (suspects, trials["commit 7"]["standing"]) == (["commit 10"], "skipped")
