"""The judging of runs in float64, and the choice of a method, on made-up runs."""

import numpy as np
import pytest
from doubles import double, widened
from hypothesis import given
from hypothesis import strategies as st
from records import record
from samestep.verify.double.verdict import Need, judge_doubles
from samestep.verify.methods import judge_further_runs
from traces import LOSSES, NAMES, trace

from samestep.records.double import Failure, Widened
from samestep.records.trace import TracePair

NO_FLOAT64 = Widened(double=Failure(cause="no kernel"))


def judged(actual, expected=None):
    return judge_doubles(expected or widened(), actual, "the reference")


def from_step(step, error):
    return [1.0] * step + [1 + error] * (6 - step)


@given(st.integers(0, 5), st.floats(1e-5, 10), st.sampled_from([None, *NAMES]), st.booleans())
def test_an_error_is_found_at_its_step_in_its_phase_and_tensor(step, error, name, in_gradient):
    scale = {"gradient_scale" if in_gradient else "update_scale": from_step(step, error)}
    found = judged(widened(double(only=name, **scale)))
    assert (found.verdict, found.step) == ("diverged", step + 1)
    assert found.phase == ("backward" if in_gradient else "optimizer")
    assert found.tensor == name or not name


@given(st.lists(st.floats(-1e-11, 1e-11), min_size=6, max_size=6))
def test_the_rounding_of_float64_is_equivalent(errors):
    found = judged(widened(double(gradient_scale=1 + np.array(errors))))
    assert (found.verdict, found.method) == ("equivalent", "float64")


@given(st.floats(1e-8, 1), st.integers(0, 5))
def test_no_run_diverges_before_its_noise_is_known(error, step):
    found = judged(widened(double(update_scale=from_step(step, error))), widened(double(noise=None)))
    assert found.what == "repeat"


def test_a_small_early_difference_does_not_excuse_a_wrong_scale():
    found = judged(widened(double(gradient_scale=[1 + 1e-6, 1, 1, 0.5, 0.5, 0.5])))
    assert (found.verdict, found.step, found.phase) == ("diverged", 4, "backward")


def test_a_reference_that_amplifies_any_rounding_is_left_to_open_loop():
    assert judged(widened(double(update_scale=1.001)), widened(double(noise=1e-4))).what == "open_loop"


def test_a_hyperparameter_is_named_with_both_values():
    found = judged(widened(double(update_scale=2, rate="0.2")))
    assert "Its lr is 0.2, not 0.1." in found.details


@pytest.mark.parametrize(
    ("old", "new", "phase"),
    [
        ({}, {"gradients": 1e-3}, "backward"),
        ({}, {"gradients": 1e-3, "updates": 1e-3}, "optimizer"),
        ({"gradients": 5e-3, "bits": 7}, {"gradients": 3e-2, "bits": 7}, "backward"),
        ({"gradients": 5e-3, "bits": 7}, {"gradients": 7e-3, "bits": 7}, None),
        ({"gradients": [5e-3] * 5 + [8e-3], "bits": 7}, {"gradients": 1.2e-2, "bits": 7}, "backward"),
        ({"gradients": 5e-3, "bits": 7}, {"gradients": 1.2e-2, "bits": 7, "layer_bits": 7}, None),
        ({"gradients": 5e-3, "bits": 7}, {"gradients": 3e-2, "bits": 7, "layer_bits": 7}, "backward"),
        ({"gradients": [1e-7] * 5 + [1e-3]}, {"gradients": 1e-3}, None),
        ({}, {"gradients": 5e-3, "bits": 7}, None),
        ({}, {"gradients": [1e-3, 1e-7, 1e-7]}, None),
    ],
)
def test_rounding_may_be_as_bad_as_the_precision_explains(old, new, phase):
    found = judged(widened(**new), widened(**old))
    assert (found.reason, found.phase) == ("rounds_worse" if phase else "within_rounding", phase)


@pytest.mark.parametrize(("loss", "phase"), [(2e-5, "backward"), (2e-4, "forward")])
def test_worse_rounding_is_in_forward_if_the_loss_has_it_too(loss, phase):
    old, new = widened(gradients=7e-3, bits=7, losses=2e-5), widened(gradients=0.1, bits=7, losses=loss)
    assert judged(new, old).phase == phase


@pytest.mark.parametrize("errors", [{"gradients": 30}, {"gradients": 0.4, "losses": 0.5}])
def test_runs_in_float64_that_are_unlike_the_ordinary_ones_decide_nothing(errors):
    assert judged(widened(bits=7, **errors), widened(bits=7, **errors)).what == "open_loop"


def test_agreement_in_float64_alone_is_no_pass():
    assert isinstance(judged(Widened(double=double())), Need)


@pytest.mark.parametrize(
    ("rounding", "tried", "verdict"),
    [(1e-6, True, "equivalent"), (0.03, True, "inconclusive"), (0.03, False, "equivalent")],
)
def test_a_fallback_must_see_five_percent_but_an_old_baseline_need_not(rounding, tried, verdict):
    pair = TracePair(
        expected=trace(rounding=rounding),
        actual=trace(gradient_scale=1 + 1e-7),
        widened=(NO_FLOAT64, NO_FLOAT64) if tried else None,
    )
    found = judge_further_runs(pair, (record(LOSSES), record(LOSSES)), "the reference")
    assert (found.verdict, found.method) == (verdict, "open_loop")
    assert ("no kernel" in " ".join(found.details)) == tried
