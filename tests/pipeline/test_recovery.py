import os
import random
import shutil
import signal
import time

import pytest
from jobs import processes_in, wait_until
from projects import Project

CONFIG = "suites: {s: {command: python train.py, steps: 3}}"
KILLS = {
    "kill -9 of snakemake": lambda pid: os.kill(pid, signal.SIGKILL),
    "kill -9 of its group": lambda pid: os.killpg(pid, signal.SIGKILL),
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
}


def stop(project, process, kill):
    kill(process.pid)
    output, _ = process.communicate(timeout=120)
    wait_until(lambda: not processes_in(project.root))
    return output


@pytest.mark.slow
def test_a_second_run_is_refused_and_a_killed_one_recovers(tmp_path):
    project = Project(tmp_path, CONFIG)
    project.snakemake("update_baselines")
    baselines = project.files("baselines/**/*")
    project.write("settings.py", "LR = 0.10\n")
    project.write("hold", "")
    for kill in KILLS.values():
        process = project.start("snakemake", "--cores", "8", "report")
        wait_until(project.is_holding)
        assert f"Another run is active in this project (process {process.pid})" in project.snakemake(code=2)
        assert "Traceback" not in stop(project, process, kill)
        assert process.returncode != 0
        shutil.rmtree(tmp_path / "results/logs")
    (tmp_path / "hold").unlink()
    assert "PASS: 1 of 1" in project.snakemake("report")
    assert project.files("baselines/**/*") == baselines


@pytest.mark.slow
def test_kills_at_random_moments_of_a_baseline_update(tmp_path):
    project, chance = Project(tmp_path, CONFIG), random.Random(0)
    began = time.monotonic()
    project.snakemake("update_baselines")
    duration = time.monotonic() - began
    command = ["snakemake", "--cores", "8", "update_baselines", "--config", "accept=next"]
    for i in range(21):
        stored = project.files("baselines/.store/**/*")
        project.write("settings.py", f"LR = 0.2 + {i} / 1000\n")
        process = project.start(*command)
        time.sleep(duration * (i + chance.random()) / 21)
        stop(project, process, list(KILLS.values())[i % 3])
        assert stored.items() <= project.files("baselines/.store/**/*").items()
        project.call(*command)
        assert "PASS: 1 of 1" in project.snakemake("report")
