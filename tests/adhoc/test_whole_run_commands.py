"""`samestep resume`, and `samestep compare` beyond the first steps, as commands."""

import json
import shlex
import subprocess
import xml.etree.ElementTree as ET

import pytest
from comparisons import slow
from jobs import REPOSITORY
from projects import tool

SCRIPT = f"python {shlex.quote(str(REPOSITORY / 'tests/scripts/epochs.py'))}"


def numerics(folder, command, first, second, *flags):
    flags = [*flags, "--json", "--share-import", *(["--only", "numerics"] if command == "compare" else [])]
    words = [tool("samestep"), command, f"{SCRIPT} {first}", f"{SCRIPT} {second}", *flags]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)["numerics"]


def test_resuming_leaves_the_users_checkpoint_and_log_alone(tmp_path):
    (tmp_path / "out").mkdir()
    own = {tmp_path / "out/last.pt": b"epoch 90", tmp_path / "metrics.csv": b"step,val_loss\n"}
    for path, content in own.items():
        path.write_bytes(content)
    code, found = numerics(tmp_path, "resume", "to-csv", "to-csv resume new-generator")
    assert (code, found["verdict"], found["lost"], found["step"]) == (1, "diverged", ["random state"], 8)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == own


@pytest.mark.parametrize(
    ("change", "code", "verdict"),
    [
        ("bf16", 0, "equivalent"),
        ("unweighted", 1, "diverged"),
        *slow([("", 0, "identical"), ("always-dropout", 1, "diverged")]),
    ],
)
def test_a_script_that_only_infers_gets_a_verdict(tmp_path, change, code, verdict):
    exit_code, found = numerics(tmp_path, "compare", "infer", f"infer {change}")
    assert (exit_code, found["verdict"]) == (code, verdict), found["summary"]


@pytest.mark.slow
def test_both_schedules_are_plotted(tmp_path):
    code, found = numerics(tmp_path, "compare", "", "slow-decay", "--plot", "rates.svg")
    assert (code, found["phase"], found["tensor"]) == (1, "optimizer", "lr")
    words = set(ET.parse(tmp_path / "rates.svg").getroot().itertext())
    assert {"reference", "this run", "lr"} <= words
