"""The verdict in open loop, on made-up scripts that cannot run in float64."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import NAMES, Script, baseline_of, judged

from samestep.records.sketches import distance
from samestep.run.spec import Spec
from samestep.verify import open_loop

FIRST, LAST = NAMES
narrow = functools.partial(Script, in_float64=None)


def found_for(old=None, **new):
    return judged(narrow(**new), narrow(**old or {}))


def place(finding):
    return finding.verdict, finding.phase, finding.step, finding.tensor


@pytest.mark.parametrize(
    ("change", "phase", "tensor"),
    [
        ({"initial": 1.1, "only": LAST}, "init", LAST),
        ({"losses": 1.1}, "forward", "loss"),
        ({"buffer": 1.1}, "forward", "mean"),
        ({"gradients": 1.1}, "backward", LAST),
        ({"gradients": 1.1, "only": FIRST}, "backward", FIRST),
        ({"gradients": 0.9, "only": LAST}, "backward", LAST),
        ({"updates": 1.1, "only": FIRST}, "optimizer", FIRST),
    ],
)
def test_an_error_of_a_tenth_is_measured_and_placed(change, phase, tensor):
    found = found_for(**change)
    assert place(found) == ("diverged", phase, 1, tensor)
    assert (found.error, found.method) == (pytest.approx(0.1, rel=0.01), "open_loop")
    assert "no kernel" in " ".join(found.details)


def test_the_earliest_step_is_blamed_whatever_its_phase():
    found = found_for(losses=[1, 1, 1, 1.2, 1.2, 1.2], updates=[1, 0, 0, 0, 0, 0], only=LAST)
    assert place(found) == ("diverged", "optimizer", 2, LAST)


def test_one_steps_gradient_may_jump_only_after_another_forward():
    jump = {"gradients": [1, 1, 1.1, 1, 1, 1], "only": FIRST}
    assert place(found_for(**jump)) == ("diverged", "backward", 3, FIRST)
    assert found_for(**jump, loss_rounding=1e-7).verdict == "equivalent"


def test_renamed_weights_pair_by_their_initial_values():
    def names(**new):
        return dict(open_loop.other_names(*(each.sketches(Spec()) for each in (Script(), Script(**new)))))

    assert (names(), names(names=("a", LAST))) == ({}, {"a": FIRST})
    assert names(names=("a", "b"), initial=1.03, only="a") == {"b": LAST}


@pytest.mark.parametrize(
    ("again", "reason", "words"),
    [
        ({"initial": 1.1, "only": LAST}, "unseeded", f"other values of {LAST}"),
        ({"losses": [1, 1, 1.1, 1, 1, 1]}, "nondeterministic", "the loss is off by 6.7e-02 at step 3"),
        ({"gradients": 1.1, "only": LAST}, "nondeterministic", f"gradient of {LAST} is off by 9.1e-02"),
    ],
)
def test_a_script_that_does_not_repeat_itself_is_neither_judged_nor_a_baseline(again, reason, words):
    for found in (found_for({"again": again}, rounding=2e-7), baseline_of(narrow(again=again)).obstacle):
        assert (found.verdict, found.reason) == ("inconclusive", reason)
        assert words in found.summary


@pytest.mark.parametrize(("rounding", "reason"), [(1e-6, "within_rounding"), (0.03, "too_noisy")])
def test_a_pass_must_have_been_able_to_see_one_percent(rounding, reason):
    assert found_for({"rounding": rounding}, rounding=1.1 * rounding).reason == reason


def test_an_equivalence_states_the_limits_as_its_resolution():
    assert "1.1e-04 in a typical gradient, 9.2e-05 in a typical update" in found_for(rounding=2e-7).details[0]


@given(st.lists(st.floats(-1e-6, 1e-6), min_size=18, max_size=18))
def test_errors_within_rounding_are_equivalent(errors):
    losses, gradients, updates = 1 + np.reshape(errors, (3, 6))
    assert found_for(losses=losses, gradients=gradients, updates=updates).verdict == "equivalent"


@given(
    st.sampled_from(NAMES), st.integers(0, 2), st.floats(1e-3, 10), st.sampled_from(["gradients", "updates"])
)
def test_an_error_is_found_at_the_step_and_in_the_tensor_where_it_starts(name, start, error, kind):
    found = found_for(only=name, **{kind: [1] * start + [1 + error] * (6 - start)})
    assert place(found) == ("diverged", "backward" if kind == "gradients" else "optimizer", start + 1, name)
    assert found.error == pytest.approx(error, rel=0.01)


def test_a_gradient_that_is_too_small_to_measure_is_as_noisy_as_the_rest():
    def shrunk(factor, spec):
        own = narrow(bits=7, rounding=0.5 * bool(spec.jitter)).sketches(spec)
        weights = own.ranks[0].weights
        weights[LAST] = weights[LAST].model_copy(update={"gradients": weights[LAST].gradients * factor})
        return own

    old, new = (shrunk(factor, Spec(driven=True)) for factor in (3e-5, 9e-5))
    jitter = distance(old, shrunk(3e-5, Spec(driven=True, jitter=7)))
    assert open_loop.compare(old, new, jitter, "the reference").reason == "too_noisy"
