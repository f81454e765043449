"""The general readers on logs that are kept outside the project."""

import json
import os
from pathlib import Path

import pytest

from samestep.logs.read import read
from samestep.logs.runs import read_runs
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import throughput

SHAPES = Path(os.environ.get("SAMESTEP_LOG_SHAPES", "/nonexistent"))
SEEDS = Path(os.environ.get("SAMESTEP_SEED_LOGS", "/nonexistent"))


@pytest.mark.skipif(not SHAPES.is_dir(), reason="SAMESTEP_LOG_SHAPES does not name the folder of log shapes")
def test_each_shape_gives_its_expected_values():
    for name, entry in json.loads((SHAPES / "expected.json").read_text()).items():
        log = read(SHAPES / name)
        steps, losses = (log.training.shown()[column].tolist() for column in ("step", "loss"))
        measured = throughput(log.training)
        found = {
            "n_records": len(steps),
            "n_distinct_steps": len(set(steps)),
            "first_step": steps[0],
            "last_step": steps[-1],
            "first_loss": losses[0],
            "last_loss": losses[-1],
            "step_time": measured and float(f"{measured.step_time:.3g}"),
            "loss_key": log.loss_name,
        }
        expected = {"step_time": None, "loss_key": log.loss_name} | entry["expected"]
        assert found == expected, name
        assert log.format in ("text", "csv")
        assert log.training.has("epoch") == (name == "espnet.log")


@pytest.mark.skipif(not SEEDS.is_dir(), reason="SAMESTEP_SEED_LOGS does not name modded-nanogpt's logs")
def test_the_general_reader_agrees_with_the_named_format_on_runs_over_seeds():
    for path in [*SEEDS.glob("*.txt"), *(min(folder.iterdir()) for folder in SEEDS.glob("*/"))]:
        named, general = (read_runs(path, LogOptions(name)) for name in ("modded-nanogpt", "text"))
        for one, other in zip(named, general, strict=True):
            assert not len(other.training)
            for column in ("step", "epoch", "loss", "timestamp"):
                assert other.validation[column].tolist() == pytest.approx(one.validation[column].tolist())
