"""The verdict on made-up courses, and the reading of figures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import record
from samestep.verify.numerics import compare_runs
from samestep.verify.whole_run.verdict import Need, judge_whole_run, with_whole_run

from samestep.common.files import to_json
from samestep.measure import planning
from samestep.records.course import Course, Followed, Restart, Round
from samestep.records.figures import figures_in
from samestep.records.trace import TracePair
from samestep.run.job import Follow
from samestep.verify.models import equivalent, identical

SAME, CLOSE = identical("bitwise", "is identical"), equivalent("within_rounding", "is equivalent")
PHASES = {"setting lr": "optimizer", "whole pattern": "data", "loss": "forward", "update": "optimizer"}


def course(steps=400, end="finished", damped=False, **factors):
    """Each series is multiplied by its factor: one number, or one for each step."""
    values = np.random.default_rng(0).uniform(1, 2, (60_000, len(PHASES)))[:steps]
    series = {name: values[:, i] * factors.get(name.split()[-1], 1) for i, name in enumerate(PHASES)}
    series |= {name: np.ones(steps) for name in ("computed", "updates", "damped")}
    plan = Follow(10**6, wide=True, damped=damped)
    return Course(version=1, plan=plan, dropout=True, limit=10**6, end=end, steps=steps, series=series)


def judged(old, new, repeat=None):
    last = Round(expected=old, actual=new, repeat=repeat or new, repeats_actual=not repeat)
    return judge_whole_run(CLOSE, Followed(rounds=[last]), 10, "it")


@given(st.sampled_from([*PHASES]), st.integers(11, 3000), st.booleans())
def test_one_wrong_step_is_found_even_in_a_baseline(name, step, is_stored):
    old, factors = course(3000), np.where(np.arange(1, 3001) == step, 1.01, 1)
    stored = Course.model_validate_json(to_json(old.for_baseline().model_dump())) if is_stored else old
    found = judged(stored, course(3000, **{name.split()[-1]: factors}))
    assert (found.verdict, found.phase) == ("diverged", PHASES[name])
    assert step <= found.step <= (step * 1.02 + 1 if is_stored else step)


@given(st.integers(1, 400), st.sampled_from(["stopped", "crashed", "finished"]))
def test_a_side_that_got_less_far_never_passes_for_more(steps, end):
    found = judged(course(), course(steps, end))
    if end == "stopped":
        assert (found.coverage.followed, found.coverage.to_end) == (max(10, steps), False)
        assert "Never reached" in found.coverage.line
    else:
        assert found.agrees == ((steps, end) == (400, "finished"))


def test_two_steps_that_swap_within_a_block_are_found():
    old = course(3000)
    swapped = old.series["whole pattern"].copy()
    swapped[[2990, 2991]] = swapped[[2991, 2990]]
    new = old.model_copy(update={"series": old.series | {"whole pattern": swapped}})
    assert judged(old.for_baseline(), new).phase == "data"


def test_a_baseline_does_not_grow_with_the_run():
    small, large = (len(to_json(course(steps).for_baseline().model_dump())) for steps in (5_000, 50_000))
    assert large < 1.02 * small


def test_rounding_that_grows_is_no_divergence():
    growth = 1 + np.minimum(1e-15 * 1.3 ** np.arange(400), 0.1)
    assert judged(course(), course(loss=growth)).what == "damped"
    found = judged(course(damped=True), course(damped=True, loss=growth))
    assert (found.verdict, found.coverage.computed, found.coverage.followed) == ("equivalent", 82, 400)
    assert "training amplifies rounding" in found.coverage.line


def test_what_differs_from_the_first_step_on_is_put_in_another_way():
    assert judged(course(), course(loss=2, lr=0.5)).agrees


def test_a_difference_counts_only_if_a_side_repeats_itself():
    late = np.where(np.arange(400) > 50, 2, 1)
    unrepeated = Followed(rounds=[Round(expected=course(), actual=course(pattern=late))])
    assert isinstance(judge_whole_run(CLOSE, unrepeated, 10, "it"), Need)
    assert judged(course(), course(pattern=late), course(pattern=late**2)).reason == "nondeterministic"
    assert judged(course(), course(pattern=late), course(20, "stopped")).otherwise.verdict == "inconclusive"


@pytest.mark.parametrize("traces", [None, TracePair(), TracePair(followed=Followed())])
def test_missing_evidence_of_the_later_steps_is_no_pass(traces):
    assert with_whole_run(SAME, True, traces, record(), "it").verdict == "inconclusive"


def test_a_side_that_ends_within_the_first_steps_has_diverged():
    whole = record()
    short = whole.model_copy(update={"status": "short", "losses": whole.losses[:2]})
    assert [compare_runs(*sides, "it").step for sides in ((whole, short), (short, whole))] == [2, 2]
    assert compare_runs(short, short, "it").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("line", "figures"),
    [
        ("step 250: train loss 1.9637, val loss 2.0673", {"val loss": 2.0673}),
        (
            "{'eval_loss': '0.53', 'eval_runtime': '0.02', 'eval_samples_per_second': '90', 'epoch': '1'}",
            {"eval_loss": 0.53},
        ),
        (
            "Test set: Average loss: 0.0261, Accuracy: 9914/10000 (99%)",
            {"average loss": 0.0261, "accuracy": 9914},
        ),
        (
            "| end of epoch 1 | time: 3.1s | valid loss 5.54 | valid ppl 254.6",
            {"valid loss": 5.54, "valid ppl": 254.6},
        ),
        (" * Acc@1 69.758 Acc@5 89.078", {"acc@1": 69.758, "acc@5": 89.078}),
        ("epoch 3 loss=0.5 val_acc=91.5%", {"val_acc": 0.915}),
        ("Validation took 3.2 s at 512 samples/s", {}),
        ("Epoch 2, val loss: 0.25.", {"val loss": 0.25}),
        ("epoch 2: train loss 0.17, accuracy 0.76", {"accuracy": 0.76}),
        ("Train: loss 0.17, accuracy 0.76", {}),
        ("Validation results\n  accuracy: 0.5\n  loss: 0.25", {"accuracy": 0.5, "loss": 0.25}),
        ("Running the evaluation\nepoch 3 loss=0.5 val_acc=0.9", {"val_acc": 0.9}),
        ("val_acc 0.9\nloss 0.5", {"val_acc": 0.9}),
        ("iter 40: loss 2.1, acc 0.3, time 20ms", {}),
    ],
)
def test_the_figures_of_validation_are_told_from_other_numbers(line, figures):
    assert {
        name: each.values[0] for name, each in figures_in(line.split("\n"), False).items()
    } == pytest.approx(figures)


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("--resume", 20),
        ("--resume=run1/ckpt-40/", 40),
        ("--lr 0.1", 20),
        ("--from run1", 20),
        ("--from run1/best.pt", 10),
    ],
)
def test_the_checkpoint_is_the_first_whole_one_or_the_one_that_is_named(command, step):
    files = {10: ["/run1/best.pt"], 20: ["/run1/ckpt-20/state.pt"], 40: ["/run1/ckpt-40/state.pt"]}
    scout = course().model_copy(update={"restart": Restart(starts={}, files=files, loaded={}, restored=[])})
    assert planning.checkpoint_to_resume(scout, [], command.split()) == step
