"""The DAG as Snakemake sees it: what a dry run lists, and what a damaged file sets off."""

import random
import re
from collections import Counter

import pytest
from jobs import REPOSITORY
from projects import Project, trained

CONFIG = """
    share_import: true
    suites:
      s:
        command: python train.py
        steps: 4
        timed: false
        baseline: false
        reference: {rev: main}
      logs:
        log: "{name}.csv"
        speed: {at_least: 0}
        reference: {name: old}
        candidates: {new: {name: new}}
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, CONFIG)
    for name in ("old", "new"):
        project.write(f"{name}.csv", "step,loss\n1,4.0\n2,3.0\n3,2.0\n")
    project.commit()
    return project


def on_disk(project):
    """Without what Snakemake keeps for itself in any workflow."""
    files = (
        path for path in project.root.rglob("*") if not re.search(r"\.snakemake(/(?!samestep)|$)", str(path))
    )
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in files}


def jobs(output):
    return Counter(re.findall(r"(?m)^(?:local)?rule (\w+):\n(?:.*\n)*?    log: (.*)", output))


def dry_then_real(project, code=0):
    before = on_disk(project)
    planned = jobs(project.snakemake("report", "--dry-run"))
    assert on_disk(project) == before
    assert planned == jobs(project.snakemake("report", "--quiet", "host", code=code))
    return Counter(rule for rule, _ in planned)


@pytest.mark.slow
def test_a_dry_run_changes_nothing_and_lists_exactly_what_then_runs(project):
    before = on_disk(project)
    graph, summary = (project.snakemake("report", flag) for flag in ("--dag", "--summary"))
    assert on_disk(project) == before
    chain = ["run_side", "extract_record", "trace_case", "verify_case", "time_case", "render_report"]
    assert all(rule in graph for rule in chain)
    assert "results/records/s/default/current.json" in summary

    assert set(chain) <= dry_then_real(project, code=1).keys()  # The logs have no baselines.
    assert dry_then_real(project, code=1) == {"report": 1}
    project.edit("settings.py", "0.1", "0.2")
    once = ["run_side", "extract_record", "trace_case", "verify_case", "render_report", "report"]
    assert dry_then_real(project, code=1) == dict.fromkeys(once, 1)
    assert trained(project.snakemake("report", "--forcerun", "run_side", code=1)) == [
        "s / current",
        "s / reference",
    ]


@pytest.mark.slow
def test_a_failure_survives_the_loss_or_damage_of_any_file_between_the_steps(project):
    project.edit("new.csv", "3,2.0", "3,2.5")
    project.edit("config.yaml", "reference: {rev: main}", "candidates: {same: {}}")
    project.snakemake("report", code=1)
    verdicts, chance = [side["outcome"] for side in project.sides().values()], random.Random(0)
    harms = [
        lambda file: file.unlink(),
        lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
        lambda file: file.write_text(
            file.read_text().replace('"fail"', '"pass"').replace("2.5", "2.0") + " "
        ),
    ]
    for folders in (
        ["runs", "steps/settings"],
        ["records", "steps"],
        ["verdicts"],
        ["steps/timed"],
        ["."],
    ):
        pattern = "*.json" if folders == ["."] else "**/*.json"
        for file in sorted(
            {file for name in folders for file in (project.root / "results" / name).glob(pattern)}
        ):
            chance.choice(harms)(file)
        project.snakemake("report", code=1)
        assert [side["outcome"] for side in project.sides().values()] == verdicts


def test_the_lint_misses_only_a_conda_environment_for_each_rule():
    """The steps run in the environment that samestep is installed in, and a side chooses its own `python`."""
    output = Project(REPOSITORY).call("snakemake", "--lint", code=1)
    titles = set(re.findall(r"(?m)^    \* (.*):$", output))
    assert titles == {"Specify a conda environment or container for each rule."}
