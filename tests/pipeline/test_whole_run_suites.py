"""Baselines that hold a whole run, and the key `resume`."""

import shutil

import pytest
from jobs import REPOSITORY
from projects import Project


def project_with(root, suite):
    project = Project(root, f"{{share_import: true, suites: {{s: {suite}}}}}")
    shutil.copy(REPOSITORY / "tests/scripts/epochs.py", root / "train.py")
    return project


def test_a_baseline_holds_the_schedule_and_a_suite_checks_resuming(tmp_path):
    project = project_with(tmp_path, "{command: python train.py, resume: python train.py resume, steps: 5}")
    project.snakemake("update_baselines")
    project.edit("train.py", '2 if on("slow-decay") else 1', "2")
    project.edit("train.py", 'not on("new-optimizer")', "False")
    output = project.snakemake("report", code=1)
    assert "diverged from its baseline in optimizer at step 11" in output
    assert "lost its optimizer state on resuming" in output
    assert "plots/schedules.1.svg" in (tmp_path / "results/report.md").read_text()
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_module_that_only_validation_imports_is_watched(tmp_path):
    project = project_with(tmp_path, "{command: python train.py long slow, steps: 5, follow_seconds: 12}")
    project.edit(
        "train.py", '    if on("to-json"):', "    loss *= __import__('settings').LR\n    if on(\"to-json\"):"
    )
    project.snakemake("update_baselines")
    assert "Covered all 303 steps" in project.snakemake("report")
    project.write("settings.py", "LR = 0.25\n")
    assert "in validation after step 101" in project.snakemake("report", code=1)


@pytest.mark.slow
def test_a_suite_that_only_infers(tmp_path):
    sides = "reference: {more: ''}, candidates: {half: {more: bf16}, noisy: {more: always-dropout}}"
    keys = "step_is: forward, steps: 2, numerics: equivalent, speed: false"
    suite = f"command: 'python train.py infer {{more}}', {keys}, {sides}"
    project = project_with(tmp_path, f"{{{suite}}}")
    project.snakemake("report", code=1)
    assert [project.sides()[f"s/{name}"]["outcome"] for name in ("half", "noisy")] == ["pass", "fail"]


@pytest.mark.slow
def test_a_suite_asks_whether_its_script_repeats_itself(tmp_path):
    sides = "reference: {more: ''}, candidates: {loose: {more: unseeded}}"
    project = project_with(
        tmp_path, f"{{command: 'python train.py {{more}}', check: true, baseline: false, {sides}}}"
    )
    project.edit("train.py", "shuffler = torch.Generator().manual_seed(", "shuffler = torch.manual_seed(")
    output = project.snakemake("report", code=1)
    checks = [project.sides()[f"s/{name}"]["other_checks"]["check"] for name in ("reference", "loose")]
    assert [each["verdict"] for each in checks] == ["identical", "diverged"]
    assert "gets another seed in each run" in output
