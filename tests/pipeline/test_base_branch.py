"""A pull request cannot change its numbers unseen, whatever it does to its baselines."""

import pytest
from projects import Project

GATE = ("report", "--config", "strict=true", "base=main")
CONFIG = """
    suites:
      a: {log: a.csv}
      b: {log: b.csv}
"""


def log(last):
    return f"step,loss\n1,4.0\n2,3.0\n3,{last}\n"


def comment(project):
    return (project.root / "results/comment.md").read_text()


@pytest.fixture
def branch(tmp_path):
    """It has changed the numbers of the suite a."""
    project = Project(tmp_path, CONFIG)
    project.write("a.csv", log(2.0))
    project.write("b.csv", log(2.0))
    project.snakemake("update_baselines")
    project.commit()
    project.git("checkout", "--quiet", "-b", "topic")
    project.write("a.csv", log(2.5))
    return project


def test_a_baseline_that_is_removed_and_made_anew_needs_a_reason_which_the_comment_shows(branch):
    branch.git("rm", "-r", "--quiet", "baselines/a")
    branch.snakemake("update_baselines")
    branch.commit()
    output = branch.snakemake(*GATE, code=1)
    assert "a / reference diverged from the base branch's baseline at step 3" in output
    assert "\nreplaced: a / reference (log), with no reason given\n" in comment(branch)

    [remedy] = [line.partition(": ")[2] for line in output.splitlines() if "If that is intended" in line]
    branch.call("bash", "-c", remedy.replace("the reason", "a higher rate"))
    branch.commit()
    assert "PASS: 2 of 2" in branch.snakemake(*GATE)
    assert "\nreplaced: a / reference (log), with the reason: a higher rate\n" in comment(branch)


def test_nor_does_it_help_to_turn_baselines_off_and_a_removed_suite_is_shown(branch):
    branch.write("config.yaml", "suites: {a: {log: a.csv, baseline: false, candidates: {again: {}}}}")
    branch.git("rm", "-r", "--quiet", "baselines/b")
    branch.commit()
    assert "diverged from the base branch's baseline" in branch.snakemake(*GATE, code=1)
    assert comment(branch).partition("those of main:\n")[2].splitlines()[:2] == [
        "no longer checked: a / reference (log), with no reason given",
        "removed: b / reference (log), with no reason given",
    ]


@pytest.mark.slow
def test_nor_to_rename_the_suite_and_the_config(branch):
    branch.git("mv", "config.yaml", "samestep.yaml")
    branch.write("samestep.yaml", "suites: {fit: {log: a.csv}, b: {log: b.csv}}")
    branch.snakemake("update_baselines")
    branch.commit()
    assert "fit / reference diverged from the base branch's baseline" in branch.snakemake(*GATE, code=1)
    assert "no longer checked: a / reference" in comment(branch)


@pytest.mark.slow
def test_a_reason_for_one_suite_does_not_accept_anothers_difference_from_its_revision(tmp_path):
    config = r"""
        suites:
          a: {log: a.csv}
          b: {command: cat b.csv, read_output: true, reference: {rev: main}}
    """
    project = Project(tmp_path, config)
    project.write("a.csv", log(2.0))
    project.write("b.csv", log(2.0))
    project.commit()
    project.write("b.csv", log(2.5))
    project.snakemake("update_baselines")
    project.write("a.csv", log(2.5))
    output = project.snakemake("update_baselines", "--config", "accept=meant for a")
    assert "NOT ACCEPTED  b / current diverged from the reference" in output
    project.snakemake("report", code=1)
    assert [side["outcome"] for side in project.sides().values()] == ["pass", "pass", "fail"]
    project.snakemake("update_baselines", "--config", "suite=b", "accept=meant for b")
    assert "PASS: 3 of 3" in project.snakemake("report")


@pytest.mark.slow
def test_an_inconclusive_run_on_a_new_fingerprint_is_not_added_without_a_reason(tmp_path):
    # Three steps are too few for open loop to decide.
    project = Project(tmp_path, "{share_import: true, suites: {s: {command: python train.py, steps: 3}}}")
    project.snakemake("update_baselines")
    project.edit("settings.py", "0.1", "0.1000001")
    before = project.files("baselines/**/*")
    assert "would be replaced" in project.snakemake("update_baselines", "--config", "threads=2", code=1)
    assert project.files("baselines/**/*") == before
