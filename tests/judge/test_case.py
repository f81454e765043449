import math
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import record, report, stored, verdict

from samestep.judge.pair import judge_pair
from samestep.records.status import Status
from samestep.verify.losses import compare

LOSSES = st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=20)


@given(LOSSES, st.data())
def test_one_changed_bit_is_found_at_its_step(losses, data):
    assert compare(record(losses), record(losses), "x").verdict == "identical"
    i = data.draw(st.integers(0, len(losses) - 1))
    changed = [*losses[:i], math.nextafter(losses[i], math.inf), *losses[i + 1 :]]
    check = compare(record(losses), record(changed), "x")
    assert (check.verdict, check.step) == ("diverged", i + 1)


@given(LOSSES, st.data(), st.none() | st.just(0.5))
def test_a_shorter_run_never_passes(losses, data, tolerance):
    short = record(losses[: data.draw(st.integers(1, len(losses) - 1))])
    assert judge_pair(record(losses), short, tolerance=tolerance).outcome == "fail"
    assert judge_pair(short, record(losses), tolerance=tolerance).outcome == "fail"


@pytest.mark.parametrize(
    ("change", "reason"), [({"weights": "other"}, "weights_differ"), ({"buffers": ["b"]}, "buffers_differ")]
)
def test_equal_losses_do_not_hide_another_final_state(change, reason):
    check = judge_pair(record(), record(**change), "identical")
    assert (check.outcome, check.reason) == ("fail", reason)


def test_differences_between_ranks_do_not_cancel():
    old, new = (record([2.0], ranks=2, rank_losses=each) for each in ([[1.0], [3.0]], [[3.0], [1.0]]))
    assert compare(old, new, "x").details[0].startswith("Loss on rank 0 is 3.0, not 1.0")


def test_a_tolerance_gives_equivalent_and_names_the_step_that_exceeds_it():
    new = record([3.0, 2.00002, 1.001])
    assert compare(record(), new, "x", 1e-2).verdict == "equivalent"
    assert compare(record(), new, "x", 1e-4).step == 3


@pytest.mark.parametrize("status", sorted(set(get_args(Status)) - {"ok"}))
def test_a_run_that_is_not_ok_fails_even_beside_its_twin(status):
    bad = record(status=status)
    assert [side.outcome for side in verdict(bad, bad, stored(record())).sides] == ["fail", "fail"]
    assert [side.outcome for side in verdict(bad, record()).sides] == ["fail", "inconclusive"]


def test_a_missing_baseline_is_inconclusive_with_its_remedy():
    check = verdict(record(), baselines=stored()).sides[0].against_baseline
    assert (check.outcome, check.reason, check.remedy) == ("inconclusive", "baseline_missing", "make-it")


def test_another_fingerprints_baseline_passes_on_the_same_bits_and_otherwise_needs_a_trace():
    assert verdict(record(), baselines=stored(record(torch="2.0"))).outcome == "pass"
    check = verdict(record(weights="other"), baselines=stored(record(torch="2.0"))).sides[0].against_baseline
    assert (check.outcome, check.reason, check.remedy) == ("inconclusive", "not_traceable", "accept-it")
    assert "torch 2.0 (here 2.14.1)" in check.details[-1]


def test_the_baseline_of_this_fingerprint_decides():
    check = verdict(record(), baselines=stored(record(torch="2.0"), record([3.0, 2.5, 1.0])))
    check = check.sides[0].against_baseline
    assert (check.outcome, check.step, check.remedy) == ("fail", 2, "accept-it")


def test_a_report_of_nothing_does_not_pass():
    assert report().outcome == "inconclusive"
