"""The whole workflow, as a user drives it."""

import json
import re
import subprocess
import sys
import sysconfig
from datetime import datetime

import pytest
from projects import Project, trained

PAIR = """
    suites:
      s:
        command: python train.py {text}
        steps: 3
        samples_per_step: 8
        matrix: {text: ["a b; touch x | 'q' \\"r\\" $(touch y)"]}
        candidates:
          near: {env: {FACTOR: 1.0001}, tolerance: 1e-2}
"""
SINGLE = """
    suites:
      s: {command: python train.py, steps: 4}
"""


def test_only_what_a_change_affects_is_trained_again(tmp_path):
    other = "      other: {command: python workloads/lm.py --layers 1 --width 16, steps: 2}\n"
    project = Project(tmp_path / "a project's folder", f"    share_import: false{PAIR}{other}")
    output = project.snakemake("report", code=1)
    assert len(trained(output)) == 3
    assert "0 failed, 3 inconclusive, 0 passed.\n" in output
    assert "To make one here: snakemake --cores 8 update_baselines" in output
    assert project.sides()["s/near"]["against_reference"]["verdict"] == "equivalent"
    [log] = project.files("results/logs/s/*/near.log").values()
    assert str(["a b; touch x | 'q' \"r\" $(touch y)"]) in log.decode()

    runs = map(json.loads, project.files("results/runs/**/*.json").values())
    spans = sorted(
        (datetime.fromisoformat(run["started_at"]).timestamp(), run["wall_seconds"]) for run in runs
    )
    assert all(spans[i][0] + spans[i][1] <= spans[i + 1][0] for i in range(2))

    rendered = project.files("results/report.*") | project.files("results/plots/*")
    project.call("rm", "-r", ".snakemake", "results/plots", "results/report.md")
    project.call("touch", "train.py")
    assert not trained(project.snakemake(code=1))
    assert project.files("results/report.*") | project.files("results/plots/*") == rendered

    project.edit("config.yaml", "1e-2", "1e-9")
    assert not trained(project.snakemake("report", code=1))
    assert project.sides()["s/near"]["against_reference"]["step"] == 2

    project.edit("workloads/common.py", "65536", "65537")
    output = project.snakemake("report", code=1)
    assert trained(output) == ["other / reference"]
    assert "because workloads/common.py changed" in output

    project.snakemake("report", "--config", "suite=other", code=1)
    assert (list(project.sides()), project.report()["outcome"]) == (["other/reference"], "inconclusive")


@pytest.mark.slow
def test_another_torch_version_retrains_only_its_side(tmp_path):
    project = Project(
        tmp_path, SINGLE.replace("steps: 4", "steps: 4, candidates: {new: {python: e/bin/python}}")
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "e"], check=True)
    [packages] = (tmp_path / "e").glob("lib/*/site-packages")
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
    # All that pip leaves of an upgrade, as far as the workflow looks.
    (packages / "torch-1.dist-info").mkdir()
    project.snakemake("report", code=1)  # It has no baselines.
    (packages / "torch-1.dist-info").rename(packages / "torch-2.dist-info")
    assert trained(project.snakemake("report", code=1)) == ["s / new"]


def test_a_baselines_life(tmp_path):
    origin = Project(tmp_path / "origin", SINGLE)
    assert "1 added" in origin.snakemake("update_baselines")
    assert "No commits yet" in origin.git("status")
    origin.commit()
    origin.git("clone", "--quiet", ".", str(tmp_path / "a clone"))
    project = Project(tmp_path / "a clone")
    assert "PASS: 1 of 1" in project.call("dvc", "repro")
    project.commit()
    first = project.sides()["s/reference"]["baseline"]

    project.edit("settings.py", "0.1", "0.1001")
    for _ in range(2):
        output = project.snakemake("report", code=1)
        assert "FAIL  s / reference diverged from its baseline in optimizer at step 1" in output
        assert "Error" not in output
        assert "plots/error.1.svg" in (project.root / "results/report.md").read_text()
    assert "would be replaced" in project.snakemake("update_baselines", code=1)
    assert project.git("status", "--porcelain") == " M settings.py\n"

    project.snakemake("update_baselines", "--config", "accept=lr: up #2")
    assert "PASS: 1 of 1" in project.call("dvc", "repro")
    assert project.sides()["s/reference"]["baseline"]["reason"] == "lr: up #2"
    changes = json.loads(project.call("dvc", "metrics", "diff", "--json"))["metrics/summary.json"]
    assert changes["runs.s/default/reference.last_loss"]["diff"] < 0
    project.commit()

    project.git("checkout", "--quiet", "HEAD~1")
    assert "PASS: 1 of 1" in project.snakemake("report")
    assert project.sides()["s/reference"]["baseline"] == first


