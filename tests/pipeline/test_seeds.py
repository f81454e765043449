"""Suites with `converge`: each seed is a job, and the reference's runs are a baseline."""

import os
import re
import shutil
import signal

import pytest
from jobs import processes_in, wait_until
from projects import SEEDED_SUITE, Project, seeded_project


def seeds(output):
    return sorted(re.findall(r"(?m)^train  s / (\w+), with seed (\d+)", output))


def verdicts(project):
    checks = {name: side["against_reference"] for name, side in project.sides().items()}
    return {name: check["convergence"]["verdict"] for name, check in checks.items() if check}


def test_a_pull_request_trains_only_the_candidates(tmp_path):
    project = seeded_project(tmp_path / "main", SEEDED_SUITE.replace("slow: {lr: 0.002}", ""))
    stored = seeds(project.snakemake("update_baselines"))
    assert [seed for side, seed in stored if side == "reference"] == list("01234")
    project.commit()
    project.git("clone", "--quiet", ".", "../request")
    clone = Project(tmp_path / "request")
    clone.write("config.yaml", SEEDED_SUITE)
    output = clone.snakemake("report", code=1)
    assert {side for side, _ in seeds(output)} == {"near", "slow"}
    assert verdicts(clone) == {"s/near": "same", "s/slow": "worse"}
    assert "FAIL  s / slow ends worse than the reference" in output
    assert "plots/convergence.4.svg" in (clone.root / "results/report.md").read_text()
    assert "reference, 5 runs" in (clone.root / "results/report.html").read_text()


@pytest.mark.slow
def test_no_finished_seed_is_trained_again_after_a_kill_or_for_another_margin(tmp_path):
    project = seeded_project(tmp_path, SEEDED_SUITE + "    baseline: false\n")
    process = project.start("snakemake", "--cores", "8", "report")
    wait_until(lambda: len(project.files("results/runs/**/*+seed-*.json")) >= 4, 300)
    os.kill(process.pid, signal.SIGKILL)
    process.communicate(timeout=120)
    wait_until(lambda: not processes_in(project.root))
    finished = project.files("results/runs/**/*+seed-*.json")
    again = seeds(project.snakemake("report", code=1))
    assert again
    assert not {tuple(file.stem.split("+seed-")) for file in finished} & set(again)
    assert verdicts(project) == {"s/near": "same", "s/slow": "worse"}
    project.edit("config.yaml", "margin: 0.1", "margin: 100")
    project.edit("config.yaml", "    baseline:", "    timeout: 500\n    baseline:")
    assert not seeds(project.snakemake("report"))
    project.edit("train.py", "range(60)", "range(61)")
    assert len(seeds(project.snakemake("report"))) == 9


@pytest.mark.slow
def test_a_lone_command_is_trained_only_if_its_numbers_have_changed(tmp_path):
    suite = "{command: 'python train.py 0.1 {seed}', timed: false, converge: {margin: 0.1, max_seeds: 5}}"
    project = seeded_project(tmp_path, f"{{share_import: true, suites: {{s: {suite}}}}}")
    assert len(seeds(project.snakemake("update_baselines"))) == 5
    shutil.rmtree(tmp_path / "results")
    assert not seeds(project.snakemake("report") + project.snakemake("update_baselines"))
    project.edit("config.yaml", "0.1 {seed}", "0.11 {seed}")
    assert "Baselines: ends as well" in project.snakemake("report")
    project.edit("config.yaml", "0.11 {seed}", "0.002 {seed}")
    assert "accept='the reason'" in project.snakemake("report", code=1)
    project.snakemake("update_baselines", "--config", "accept=a smaller rate")
    assert "Baselines: identical" in project.snakemake("report")


@pytest.mark.slow
def test_seeds_that_give_one_run_are_no_baseline(tmp_path):
    project = seeded_project(
        tmp_path, "suites: {s: {command: python train.py 0.1, converge: {max_seeds: 2}}}"
    )
    project.edit("train.py", "torch.manual_seed(", "torch.default_generator.manual_seed(")
    assert "seeds give the same run" in project.snakemake("update_baselines", code=1)
    assert not project.files("baselines/**/*.dvc")
