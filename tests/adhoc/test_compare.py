"""`samestep compare`, as a command."""

import json
import shlex
import subprocess
import xml.etree.ElementTree as ET

import pytest
from jobs import REPOSITORY, processes_in, wait_until
from projects import tool

SCRIPT = f"python {shlex.quote(str(REPOSITORY / 'tests/scripts/features.py'))}"


def samestep(folder, *arguments):
    done = subprocess.run(
        [tool("samestep"), "compare", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done


def test_a_divergence_as_json_and_as_a_plot(tmp_path):
    options = ["--only", "numerics", "--json", "--plot", "errors.svg"]
    done = samestep(tmp_path, f"{SCRIPT} short", f"{SCRIPT} short backward-bug", *options)
    numerics = json.loads(done.stdout, parse_constant=int)["numerics"]
    assert [numerics[key] for key in ("verdict", "phase", "step", "tensor")] == [
        "diverged",
        "backward",
        1,
        "up.bias",
    ]
    assert done.returncode == 1
    assert "Warning" not in done.stderr
    assert "Both commands end after 5 steps" in done.stderr
    assert "rounding noise" in "".join(ET.parse(tmp_path / "errors.svg").getroot().itertext())


@pytest.mark.slow
def test_an_optimizer_that_updates_rarely_is_compared_after_the_first_steps_too(tmp_path):
    script = f"{SCRIPT} two-optimizers rare"
    arguments = [script, f"{script} rare-bug", "--only", "numerics", "--share-import"]
    assert "in optimizer at step 10" in samestep(tmp_path, *arguments).stdout
    few = [*arguments, "--steps", "8"]
    assert "in optimizer at step 10" in samestep(tmp_path, *few).stdout


def test_identical_commands_need_no_trace(tmp_path):
    done = samestep(tmp_path, f"A='b c' {SCRIPT}", f"cd / && {SCRIPT} | cat", "--only", "numerics")
    assert (done.returncode, done.stdout) == (
        0,
        "PASS  the candidate is identical to the reference\n"
        "      Covered all 100 steps, each computed, with no validation.\n",
    )
    assert "float64" not in done.stderr


def test_fewer_steps_than_were_asked_for_are_inconclusive(tmp_path):
    done = samestep(tmp_path, f"{SCRIPT} short", f"{SCRIPT} short", "--steps", "8", "--only", "numerics")
    assert done.returncode == 3
    assert "it ended after 5 of 8 steps" in done.stdout


def test_a_crash_is_inconclusive_and_shows_its_log(tmp_path):
    done = samestep(tmp_path, "python -c 1/0", "python -c 1/0")
    assert done.returncode == 3
    assert "| ZeroDivisionError" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["python absent.py"], "The candidate runs absent.py, which does not exist."),
        (["python 'a"], "The candidate cannot be split"),
        ([""], "The candidate is empty."),
        ([SCRIPT, "--steps", "0"], "must be a whole number from 2"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(tmp_path, arguments, message):
    done = samestep(tmp_path, SCRIPT, *arguments, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "running" not in done.stderr


def test_ctrl_c_leaves_no_process(tmp_path):
    process = subprocess.Popen([tool("samestep"), "compare", "sleep 600", "true"], cwd=tmp_path)
    wait_until(lambda: len(processes_in(tmp_path)) >= 3)
    process.send_signal(2)
    assert process.wait(60) == 130
    wait_until(lambda: not processes_in(tmp_path))


def test_commands_that_are_not_pytorch_are_timed_as_whole_processes(tmp_path):
    done = samestep(tmp_path, "sleep 0.4", "sleep 0.05", "--only", "speed", "--json")
    result = json.loads(done.stdout, parse_constant=int)
    speed = result["speed"]
    assert (done.returncode, result["numerics"], speed["verdict"]) == (0, None, "faster")
    assert (speed["method"], speed["step_is"]) == ("processes", "process")
    assert 1 < speed["interval"][0] <= speed["relative"] <= speed["interval"][1]
    assert "from 4 pairs" in done.stderr


def test_a_candidate_that_does_not_train_is_not_faster(tmp_path):
    done = samestep(tmp_path, SCRIPT, "true", "--only", "speed")
    assert done.returncode == 3
    assert "could not be timed: the candidate did not train" in done.stdout