@pytest.mark.slow
def test_a_baseline_verifies_on_another_fingerprint_and_identical_can_be_demanded(tmp_path):
    project = Project(
        tmp_path, "suites: {s: {command: python workloads/lm.py --layers 1, steps: 4, numerics: identical}}"
    )
    project.snakemake("update_baselines")
    project.edit("config.yaml", "--layers 1", "--layers 1 --fused")
    assert "is equivalent to its baseline, but must be identical" in project.snakemake("report", code=1)

    project.edit("config.yaml", "steps: 4", "steps: 4, env: {ATEN_CPU_CAPABILITY: default}")
    assert "PASS: 1 of 1" in project.snakemake("report", "--config", "threads=2")
    assert project.sides()["s/reference"]["against_baseline"]["verdict"] == "equivalent"
    errors = (tmp_path / "results/report.md").read_text().partition("## Error against noise")[2]
    assert re.search(r"\| s / reference against baseline \| \d\.\de-\d+ \|", errors)
    assert "\ntrace " not in project.snakemake("report", "--config", "threads=2")


@pytest.mark.slow
def test_failed_jobs_are_rows_and_only_they_are_retried(tmp_path):
    config = """
        suites:
          good: {command: python train.py, steps: 2, timed: false}
          crash: {command: [python, -c, "print('last words'); 1 / 0"], timed: false}
          hang: {command: [python, -c, "import time; print('stuck'); time.sleep(600)"], timeout: 2}
          memory: {command: [python, -c, "bytearray(1 << 60)"], timed: false}
    """
    project = Project(tmp_path, config)
    project.snakemake("report", code=1)
    statuses = [side["record"]["status"] for side in project.sides().values()]
    assert statuses == ["ok", "crashed", "timeout", "out_of_memory"]
    markdown = (tmp_path / "results/report.md").read_text()
    assert all(f"\n{end}\n" in markdown for end in ("last words", "stuck", "MemoryError"))

    output = project.snakemake("update_baselines", "--config", "accept=anyway", code=1)
    assert trained(output) == ["crash / reference", "hang / reference", "memory / reference"]
    assert "3 runs cannot be promoted" in output
    assert not (tmp_path / "baselines").exists()
    assert "other suites:\n  snakemake --cores 8 update_baselines --config suite=good\n" in output
    assert "1 added" in project.snakemake("update_baselines", "--config", "suite=good")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SINGLE.replace("steps", "stpes"), "mine.yaml:3: suites.s.stpes is not a known key."),
        (SINGLE + "      s: {}\n", "mine.yaml:4: suites.s is given twice"),
    ],
)
def test_a_broken_config_stops_everything_with_one_message(tmp_path, text, message):
    project = Project(tmp_path, SINGLE)
    project.write("mine.yaml", text)
    output = project.snakemake("report", "--configfile", "mine.yaml", code=2)
    [line] = [line for line in output.splitlines() if "profile" not in line]
    assert line.startswith(message)
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_speed_gates_answer_from_kept_pairs_and_more_time_adds_to_them(tmp_path):
    config = """
        suites:
          s:
            command: sleep {seconds}
            step_is: process
            speed: {max_seconds: 0.01, at_least: 0.8}
            reference: {seconds: 0.05}
            candidates: {slow: {seconds: 0.4}}
    """
    project = Project(tmp_path, config)
    assert "INCONCLUSIVE  s / slow could not be timed" in project.snakemake("report", code=1)

    project.edit("config.yaml", "0.01", "100")
    output = project.snakemake("report", code=1)
    assert (trained(output), project.sides()["s/slow"]["speed"]["verdict"]) == ([], "slower")
    assert "alternated as whole processes" in output
    assert "❌ Relative speed: 0." in (tmp_path / "results/comment.md").read_text()

    project.edit("config.yaml", "at_least: 0.8", "at_least: 0, memory_mib: 1000")
    assert "\ntime " not in project.snakemake("report")
