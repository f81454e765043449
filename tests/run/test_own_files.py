"""C code does not see the private copy that holds a run's own files."""

import sys
from pathlib import Path

from samestep.run.job import Job
from samestep.run.launcher import launch

ROOT = Path(__file__).parents[2]


def test_a_run_that_fails_for_it_is_told_the_remedy(tmp_path):
    script = "import subprocess; open('made', 'w').close(); exit(subprocess.call(['wc', '{}']))"
    for name, is_told in (("made", True), ("never-written", False)):
        job = Job([sys.executable, "-c", script.format(name)], 4)
        run = launch(job, tmp_path, tmp_path / "logs/run.log")
        assert (run["status"], "`writable`" in run["cause"]) == ("crashed", is_told)


def test_the_shipped_loader_decodes_in_c_on_a_new_machine(tmp_path):
    argv = [sys.executable, "workloads/loader.py", "--batch-size=2", "--workers=0", "--tensors"]
    job = Job(argv, 4, step="batch", env={"HOME": str(tmp_path)})
    run = launch(job, ROOT, tmp_path / "run.log")
    assert run["status"] == "completed", run["log_tail"]
