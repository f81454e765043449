"""`samestep baselines`, over a history of commits."""

import json

import pytest
from projects import Project
from promotions import promote
from records import record

from samestep.cli import main

CONFIG = "suites: {s: {command: 'python train.py {n}', matrix: {n: [1, 2]}}}"


def timed(last, seconds, **fields):
    timing = {"startup_seconds": 1, "warmup_seconds": [], "step_seconds": [], "samples_per_second": None}
    return record(
        [3.0, 2.0, last],
        timing={**timing, "mean_step_seconds": seconds},
        peak_resident_bytes=1 << 30,
        **fields,
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path / "project", CONFIG)
    monkeypatch.chdir(project.root)
    promote(project.root, timed(1.0, 0.1), cases=["n-1", "n-2"])
    project.commit()
    project.git("tag", "v1")
    return project


@pytest.fixture
def ask(capsys):
    def ask(*arguments, code=0):
        assert main(["baselines", *arguments]) == code
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in arguments else printed.out + printed.err

    return ask


def test_branches_that_update_different_cases_merge(project, ask):
    for case, last in (("n-1", 0.5), ("n-2", 1.5)):
        project.git("checkout", "--quiet", "-b", case, "v1")
        promote(project.root, timed(last, 0.12), f"for {case}", [case])
        project.commit()
    project.git("merge", "--quiet", "--no-edit", "n-1")
    assert ask("verify", "--history") == "PASS: no damage in 4 baselines.\n"
    assert [each["final_loss"] for each in ask("list", "--json")["baselines"]] == [0.5, 1.5]
    assert [each["final_loss"] for each in ask("list", "v1", "--json")["baselines"]] == [1, 1]
    [history] = ask("history", "s/n-1", "--json")["history"]
    assert [(each["reason"], each["current"]) for each in history["versions"]] == [
        (None, False),
        ("for n-1", True),
    ]
    assert history["versions"][1]["drift"] == pytest.approx(
        {"step_seconds": 0.2, "peak_bytes": 0, "final_loss": -0.5}
    )
    assert history["versions"][1]["commit"] == project.git("rev-parse", "n-1").strip()
    assert "The newest has other bits than the oldest" in ask("history")  # These have no traces.


def test_merges_add_no_versions_also_in_a_subfolder(tmp_path, monkeypatch, ask):
    project = Project(tmp_path / "sub földer", CONFIG)
    (project.root / ".git").rename(tmp_path / ".git")
    monkeypatch.chdir(project.root)
    for last in (1.0, 0.9, 0.8):
        promote(project.root, timed(last, 0.1), f"to {last}")
        project.commit()
        project.git("checkout", "--quiet", *["-b"] * (last == 1), "long")
        if last > 0.8:
            project.git("merge", "--quiet", "--no-edit", "main")
        project.write("notes", str(last))
        project.commit()
        project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", "long")
    [history] = ask("history", "--json")["history"]
    assert [(each["reason"], each["current"]) for each in history["versions"]] == [
        ("to 1.0", False),
        ("to 0.9", False),
        ("to 0.8", True),
    ]
    assert "No baseline is or was under" in ask("history", "t", code=2)


def test_diff_names_what_was_added_replaced_and_removed(project, ask):
    assert ask("diff") == "The baselines are the same.\n"
    promote(project.root, timed(0.5, 0.1), "why", ["n-1", "n-3"])
    project.git("rm", "--quiet", "-r", "baselines/s/n-2")
    assert [each["change"] for each in ask("diff", "v1", "--json")["changes"]] == [
        "replaced",
        "removed",
        "added",
    ]
    assert "Final loss 1 to 0.5 (-50%)." in ask("diff")
    assert "no commit here" in ask("diff", "v9", code=2)


def test_prune_spares_what_a_config_or_a_commit_needs(project, ask):
    promote(project.root, timed(1.0, 0.1, torch="2.0"), cases=["n-1"])
    project.commit()
    for last in (0.5, 0.6):  # The first of these is never committed.
        promote(project.root, timed(last, 0.1), "try", ["n-2"])
    project.commit()
    project.edit("config.yaml", "[1, 2]", "[1]")
    [other] = [
        each["fingerprint"] for each in ask("list", "--json")["baselines"] if "torch 2.0" in each["machine"]
    ]
    prune = ["samestep", "baselines", "prune", "--fingerprint", other]  # It locks the project until it exits.
    assert "3 files would be removed" in project.call(*prune)
    assert project.git("status", "--porcelain") == " M config.yaml\n"
    project.call(*prune, "--yes")
    assert [each["run"] for each in ask("list", "--json")["baselines"]] == ["s/n-1/reference"]
    assert len(project.files("baselines/.store/**/*")) == 4
    assert ask("verify", "--history") == "PASS: no damage in 4 baselines.\n"


def test_no_baselines_is_no_pass(project, ask):
    project.git("rm", "--quiet", "-r", "baselines")
    assert ask("verify", code=3) == "INCONCLUSIVE: there are no baselines.\n"
