"""The verdict on final quality: its error rates, its logs, and its seeds."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestep.adhoc.converge import by_training
from samestep.cli import main
from samestep.config.cases import Question
from samestep.judge.convergence import judge_convergence
from samestep.records.seed_runs import Curve, SeedRun
from samestep.verify.convergence import statistics

SEEDS = Path(os.environ.get("SAMESTEP_SEED_LOGS", "/nonexistent"))
TRIALS = 2000


def share_passed(shift, margin, most_seeds):
    passed = 0
    for old, new in np.random.default_rng(0).normal(size=(TRIALS, 2, most_seeds)):
        looks = (each for each in statistics.LOOKS.items() if each[0] <= most_seeds)
        verdicts = (statistics.Test(old[:n], new[:n] + shift, rate, margin).verdict() for n, rate in looks)
        passed += next((each for each in verdicts if each != "inconclusive"), None) in ("same", "better")
    return passed / TRIALS


@pytest.mark.parametrize("margin", [2.0, pytest.param(None, marks=pytest.mark.slow)])
def test_a_candidate_that_is_worse_by_the_margin_seldom_passes(margin):
    assert share_passed(2, margin, 80) <= 0.05


def test_an_equal_candidate_passes_within_ten_seeds():
    assert share_passed(0, None, 10) >= 0.85


def runs(finals, name="val_loss", failure=""):
    curves = (
        Curve(steps=[0, 100, 200], values=[each + 2, each + 1, each], seconds=[0, 5, 10]) for each in finals
    )
    return [SeedRun(name="a run", curves={name: each}, failure=failure) for each in curves]


OLD = [1.0, 1.01, 0.99, 1.02, 0.98, 1.005, 0.995, 1.015]


@pytest.mark.parametrize(
    ("shift", "name", "verdict"),
    [
        (0, "val_loss", "same"),
        (-0.1, "val_loss", "better"),
        (0.1, "val_loss", "worse"),
        (0.1, "val_acc", "better"),
    ],
)
def test_the_verdict_follows_the_metrics_direction(shift, name, verdict):
    found = judge_convergence(runs(OLD, name), runs(np.add(OLD, shift), name), Question(name))
    assert (found.verdict, found.difference) == (verdict, pytest.approx(shift))


def test_an_inconclusive_answer_says_how_many_more_seeds_it_needs():
    old, new = runs(OLD[:3]), runs(OLD[3:6])
    found = judge_convergence(old, new, Question(margin=0.02))
    assert (found.outcome, found.more_seeds > 0) == ("inconclusive", True)


@given(st.integers(1, 8), st.sampled_from([-1.0, 0.0, 1.0]))
def test_a_run_that_fails_counts_against_its_side(count, shift):
    new = [*runs(np.add(OLD[count:], shift)), *runs(OLD[:count], failure="it crashed")]
    assert judge_convergence(runs(OLD), new, Question()).verdict == "worse"


def test_repeats_of_one_seed_are_no_sample():
    found = judge_convergence(runs(OLD), runs([1.0] * 8), Question(margin=1))
    assert (found.verdict, found.runs) == ("inconclusive", (8, 1))


def test_a_side_that_needs_more_steps_is_seen_to():
    slower = [
        each.model_copy(
            update={
                "curves": {"val_loss": each.curves["val_loss"].model_copy(update={"steps": [0, 130, 260]})}
            }
        )
        for each in runs(OLD)
    ]
    old, new = judge_convergence(runs(OLD), slower, Question(margin=0.5)).to_quality
    assert (old.steps, new.steps, old.seconds) == pytest.approx((150, 195, 7.5))
    assert old.steps_interval[0] < 150 < old.steps_interval[1] < 153


def from_logs(capsys, *words):
    code = main(["converge", "--logs", *map(str, words), "--json"])
    out, err = capsys.readouterr()
    return code, json.loads(out)["convergence"] if out else err


def log_of(finals, line="step {step} loss {loss:.4f}\nstep {step} val_loss {val:.4f}\n"):
    return "".join(
        line.format(step=step, loss=each + 50 / step, val=each + 40 / step - 1)
        for each in finals
        for step in (10, 20, 30, 40)
    )


def test_a_file_of_runs_is_read_as_a_folder_of_them_is(tmp_path, capsys):
    (tmp_path / "old.log").write_text(log_of(OLD))
    (tmp_path / "new").mkdir()
    for number, each in enumerate(OLD):
        (tmp_path / f"new/{number}.csv").write_text(
            "step,loss,val_loss\n" + log_of([each + 0.1], "{step},{loss:.4f},{val:.4f}\n")
        )
    sides = tmp_path / "old.log", tmp_path / "new"
    code, found = from_logs(capsys, *sides, "--plot", tmp_path / "runs.svg")
    assert (code, found["metric"], found["runs"], found["finals"][0]) == (1, "val_loss", [8, 8], OLD)
    assert "candidate, 8 runs" in (tmp_path / "runs.svg").read_text()
    assert from_logs(capsys, *sides, "--step", 20)[1]["means"][0] == pytest.approx(np.mean(OLD) + 1)
    assert from_logs(capsys, *sides, "--step", 25)[0] == 2
    assert "Did you mean val_loss" in from_logs(capsys, *sides, "--metric", "val_los")[1]


@pytest.mark.skipif(not SEEDS.is_dir(), reason="SAMESTEP_SEED_LOGS does not name modded-nanogpt's logs")
@pytest.mark.parametrize(
    ("old", "new", "verdict", "means", "interval"),
    [
        ("result-12.txt", "result-12-shorter.txt", "worse", [3.27847, 3.28810], [0.0087, 0.0106]),
        ("result-36", "result-37", "same", [3.27866, 3.27864], [-0.0012, 0.0012]),
    ],
)
def test_published_records_are_reproduced(capsys, old, new, verdict, means, interval):
    _, found = from_logs(capsys, SEEDS / old, SEEDS / new, "--margin", 0.005)
    assert (found["verdict"], found["means"]) == (verdict, pytest.approx(means, abs=5e-6))
    assert found["interval"] == pytest.approx(interval, abs=5e-5)


@pytest.mark.parametrize(
    ("change", "verdict"), [("bf16", "same"), pytest.param("crash", "worse", marks=pytest.mark.slow)]
)
def test_the_scripts_own_seed_is_varied(compare, change, verdict):
    jobs = [compare.job(each, script="epochs.py") for each in ("", change)]
    found = by_training(jobs, compare.loop(), Question(margin=3, max_seeds=3), bool)
    assert found.verdict == verdict, found
    assert found.runs[0] == 3


def folder_of(folder, finals):
    folder.mkdir()
    for number, each in enumerate(finals):
        (folder / f"{number}.log").write_text(log_of([each]))
    return folder


def test_what_lies_beside_the_logs_is_no_run_and_a_second_form_counts_once(tmp_path, capsys):
    sides = folder_of(tmp_path / "old", OLD), folder_of(tmp_path / "new", np.add(OLD, 0.001))
    (sides[1] / "README.md").write_text("# Results\n\nThe mean loss is 1.002, over 8 runs.\n")
    (sides[1] / "train.py").write_text("for step in range(40):\n    print(step, loss)\n")
    (sides[1] / "3.csv").write_text("step,loss,val_loss\n" + log_of([1.021], "{step},{loss:.3f},{val:.3f}\n"))
    code, found = from_logs(capsys, *sides)
    assert (code, found["runs"]) == (0, [8, 8])
    (sides[1] / "8.log").write_text("Traceback (most recent call last):\nRuntimeError: CUDA error\n")
    assert from_logs(capsys, *sides)[1]["verdict"] == "worse"
    (sides[1] / "8.log").write_text("")
    code, said = from_logs(capsys, *sides)
    assert (code, "8.log" in said) == (2, True)


def test_a_log_that_was_cut_short_cannot_widen_the_margin(tmp_path, capsys):
    sides = folder_of(tmp_path / "old", OLD), folder_of(tmp_path / "new", np.add(OLD, 0.1))
    (sides[0] / "0.log").write_text("".join(log_of([1.0]).splitlines(True)[:6]))
    code, found = from_logs(capsys, *sides)
    assert (code, "0.log ends at step 30, and most runs at 40" in found["summary"]) == (3, True)
    assert from_logs(capsys, *sides, "--step", 30)[1]["verdict"] == "worse"


def test_checkpoints_and_summaries_are_no_further_runs_and_a_run_without_a_log_is_missed(tmp_path, capsys):
    for side, finals in (("old", OLD), ("new", np.add(OLD, 0.001))):
        for seed, final in enumerate(finals):
            history = [
                {"step": step, "loss": final + 9 / step, "eval_loss": final + 4 / step - 1}
                for step in (1, 2, 3, 4)
            ]
            files = {f"checkpoint-{n}/trainer_state.json": {"log_history": history[:n]} for n in (1, 2, 3, 4)}
            files |= {"config.json": {"width": 3}, "all_results.json": {"eval_loss": final}}
            for name, content in (files | {"trainer_state.json": {"log_history": history}}).items():
                (file := tmp_path / side / str(seed) / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(content, indent=1))
    sides = tmp_path / "old", tmp_path / "new"
    code, found = from_logs(capsys, *sides)
    assert (code, found["runs"], found["finals"][0]) == (0, [8, 8], pytest.approx(OLD))
    (sides[1] / "8").mkdir()
    (sides[1] / "8/config.json").write_text("{}")
    assert from_logs(capsys, *sides)[0] == 3


def test_a_table_may_say_of_each_row_which_seed_it_is_of(tmp_path, capsys):
    rows = [f"{seed},{step},{final + 2 - step}" for step in (1, 2) for seed, final in enumerate(OLD)]
    (tmp_path / "old.csv").write_text("\n".join(["seed,step,val_loss", *rows, ""]))
    (tmp_path / "new.csv").write_text(
        "Seed,val_loss\n" + "".join(f"{n},{each + 1}\n" for n, each in enumerate(OLD))
    )
    code, found = from_logs(capsys, tmp_path / "old.csv", tmp_path / "new.csv")
    assert (code, found["runs"], found["difference"]) == (1, [8, 8], pytest.approx(1))


def with_curves(*sides):
    return [
        SeedRun(name="a run", curves={k: v for run in own for k, v in run.curves.items()})
        for own in zip(*sides, strict=True)
    ]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (runs([*OLD, 2.0]), runs(np.add(OLD, 0.1)), "widens the margin"),
        (
            with_curves(runs(OLD, "train_loss"), runs(OLD)),
            [*with_curves(runs(OLD, "train_loss"), runs(np.add(OLD, 1))), *runs([1.003], "train_loss")],
            "has no val_loss",
        ),
        (
            with_curves(runs(OLD, "train_loss"), runs(OLD, "val_acc")),
            with_curves(runs(OLD, "train_loss"), runs(np.add(OLD, -0.2), "val_acc")),
            "its val_acc is worse",
        ),
    ],
)
def test_a_worse_candidate_does_not_pass_by_the_choice_of_metric_or_margin(old, new, why):
    found = judge_convergence(old, new, Question())
    assert (found.outcome, why in found.summary) == ("inconclusive", True), found.summary
