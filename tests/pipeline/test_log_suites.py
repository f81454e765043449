"""Suites whose sides are known from logs, through the real workflow."""

from projects import Project, trained
from samples import LOSSES, sample, written

CONFIG = r"""
suites:
  kept:
    log: "logs/{name}-*.log"
    speed: {at_least: 0.9}
    reference: {name: old}
    candidates: {new: {name: new}}
  printed:
    command: sh train.sh {ms}
    read_output: true
    log_pattern: 'it (?P<step>\d+) cost (?P<loss>\S+) (?P<step_time_ms>\d+)'
    speed: true
    reference: {ms: 30}
    candidates: {new: {ms: 20}}
"""


def test_existing_logs_and_printed_output_have_baselines_gates_and_a_report(tmp_path):
    project = Project(tmp_path / "p", CONFIG)
    project.write("train.sh", 'for i in 1 2 3 4 5 6 7 8; do echo "it $i cost 2.00$i $1"; done')
    for i in range(4):
        written(project.root, sample("nanogpt").replace("1000.00", f"100{i}.00"), f"logs/old-{i}.log")
        written(project.root, sample("timm"), f"logs/new-{i}.log")
    assert "4 added" in project.snakemake("update_baselines")
    output = project.snakemake("report")
    assert ("PASS: 4 of 4" in output, trained(output)) == (True, [])
    speeds = [project.sides()[f"{suite}/new"]["speed"] for suite in ("kept", "printed")]
    assert [(each["verdict"], round(each["relative"], 2)) for each in speeds] == [
        ("same", 1),
        ("faster", 1.5),
    ]

    written(project.root, sample("timm", [*LOSSES[:7], "9.0000"]), "logs/new-2.log")
    (project.root / "logs/old-3.log").unlink()
    project.edit("train.sh", "cost", "price")
    output = project.snakemake("report", code=1)
    assert "kept / new diverged from its baseline at step 8" in output
    assert project.sides()["kept/new"]["speed"]["interval"] is None
    assert project.sides()["printed/new"]["record"]["status"] == "empty"


def test_a_band_is_not_identity_and_a_tolerance_holds_for_each_reference_log(tmp_path):
    config = """
        suites:
          s:
            log: "{name}*.csv"
            baseline: false
            reference: {name: old}
            candidates:
              banded: {name: new}
              identical: {name: new, numerics: identical}
              tolerant: {name: new, tolerance: 0.001}
    """
    project = Project(tmp_path, config)
    for name, loss in {"old1": "2.000", "old2": "2.005", "new": "2.001"}.items():
        project.write(f"{name}.csv", f"step,loss\n1,4.000\n2,3.000\n3,{loss}\n")
    project.snakemake("report", code=1)
    checks = [side["against_reference"] for side in project.sides().values()][1:]
    assert [(check["outcome"], check["reason"]) for check in checks] == [
        ("pass", "within_band"),
        ("fail", "not_identical"),
        ("inconclusive", "nondeterministic"),
    ]


def test_an_inconclusive_report_is_an_error_unless_strict_is_off(tmp_path):
    project = Project(tmp_path, "suites:\n  s: {log: run.csv}\n")
    project.write("run.csv", "step,loss\n1,4.000\n2,3.000\n")
    output = project.snakemake("report", code=1)
    assert "To make one here: snakemake --cores 8 update_baselines" in output
    assert output.splitlines()[-3:] == [
        "INCONCLUSIVE: of 1 run, 0 failed, 1 inconclusive, 0 passed.",
        "That is an error. To allow it: --config strict=false",
        "Report: results/report.html and results/report.md",
    ]
    assert "an error" not in project.snakemake("report", "--config", "strict=false")
    project.edit("config.yaml", "suites:", "strict: false\nsuites:")
    project.snakemake("report")
    project.snakemake("report", "--config", "strict=true", code=1)
