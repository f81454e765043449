"""What the workflow itself costs: the default report, cold and unchanged; dry runs; and a large report."""

import argparse
import glob
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from samestep.judge.report import Report
from samestep.report import render

REPOSITORY = Path(__file__).parent.parent
OWN, REPORT = Path(sys.executable).with_name("snakemake"), ["--cores", "8", "report"]
# A speed verdict that noise leaves open is as good for timing the workflow.
LENIENT = ["--config", "strict=false"]
_LOOK_SECONDS = 0.05


def seconds(project: Path, *arguments: str, program: Path = OWN) -> float:
    began = time.monotonic()
    done = subprocess.run(
        [program, *REPORT, *arguments, *LENIENT], cwd=project, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - began


def default_report(project: Path) -> None:
    """A job lasts from its launch until its processes are gone. Meanwhile its probe has a folder."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, TMPDIR=scratch),
        ThreadPoolExecutor(1) as pool,
    ):
        report, outside, last = pool.submit(seconds, project), 0.0, time.monotonic()
        while not report.done():
            time.sleep(_LOOK_SECONDS)
            passed, last = time.monotonic() - last, time.monotonic()
            outside += 0 if glob.glob(f"{scratch}/*/probe") else passed
    total = report.result()
    print(f"Cold report: {total:.0f} s, of which {outside:.0f} s or {outside / total:.0%} had no job")
    print(f"Unchanged: {statistics.median(seconds(project) for _ in range(3)):.1f} s", flush=True)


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


def dry_runs(project: Path, other: Path | None) -> None:
    for count in (2, 200, 2000):
        suite = {"command": "python workloads/lm.py --seed {n} {flags}", "matrix": {"n": [*range(count)]}}
        suite |= {"reference": {"flags": ""}, "candidates": {"fused": {"flags": "--fused"}}}
        (config := project / "many.yaml").write_text(json.dumps({"suites": {"many": suite}}))
        own = seconds(project, *(flags := ("--dry-run", "--configfile", str(config))))
        theirs = other and seconds(other, *flags, program=other / ".venv/bin/snakemake")
        beside = f", {own / theirs:.2f} times the other's {theirs:.1f} s" if theirs else ""
        print(f"Dry run of {count:,} cases of two sides: {own:.1f} s{beside}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the project there, and leave it")
    parser.add_argument("--other", type=Path, metavar="CHECKOUT", help="with its .venv, for the dry runs")
    parser.add_argument("--only-dry", action="store_true", help="leave out the reports")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = (args.keep or Path(folder)).resolve()
        subprocess.run(["git", "clone", "--quiet", REPOSITORY, project], check=True)
        shutil.copy(REPOSITORY / "config.yaml", project)
        if not args.only_dry:
            default_report(project)
            large_report(project)
        dry_runs(project, args.other and args.other.resolve())


if __name__ == "__main__":
    main()
