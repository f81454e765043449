"""The arithmetic of open-loop comparison, on made-up traces. Nothing is trained."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import record
from samestep.verify.openloop import gauges, matching, measures
from samestep.verify.openloop.calibration import calibrate
from samestep.verify.openloop.verdict import judge_traces
from traces import LOSSES, NAMES, ROUNDING, UPDATE_SIZE, sketches, step, trace, with_steps

from samestep.records.trace import SKETCH_SIZE, Buffer, Obstacle, TracePair

FIRST, LAST = NAMES
NAN, INF = math.nan, math.inf
seeded = settings(derandomize=True, max_examples=25, deadline=None)


def judged(actual, expected=None, real_losses=LOSSES):
    pair = TracePair(expected=expected or trace(), actual=actual)
    return judge_traces(pair, (record(LOSSES), record(real_losses)), "the reference")


def place(finding):
    return finding.verdict, finding.phase, finding.step, finding.tensor


def buffer(scale=1.0, rows=6, **fields):
    return Buffer(**{"shape": [4], "bits": 23, "values": sketches(rows, 7) * scale} | fields)


def gauge(errors, tail_limit=INF):
    """The limit is 1 for an error that persists, and 10 for one in a single step."""
    ones = np.ones(len(errors))
    return gauges.Gauge(
        "backward", "w", ones, np.array(errors, float), ones / 10, ones, 10 * ones, tail_limit
    )


def test_distance_is_euclidean_and_tells_unknown_from_overflowed():
    old = np.array([[1, 1], [NAN, 0], [INF, 0], [0, 0]])
    new = np.array([[4, 5], [0, 0], [INF, 0], [INF, 0]])
    np.testing.assert_array_equal(measures.distance(old, new), [5, NAN, NAN, INF])


def test_zero_over_zero_is_zero():
    assert measures.ratio(np.array([0.0, 1, 3]), np.array([0.0, 0, 2])).tolist() == [0, INF, 1.5]


def test_the_median_leaves_out_what_is_not_finite():
    assert measures.median(np.array([1, NAN, 4, INF, 2])) == 2
    assert measures.median(np.array([NAN])) == 0


def test_the_scale_is_that_of_least_squares():
    # (1 * 3 + 2 * 1) / (1 + 4), without the pair that is not known.
    assert measures.scale_between(np.array([1, 2, 9.0]), np.array([3, 1, NAN])) == 1
    assert measures.scale_between(np.array([1, 2.0]), np.array([3, 4.0])) == pytest.approx(2.2)
    assert measures.scale_between(np.zeros(2), np.ones(2)) == 1


def test_clipping_factors_multiply_and_compare_only_call_for_call():
    twice = with_steps(trace(), clipping=[2, 3])
    assert measures.clipping_ratio(twice, with_steps(trace(), clipping=[3, 4])).tolist() == [2] * 6
    assert np.isnan(measures.clipping_ratio(twice, with_steps(trace(), clipping=[6]))).all()


@pytest.mark.parametrize(("bits", "named"), [(23, "input 0"), (10, "input 0"), (7, None)])
def test_an_input_may_differ_by_what_a_cast_explains(bits, named):
    # 1% lies between four units of fp16 (0.4%) and four of bf16 (3%).
    moved = step(1, inputs={"0": [*sketches(1, 0)[0] * 1.01, 1.0]})
    assert measures.differing_input(step(1), moved, bits) == named


@pytest.mark.parametrize(("share", "room"), [(0, 30), (1e-6, 30), (1e-3, 10), (4e-3, 5), (0.1, 3), (0.6, 30)])
def test_room_is_the_root_of_a_tenth_over_the_noise_within_bounds(share, room):
    assert gauges.room(np.array([2.0 * share]), np.array([2.0]))[0] == pytest.approx(room)


@pytest.mark.parametrize(
    ("errors", "first"),
    [
        ([1, 1, 1, 1, 1, 1], None),
        ([0, 0, 9, 0, 0, 0], None),
        ([0, 0, 11, 0, 0, 0], 2),
        ([0, 0, 0, INF, 0, 0], 3),
        ([2, 2, 2, 2, 2, 2], 0),
        ([0, 2, 2, 2, 2, 2], 1),
        ([0, 0, 2, 2, 2, 2], None),
        ([0, 2, 2, 2, 2], None),
        ([NAN, NAN, 2, 2, 2], 2),
        ([2, 2], None),
    ],
)
def test_an_error_counts_if_it_is_large_or_persists(errors, first):
    assert gauge(errors).first_excess() == first


def test_a_late_error_counts_once_it_has_lasted_four_steps():
    assert gauge([0, 0, 0, 2, 2, 2, 2], tail_limit=1).first_excess() == 3
    assert gauge([0, 0, 0, 0, 2, 2, 2], tail_limit=1).first_excess() is None


def test_the_loss_has_thirty_times_its_measured_noise():
    loss = gauges.loss(trace(), trace(loss_scale=1.01))
    assert loss.error == pytest.approx(np.array(LOSSES) / 100)
    # No step's noise is below the median step's, which is that of a loss of 1.75.
    assert loss.limit == pytest.approx(30 * 1.01 * ROUNDING * np.maximum(LOSSES, 1.75), rel=1e-4)


def test_an_update_has_four_times_the_noise_of_adams_bias_correction():
    [update] = gauges.updates(trace(), trace(update_scale=1.5), [FIRST])
    assert update.error == pytest.approx([UPDATE_SIZE / 2] * 6, rel=1e-5)
    assert update.limit == pytest.approx([4 * UPDATE_SIZE / 65536] * 6, rel=1e-5)


@pytest.mark.parametrize(("bits", "noise"), [(23, ROUNDING), (10, 1 / 4096), (7, 1 / 512)])
def test_a_gradients_noise_is_at_least_a_quarter_of_the_coarser_sides_unit(bits, noise):
    [gradient] = gauges.gradients(trace(), trace(bits=bits), [FIRST])
    assert gradient.noise == pytest.approx([noise] * 6, rel=1e-5)


def test_one_steps_gradient_may_jump_only_after_another_forward():
    jumped = trace(gradient_scale=[1, 1, 1.1, 1, 1, 1], only=FIRST)
    assert place(judged(jumped)) == ("diverged", "backward", 3, FIRST)
    found = judged(with_steps(jumped, outputs={"first": 1 + 1e-7, "last": 1.0}))
    assert found.verdict == "equivalent"
    assert "Gradients jumped in step 3 alone" in found.details[-1]


def test_calibration_measures_how_far_the_jitter_moved_each_thing():
    jitter = trace(loss_scale=1.001, gradient_scale=1.002, update_scale=1.003)
    # The repeat scales its loss after the first step, which is not noise.
    noise = calibrate(trace(noise=None), trace(gradient_scale=[1, 2, 2, 2, 2, 2]), jitter).noise
    assert noise.repeatable
    assert noise.losses == pytest.approx(np.array(LOSSES) * 0.001, rel=1e-3)
    assert noise.gradients[LAST] == pytest.approx([0.002] * 6, rel=1e-3)
    assert noise.updates[LAST] == pytest.approx([0.003 * UPDATE_SIZE] * 6, rel=1e-3)
    assert not noise.backward[LAST].any()


def test_a_repeat_within_rounding_is_usable_but_not_repeatable():
    assert calibrate(trace(), trace(loss_scale=1 + 1e-7), trace()).noise.repeatable is False


@pytest.mark.parametrize(
    ("repeat", "reason", "words"),
    [
        (trace(names=("a", "b")), "unseeded", "had other parameters"),
        (trace(initial_scale=1.1, only=LAST), "unseeded", f"other values of {LAST}"),
        (with_steps(trace(), inputs={"0": np.ones(SKETCH_SIZE + 1)}), "unseeded", "other data at step 1"),
        (with_steps(trace(), draws=[1]), "unseeded", "other random numbers in forward at step 1"),
        # 0.2 of a loss of 2, over that loss and the median one: 0.2 / 3.75.
        (trace(loss_scale=[1, 1, 1.1, 1, 1, 1]), "nondeterministic", "loss differed by 5.3e-02 at step 3"),
        (trace(gradient_scale=1.1, only=LAST), "nondeterministic", "gradients differed by 5.0e-02 at step 1"),
        (trace(update_scale=1.1, only=LAST), "nondeterministic", f"update of {LAST} differed by 1.0e-01"),
    ],
)
def test_a_run_that_does_not_repeat_itself_is_not_calibrated(repeat, reason, words):
    obstacle = calibrate(trace(), repeat, trace())
    assert obstacle.reason == reason
    assert words in obstacle.summary


def test_renamed_parameters_pair_by_their_initial_values():
    assert matching.renames(trace(), trace()) == {}
    assert matching.renames(trace(), trace(names=("a", LAST))) == {"a": FIRST}
    assert matching.renames(trace(), trace(names=("a", "b"), initial_scale=1.03, only="a")) == {"b": LAST}


def test_buffers_pair_by_name_or_its_last_part_and_constant_ones_are_left_out():
    old = {"same": buffer(), "bn.mean": buffer(), "mask": buffer(rows=1), "lost": buffer()}
    new = {"same": buffer(), "norm.mean": buffer(), "mask": buffer(rows=1), "cache": buffer(rows=1)}
    pairs, alone = matching.changing_buffers(trace(buffers=old), trace(buffers=new))
    assert (pairs, alone) == ([("same", "same"), ("bn.mean", "norm.mean")], ["lost"])


@pytest.mark.parametrize(
    ("change", "phase", "tensor", "hint"),
    [
        ({"initial_scale": 1.1, "only": LAST}, "init", LAST, "1 of 2 parameters differs before step 1"),
        ({"loss_scale": 1.1}, "forward", "loss", "Every loss is 1.1 times as large"),
        ({"gradient_scale": 1.1}, "backward", LAST, "Every gradient is 1.1 times as large"),
        ({"gradient_scale": 1.1, "only": FIRST}, "backward", FIRST, "Later layers agree"),
        ({"gradient_scale": 0.9, "only": LAST}, "backward", LAST, "the last layer too"),
        ({"update_scale": 1.1, "only": FIRST}, "optimizer", FIRST, "moved 1.1 times as far"),
    ],
)
def test_an_error_of_a_tenth_is_measured_and_placed(change, phase, tensor, hint):
    found = judged(trace(**change))
    assert place(found) == ("diverged", phase, 1, tensor)
    assert found.error == pytest.approx(0.1, rel=1e-4)
    assert hint in found.details[-1]


def test_a_wrong_loss_is_blamed_on_the_data_or_the_first_layer_that_differs():
    wrong = trace(loss_scale=1.1)
    other_data = with_steps(wrong, inputs={"0": np.ones(SKETCH_SIZE + 1)})
    assert place(judged(other_data)) == ("diverged", "data", 1, "input 0")
    other_output = with_steps(wrong, outputs={"first": 1.0, "last": 1.2})
    assert place(judged(other_output)) == ("diverged", "forward", 1, "last")


def test_the_earliest_step_is_blamed_whatever_its_phase():
    found = judged(trace(loss_scale=[1, 1, 1, 2, 2, 2], update_scale=[1, 0, 0, 0, 0, 0], only=LAST))
    assert place(found) == ("diverged", "optimizer", 2, LAST)
    assert "not updated at all" in found.details[-1]


@pytest.mark.parametrize(("in_copy", "phase"), [(False, "forward"), (True, "optimizer")])
def test_a_buffer_belongs_to_forward_and_an_ema_to_the_optimizer(in_copy, phase):
    old, new = (trace(buffers={"mean": buffer(scale, in_copy=in_copy)}) for scale in (1, 1.1))
    assert place(judged(new, old)) == ("diverged", phase, 1, "mean")


def test_a_real_update_that_leads_to_another_loss_is_a_divergence():
    found = judged(trace(), real_losses=[3.0, 2.75, *LOSSES[2:]])
    assert place(found) == ("diverged", "optimizer", 1, "loss")
    assert found.error == pytest.approx(0.1)


def test_a_loss_that_is_scaled_for_backward_only_is_equivalent():
    scaled = trace(loss_scale=128, update_scale=1 + ROUNDING)
    found = judged(scaled, real_losses=[128 * loss for loss in LOSSES])
    assert found.verdict == "equivalent"
    assert "Its loss is scaled by 128" in found.details[-1]


def test_an_equivalence_states_the_limits_as_its_resolution():
    found = judged(trace())
    assert found.verdict == "equivalent"
    assert "3.0e-05 in a typical gradient, 6.1e-05 in a typical update" in found.details[0]


@pytest.mark.parametrize(
    ("expected", "actual", "reason"),
    [
        (trace(), Obstacle(reason="unseeded", summary="is unseeded"), "unseeded"),
        (trace(noise=None), trace(), "not_traceable"),
        (trace(), trace(version=2), "not_traceable"),
        (trace(), trace(5), "not_traceable"),
        (trace(loss_scale=[1, 1, 1, 1, 1, INF]), trace(), "not_traceable"),
        (trace(3), trace(3), "too_short"),
        (trace(rounding=0.4), trace(), "too_noisy"),
        (trace(), trace(names=("a", "b")), "parameters_differ"),
        (trace(), trace(buffers={"mean": buffer()}), "parameters_differ"),
        (trace(), trace(loss_scale=[2, 4, 8, 2, 4, 8]), "loss_scaled"),
        (with_steps(trace(), draws=[1]), with_steps(trace(loss_scale=1.1), draws=[2]), "dropout_differs"),
    ],
)
def test_what_cannot_be_told_is_inconclusive(expected, actual, reason):
    pair = TracePair(expected=expected, actual=actual)
    found = judge_traces(pair, (record([3.0]), record([3.0])), "the reference")
    assert (found.verdict, found.reason) == ("inconclusive", reason)


def test_equal_traces_do_not_excuse_another_loss_late_in_real_training():
    found = judged(trace(), real_losses=[*LOSSES[:4], 1.3, 1.0])
    assert (found.reason, "at step 5" in found.summary) == ("outside_trace", True)


@seeded
@given(st.lists(st.floats(-ROUNDING, ROUNDING), min_size=18, max_size=18))
def test_errors_within_the_measured_noise_are_equivalent(errors):
    loss, gradient, update = 1 + np.reshape(errors, (3, 6))
    assert (
        judged(trace(loss_scale=loss, gradient_scale=gradient, update_scale=update)).verdict == "equivalent"
    )


@seeded
@given(
    st.sampled_from(NAMES), st.integers(0, 5), st.floats(1e-3, 10), st.sampled_from(["gradient", "update"])
)
def test_an_error_is_found_at_the_step_and_in_the_tensor_where_it_starts(name, start, error, kind):
    scales = [1] * start + [1 + error] * (6 - start)
    found = judged(trace(only=name, **{f"{kind}_scale": scales}))
    assert place(found) == ("diverged", "backward" if kind == "gradient" else "optimizer", start + 1, name)
    assert found.error == pytest.approx(error, rel=1e-3)


@seeded
@given(st.lists(st.floats(0, 12), min_size=1, max_size=10), st.floats(1, 100))
def test_a_larger_error_is_found_no_later(errors, factor):
    if (first := gauge(errors, 1).first_excess()) is not None:
        assert gauge(np.multiply(errors, factor), 1).first_excess() <= first
