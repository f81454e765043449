"""The verdict in float64, its controls and its cost, on made-up scripts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import NAMES, Script, baseline_of, judged

from samestep.judge.plan.baseline import lacks_runs


def from_step(step, error):
    return [1.0] * step + [1 + error] * (6 - step)


@given(st.integers(0, 5), st.floats(1e-5, 10), st.sampled_from([None, *NAMES]), st.booleans(), st.booleans())
def test_an_error_is_found_at_its_step_in_its_phase_and_tensor(step, error, name, in_gradient, is_stored):
    wrong = Script(only=name, **{"gradients" if in_gradient else "updates": from_step(step, error)})
    found = judged(wrong, from_baseline=is_stored)
    assert (found.verdict, found.step) == ("diverged", step + 1)
    assert found.phase == ("backward" if in_gradient else "optimizer")
    assert found.tensor == name or not name


@given(st.lists(st.floats(-1e-11, 1e-11), min_size=6, max_size=6))
def test_the_rounding_of_float64_is_equivalent(errors):
    found = judged(Script(gradients=1 + np.array(errors), rounding=2e-7))
    assert (found.verdict, found.method) == ("equivalent", "float64")


@pytest.mark.parametrize(
    ("new", "verdict", "starts"),
    [
        (Script(steps=400), "identical", 2),
        (Script(steps=400, rounding=2e-7), "equivalent", 4),
        (Script(steps=400, updates=2), "diverged", 6),
        (Script(steps=400, later={"loss": np.where(np.arange(400) > 99, 2, 1)}), "diverged", 5),
    ],
)
def test_a_verdict_takes_few_starts(new, verdict, starts):
    found = judged(new, Script(steps=400))
    assert (found.verdict, found.starts) == (verdict, starts)


def test_a_baseline_takes_few_starts():
    assert baseline_of(Script(steps=400)).starts == 3


def test_a_small_early_difference_does_not_excuse_a_wrong_scale():
    found = judged(Script(gradients=[1 + 1e-6, 1, 1, 0.5, 0.5, 0.5]))
    assert (found.verdict, found.step, found.phase) == ("diverged", 4, "backward")


def test_a_reference_that_does_not_repeat_itself_in_float64_decides_nothing():
    found = judged(Script(updates=1.001), Script(noise=1e-4))
    assert (found.verdict, found.reason) == ("inconclusive", "nondeterministic")


@pytest.mark.parametrize(("last", "method"), [(1e-6, "float64"), (1e-3, "open_loop")])
def test_sides_that_stay_close_agree_although_damped_training_amplifies_rounding(last, method):
    growing = np.array([1e-15, 1e-15, 1e-10, 1e-8, 1e-7, last])
    found = judged(Script(gradients=1 + growing, updates=1 + growing), Script(noise=growing[:, None]))
    assert found.method == method


def test_a_hyperparameter_is_named_with_both_values():
    assert "Its lr is 0.2, not 0.1." in judged(Script(updates=2, rate="0.2")).details


@pytest.mark.parametrize(
    ("old", "new", "phase"),
    [
        ({}, {"rounding": 1e-3}, "backward"),
        ({}, {"rounding": 1e-3, "update_rounding": 1e-3}, "optimizer"),
        ({"rounding": 5e-3, "bits": 7}, {"rounding": 3e-2, "bits": 7}, "backward"),
        ({"rounding": 5e-3, "bits": 7}, {"rounding": 7e-3, "bits": 7}, None),
        ({"rounding": [5e-3] * 5 + [8e-3], "bits": 7}, {"rounding": 1.2e-2, "bits": 7}, "backward"),
        ({"rounding": 5e-3, "bits": 7}, {"rounding": 1.2e-2, "bits": 7, "layer_bits": 7}, None),
        ({"rounding": 5e-3, "bits": 7}, {"rounding": 3e-2, "bits": 7, "layer_bits": 7}, "backward"),
        ({"rounding": [1e-7] * 5 + [1e-3]}, {"rounding": 1e-3}, None),
        ({}, {"rounding": 5e-3, "bits": 7}, None),
        ({}, {"rounding": [1e-3, 1e-7, 1e-7]}, None),
    ],
)
def test_rounding_may_be_as_bad_as_the_precision_explains(old, new, phase):
    found = judged(Script(**new), Script(**old))
    assert (found.reason, found.phase) == ("rounds_worse" if phase else "within_rounding", phase)


@pytest.mark.parametrize(("loss", "phase"), [(2e-5, "backward"), (2e-4, "forward")])
def test_worse_rounding_is_in_forward_if_the_loss_has_it_too(loss, phase):
    old = Script(rounding=7e-3, bits=7, loss_rounding=2e-5)
    assert judged(Script(rounding=0.09, bits=7, loss_rounding=loss), old).phase == phase


BROKEN = [{"initial": 1.1}, {"buffer": 0.0}, {"losses": 1.01}, {"gradients": 1.01}, {"updates": 0.0}]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("broken", BROKEN, ids=str)
def test_runs_in_float64_that_are_another_program_hide_no_bug(broken, is_stored):
    """The bug is gone in float64, where the two sides agree."""
    old, new = Script(in_float64=broken), Script(gradients=1.05, in_float64={"gradients": 1.0} | broken)
    found = judged(new, old, from_baseline=is_stored)
    assert (found.verdict, found.phase, found.method) == ("diverged", "backward", "open_loop")


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize("broken", BROKEN, ids=str)
def test_one_run_in_float64_that_is_another_program_makes_no_bug(broken, side):
    sides = {"old": {}, "new": {"rounding": 2e-7}}
    sides[side]["in_float64"] = broken
    found = judged(Script(**sides["new"]), Script(**sides["old"]))
    assert (found.verdict, found.method) == ("equivalent", "open_loop")
    assert "computes something else in float64" in " ".join(found.details)


def test_a_baseline_with_a_void_run_and_no_other_decides_nothing_on_other_bits():
    sound = baseline_of(Script()).traces
    void = [each for each in baseline_of(Script(in_float64={"buffer": 0.0})).traces if not each.spec.driven]
    assert (lacks_runs(sound), lacks_runs(void)) == (False, True)
