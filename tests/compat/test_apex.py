import os

import pytest
import torch

from samestep.cli import main

CELL = "O2_128.0_None_False"
FLAGS = ["compat", "apex", "--opt-level", "O2", "--loss-scale", "128.0"]


def save(name, losses, speed=100.0, **options):
    run = {"Iteration": list(range(len(losses))), "Loss": losses, "Speed": [speed] * len(losses)}
    torch.save(run, name, **options)


@pytest.fixture(autouse=True)
def _runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("baselines")
    save(f"True_{CELL}", [7.0, 6.5, 6.25], 200.0)
    save(
        f"False_{CELL}",
        [torch.tensor(loss) for loss in (7.0, 6.5, 6.25)],
        _use_new_zipfile_serialization=False,
    )
    save(f"baselines/True_{CELL}", [7.0, 6.5, 6.25], 300.0)


def test_the_output_has_the_originals_layout(capsys):
    assert main([*FLAGS, "--use_baseline"]) == 0
    assert capsys.readouterr().out.splitlines()[:4] == [
        f"True_{CELL}",
        f"False_{CELL}",
        f"baselines/True_{CELL}",
        "   0    7.0000000000    7.0000000000    7.0000000000"
        "  300.0000000000  200.0000000000  100.0000000000",
    ]


def test_it_goes_on_past_the_first_difference(capsys):
    save(f"baselines/True_{CELL}", [7.0, 6.5 + 1e-12, 6.0])
    assert main(FLAGS) == 0
    capsys.readouterr()
    assert main([*FLAGS, "--use_baseline"]) == 1
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 6
    assert "in 2 of 3 losses, first at iteration 1" in printed.err


@pytest.mark.parametrize(
    ("extension", "plain", "code", "message"),
    [
        ([7.0, 6.5], [7.0], 3, "has 1 of 2 rows"),
        ([], [], 3, "is empty"),
        ([7.0, float("inf")], [7.0, float("inf")], 1, "not finite at iteration 1"),
        ([7.0], ["7.0"], 2, "Loss[0] is not a number"),
    ],
)
def test_a_bad_run_never_passes(capsys, extension, plain, code, message):
    save(f"True_{CELL}", extension)
    save(f"False_{CELL}", plain)
    assert main(FLAGS) == code
    assert message in capsys.readouterr().err


def test_a_file_cannot_run_code(capsys):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("trapped",)

    save(f"False_{CELL}", [Trap()])
    assert main(FLAGS) == 2
    assert "holds objects besides" in capsys.readouterr().err
    assert not os.path.exists("trapped")


@pytest.mark.parametrize("size", [0, 10, 600])
def test_a_truncated_file_is_named(capsys, size):
    os.truncate(f"True_{CELL}", size)
    assert main(FLAGS) == 2
    assert capsys.readouterr().err.startswith(f"True_{CELL}: is ")


def test_a_missing_file_is_named(capsys):
    assert main([*FLAGS, "--fused-adam"]) == 2
    assert capsys.readouterr().err == "True_O2_128.0_None_True: No such file or directory.\n"
