"""The parts of `make gpu-check`. Each runs some commands, and says what they showed."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from samestep.common import paths
from samestep.judge.report import Report
from samestep.verify.outcome import Outcome

ROOT = Path(__file__).resolve().parent.parent
SUITES: dict[str, Any] = yaml.safe_load(Path(__file__).with_name("gpu-suites.yaml").read_text())
PROJECT = ["Snakefile", ".dvc/config", "baselines", "profiles", "workloads"]
EXIT_UNFINISHED = 3
"""The accuracy benchmark's, when its time did not reach for every case."""


@dataclass(frozen=True)
class Setting:
    device: str
    """It is cuda, or cpu in a rehearsal."""
    seconds: float
    scratch: Path
    """An empty folder."""
    kept: Path
    """Where the benchmarks keep their runs, so that they go on where they were stopped."""


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    summary: str
    output: str
    report: str | None = None
    """The workflow's report, in markdown."""


def call(arguments: list[str], folder: Path, seconds: float, log: Path) -> tuple[int | None, str]:
    """Runs Python, and returns its exit code and output. The code is None if its time ran out."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        code = process.wait(seconds)
    except subprocess.TimeoutExpired:
        code = None
    finally:
        # Training jobs are outside the group, and their guards end them.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return code, log.read_text(errors="replace")


def failed(code: int | None, output: str) -> Finding:
    return Finding("fail", "stopped at its time limit" if code is None else f"exited with {code}", output)


def gpu_tests(setting: Setting, folder: Path = ROOT) -> Finding:
    # Only these files, because others import what the machine may lack.
    files = [
        str(file) for file in sorted(folder.glob("tests/**/test_*.py")) if "mark.gpu" in file.read_text()
    ]
    return _tested(["-m", "gpu", *files], setting, folder)


def verdicts(setting: Setting) -> Finding:
    return _tested(["tests/verify/test_on_a_card.py"], setting, ROOT)


def _tested(selection: list[str], setting: Setting, folder: Path) -> Finding:
    junit = setting.scratch / "junit.xml"
    arguments = ["-m", "pytest", "--verbose", f"--junitxml={junit}", *selection]
    code, output = call(arguments, folder, setting.seconds, setting.scratch / "log")
    if code != 0:
        return failed(code, output)
    results = ElementTree.parse(junit)
    count, skipped = len(results.findall(".//testcase")), len(results.findall(".//skipped"))
    return Finding(
        "inconclusive" if skipped else "pass", f"{count - skipped} passed, {skipped} skipped", output
    )


def resized(name: str, device: str) -> dict[str, Any]:
    """The config of a part in gpu-suites.yaml."""
    config, suites = yaml.safe_load((ROOT / SUITES[name]["config"]).read_text()), {}
    for suite, changes in SUITES[name]["suites"].items():
        keys = config["suites"][suite] | changes
        small = keys.pop("small", {})
        keys |= small if device == "cpu" else {}
        keys["command"] = f"{keys['command']} {keys.pop('flags', '')}".rstrip()
        suites[suite] = keys
    return {**config, "suites": suites, "device": device}


def workflow(name: str, setting: Setting) -> Finding:
    """In a new project, so that no earlier run is reused and the checkout's results stay."""
    project = setting.scratch / "project"
    (project / ".dvc").mkdir(parents=True)
    for path in PROJECT:
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, project / path)
    (project / "config.yaml").write_text(yaml.safe_dump(resized(name, setting.device), sort_keys=False))
    arguments = ["-m", "snakemake", "--cores", "8", "report", "--config", "strict=false"]
    code, output = call(arguments, project, setting.seconds, setting.scratch / "log")
    if code is None or not (project / paths.REPORT_JSON).exists():
        return failed(code, output)
    report = Report.model_validate_json((project / paths.REPORT_JSON).read_bytes())
    summary = ", ".join(f"{outcome}: {count}" for outcome, count in report.counts.items() if count)
    markdown = (project / paths.REPORT_MARKDOWN).read_text()
    return Finding("fail" if code else report.outcome, summary, output, markdown)


def accuracy(setting: Setting) -> Finding:
    # The rest of the time is for the cases that are under way.
    arguments = [
        "benchmarks/accuracy/run.py",
        f"--device={setting.device}",
        f"--seconds={setting.seconds * 0.6}",
    ]
    (runs := setting.kept / "accuracy").mkdir(parents=True, exist_ok=True)
    code, output = call([*arguments, f"--keep={runs}"], ROOT, setting.seconds, setting.scratch / "log")
    if code not in (0, EXIT_UNFINISHED):
        return failed(code, output)
    return Finding("inconclusive" if code else "pass", output.splitlines()[-1], output)


def speed(setting: Setting) -> Finding:
    """The benchmark spreads each kind of comparison over its hour, so its beginning is a fair sample."""
    end, runs, log = time.monotonic() + setting.seconds, setting.kept / "speed", setting.scratch / "log"
    arguments = ["benchmarks/speed/run.py", f"--device={setting.device}", f"--folder={runs}"]
    code, output = call(arguments, ROOT, setting.seconds * 0.9, log)
    if code is None:
        code, table = call([*arguments, "--kept"], ROOT, end - time.monotonic(), log)
        output += table
    if code != 0:
        return failed(code, output)
    count = len(list(runs.glob("*.json")))
    return Finding("measured" if count else "fail", f"{count} comparisons were made", output)


PARTS: dict[str, Callable[[Setting], Finding]] = {
    "verdicts": verdicts,
    "tests": gpu_tests,
    **{name: functools.partial(workflow, name) for name in SUITES},
    "accuracy": accuracy,
    "speed": speed,
}
