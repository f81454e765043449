"""Real scripts that blind an altered run, or leave something unseen. Neither may lead to a pass."""

import math

import pytest
from comparisons import said, slow


@pytest.fixture
def whole(compare):
    def run(both, change, **settings):
        return compare(both, f"{both} {change}", math.inf, script="unseen.py", **settings)

    return run


@pytest.mark.parametrize(
    ("both", "change", "phase", "step", "method"),
    [
        ("table-lost", "table-squared", "forward", 1, "open_loop"),
        ("meta", "table-squared", "forward", 1, "float64"),
        *slow(
            [
                ("by-dtype", "more-momentum", "optimizer", 2, "open_loop"),
                ("meta", "narrow-kernel", "backward", 1, "float64"),
                ("masks-by-dtype", "narrow-kernel", "backward", 1, "float64"),
                ("plain by-hand", "faster", "optimizer", 1, "float64"),
            ]
        ),
    ],
)
def test_a_bug_is_placed_although_float64_alters_the_script(whole, both, change, phase, step, method):
    check = whole(both, change)
    assert (check.verdict, check.phase, check.step, check.method) == ("diverged", phase, step, method), said(
        check
    )


@pytest.mark.parametrize(
    ("both", "change", "method"),
    [("adam cuda-counts default-restored", "fused", "float64"), *slow([("", "by-dtype", "open_loop")])],
)
def test_a_harmless_change_passes_although_float64_alters_the_script(whole, both, change, method):
    check = whole(both, change)
    assert (check.verdict, check.method, check.coverage.to_end) == ("equivalent", method, True), said(check)


def test_updates_by_hand_are_seen_beside_an_idle_optimizer(whole):
    check = whole("plain", "by-hand")
    assert check.agrees, said(check)
    assert check.coverage.followed == 40


@pytest.mark.parametrize(
    ("both", "change", "verdict", "reason"),
    [
        ("", "no-validation", "inconclusive", "not_covered"),
        ("crashes", "again", "inconclusive", "fails_later"),
        ("nan-later", "again", "inconclusive", "not_finite"),
        *slow(
            [
                ("", "crashes", "diverged", "length_differs"),
                ("no-validation", "no-step", "diverged", "length_differs"),
                ("", "crashes early", "diverged", "length_differs"),
                ("unseeded-later", "again", "inconclusive", "nondeterministic"),
                ("only-infers", "rows-flipped", "diverged", "outputs_differ"),
            ]
        ),
    ],
)
def test_what_was_not_seen_is_no_pass(whole, both, change, verdict, reason):
    check = whole(both, change)
    assert (check.verdict, check.reason) == (verdict, reason), said(check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("both", "change", "step", "words"),
    [
        ("saves", "half-average", 40, "under 'moved'"),
        ("adam saves", "count-lost", 40, "under 'step count'"),
        ("plain by-hand", "faster-later", 31, "The norm of the update"),
    ],
)
def test_a_late_fault_is_not_taken_for_rounding(whole, both, change, step, words):
    check = whole(both, change)
    assert (check.verdict, check.step) == ("diverged", step), said(check)
    assert words in said(check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "verdict"),
    [("on-training-set", "diverged"), ("no-validation", "inconclusive"), ("again", "identical")],
)
def test_a_model_of_plain_tensors_is_validated_by_its_figures(compare, change, verdict):
    assert compare("", change, math.inf, script="plain_tensors.py").verdict == verdict


@pytest.mark.slow
def test_a_candidate_that_hangs_is_no_pass(whole):
    check = whole("", "hangs", timeout=100)
    assert (check.verdict, check.reason) == ("inconclusive", "not_covered")
    assert "hangs after step 25 of 40" in said(check)


@pytest.mark.slow
def test_clipping_that_acts_only_in_a_skipped_step_is_no_pass(compare):
    check = compare("slow clips", "slow", 10, script="unseen.py")
    assert not check.agrees, said(check)
    assert "clip" in said(check)


@pytest.mark.parametrize(
    ("change", "verdict", "starts"), [("again", "identical", 2), ("fused", "equivalent", 4)]
)
def test_a_pass_takes_one_start_for_each_side_and_width(whole, change, verdict, starts):
    check = whole("adam", change)
    assert (check.verdict, check.starts) == (verdict, starts), said(check)
