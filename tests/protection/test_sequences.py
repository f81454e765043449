"""Under protection a program sees what it sees without, and the real files stay as they are."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from machines import on_machine
from protected import METHODS

HERE = Path(__file__).parent


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("count", [16, pytest.param(400, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", METHODS)
def test_random_operations_from_python_c_and_a_shell(tmp_path, kind, count):
    subprocess.run(["cc", "-o", tmp_path / "operations", HERE / "operations.c"], check=True)
    first = 1000 * [*METHODS].index(kind)
    done = on_machine(
        kind, tmp_path, ["python", HERE / "sequences.py", tmp_path / "operations", first, count]
    )
    sequences = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(sequences) == count, done.stderr
    for each in sequences:
        assert (each["refusal"], each["is_unchanged"], each["has_effect"]) == ("", True, True), each["script"]
        assert each["seen"] == each["expected"], each["script"]
    assert sum(each["fell_short"] for each in sequences) < 0.7 * count
