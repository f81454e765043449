"""What the workflow itself costs: the default report, cold and unchanged; dry runs; and a large report."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from samestep.judge.report import Report
from samestep.report import render

REPOSITORY = Path(__file__).parent.parent
SNAKEMAKE = [str(Path(sys.executable).with_name("snakemake")), "--cores", "8", "report"]
# A speed verdict that noise leaves open is as good for timing the workflow.
LENIENT = ["--config", "strict=false"]
STEPS, CHECKS, START_UP = "steps and requests", "checking responses", "starting and ending jobs"


def seconds(project: Path, *arguments: str) -> float:
    began = time.monotonic()
    done = subprocess.run([*SNAKEMAKE, *arguments, *LENIENT], cwd=project, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - began


def parts(run: dict[str, Any]) -> Counter[str]:
    """Warm-up counts as steps, and building the model as start-up."""
    if run["served"]:
        account = json.loads(run["served"])["serving"]
        steps = account["warmup_latency"] + account["ended"] - account["began"]
        checks = run["samples"][-1]["at"] - account["ended"]
    else:
        steps, checks = max(sum(trainer["result"]["seconds"]) for trainer in run["trainers"]), 0
    spent = {STEPS: steps, CHECKS: checks, START_UP: run["wall_seconds"] - steps - checks}
    # Untimed jobs run two at a time, and must not count twice.
    return Counter({name: each if run["samples"] else each / 2 for name, each in spent.items()})


def split(project: Path) -> Counter[str]:
    spent = Counter[str]()
    for file in (project / "results/runs").rglob("*.json"):
        stored = json.loads(file.read_bytes())
        if measured := stored.get("measurement"):
            steps = sum(sum(map(sum, side["turns"])) for pair in measured["pairs"] for side in pair["sides"])
            spent.update({STEPS: steps, START_UP: sum(measured["pair_seconds"]) - steps})
        else:
            spent += sum(map(parts, (stored, *stored["repeats"])), Counter[str]())
    return spent


def default_report(project: Path) -> None:
    total, spent = seconds(project), split(project)
    print(f"Cold report: {total:.0f} s")
    for name, part in (
        *spent.items(),
        ("torch's shared import, Snakemake, verdicts and rendering", total - spent.total()),
    ):
        print(f"  {name}: {part:.0f} s, {part / total:.0%}")
    print(f"Unchanged: {statistics.median(seconds(project) for _ in range(5)):.1f} s")


def large_report(project: Path) -> None:
    """Of the default report's cases, over and over."""
    report = Report.read(project / "results/report.json")
    taken = []
    for count in (100, 1000):
        cases = [
            report.cases[i % len(report.cases)].model_copy(update={"name": f"n-{i}"}) for i in range(count)
        ]
        began = time.monotonic()
        page = render.files(report.model_copy(update={"cases": cases}))["report.html"]
        taken.append(time.monotonic() - began)
        print(f"Rendering {count:,} cases: {taken[-1]:.1f} s, and a page of {len(page) / 1e6:.1f} MB")
    print(f"  {taken[1] / taken[0]:.1f} times as long")


def dry_runs(project: Path) -> None:
    taken = []
    for count in (2, 200, 2000):
        suite = {"command": "python workloads/lm.py --seed {n} {flags}", "matrix": {"n": [*range(count)]}}
        suite |= {"reference": {"flags": ""}, "candidates": {"fused": {"flags": "--fused"}}}
        (project / "many.yaml").write_text(json.dumps({"suites": {"many": suite}}))
        taken.append(
            statistics.median(seconds(project, "--dry-run", "--configfile", "many.yaml") for _ in range(3))
        )
        each = (
            f", {1000 * (taken[-1] - taken[0]) / (count - 2):.1f} ms for each further one"
            if taken[1:]
            else ""
        )
        print(f"Dry run of {count:,} cases of two sides: {taken[-1]:.1f} s{each}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the project there, and leave it")
    kept = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as folder:
        project = kept or Path(folder)
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, project], check=True)
        shutil.copy(REPOSITORY / "config.yaml", project)
        default_report(project)
        large_report(project)
        dry_runs(project)


if __name__ == "__main__":
    main()
