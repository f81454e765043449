"""Gates on the counters of work, and the cause of a slowdown in a report."""

import shutil

import pytest
from jobs import REPOSITORY
from projects import Project


def project_with(root, keys):
    suite = f"{{steps: 3, follow_seconds: 0, {keys}}}"
    project = Project(root, f"{{share_import: true, suites: {{s: {suite}}}}}")
    shutil.copy(REPOSITORY / "tests/scripts/working.py", root / "train.py")
    return project


@pytest.mark.slow
def test_an_added_sync_fails_against_the_baseline_until_it_is_accepted(tmp_path):
    project = project_with(tmp_path, "command: python train.py, work: host_syncs")
    project.snakemake("update_baselines")
    project.edit("train.py", 'on("reads")', "True")
    assert "has more host syncs than its baseline" in project.snakemake("report", code=1)
    assert "Host syncs a step: 1 against 0. New at train.py:" in (tmp_path / "results/comment.md").read_text()
    project.snakemake("update_baselines", code=1)
    assert "1 replaced" in project.snakemake("update_baselines", "--config", "accept=it logs the loss")
    project.snakemake("report")
    assert project.sides()["s/reference"]["other_checks"]["work"]["reason"] == "same_work"


@pytest.mark.slow
def test_a_report_names_the_cause_and_keeps_both_traces(tmp_path):
    sides = "reference: {more: ''}, candidates: {new: {more: slow-loader}}"
    keys = "baseline: false, work: true, speed: {memory_at_most: 1.5, first_step_at_most: 3, at_least: 0.01}"
    project = project_with(tmp_path, f"command: 'python train.py {{more}}', {keys}, {sides}")
    project.snakemake("report")
    speed = project.sides()["s/new"]["speed"]
    assert (speed["causes"][0]["name"], speed["memory"]["verdict"]) == ("DataLoader", "same")
    assert [gate["outcome"] for gate in speed["gates"]] == ["pass"] * 3
    assert speed["candidate"]["tokens_per_second"] == pytest.approx(48 / speed["candidate"]["step_seconds"])
    assert all((tmp_path / speed[side]["trace"]).exists() for side in ("reference", "candidate"))
    for name in ("comment.md", "report.md", "report.html"):
        assert "DataLoader" in (tmp_path / "results" / name).read_text()
