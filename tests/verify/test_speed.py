"""Speed verdicts on made-up step times."""

import dataclasses
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import measurement, pair, record, speed_check

from samestep.config.cases import Speed
from samestep.measure.timing import wants_more
from samestep.records.measurement import Failure, Measurement
from samestep.records.work import Profile, Work
from samestep.run.pair import Pair, Series
from samestep.verify.speed.estimate import Estimate, verdict_of
from samestep.verify.speed.throughput import throughput

NO_SLOWER = Speed(at_least=1)
TIGHT = [1.001, 0.999, 1.002, 0.998, 1.0]


def times(factor, relatives=TIGHT):
    return measurement([factor * each for each in relatives])


def ever_misses(generator, demands, noise):
    """Whether identical sides are ever told apart, by someone who looks after each of 25 pairs."""
    pairs = [pair(2.718 ** noise(generator)) for _ in range(25)]
    bounds = (Estimate(pairs[:count], demands, count == 25).interval() for count in range(1, 26))
    return any(each and not each[0] <= 1 <= each[1] for each in bounds)


@pytest.mark.parametrize(
    "noise",
    [
        lambda generator: generator.gauss(0, 0.03),
        lambda generator: generator.gauss(0, 0.01) * generator.choice([1, 1, 1, 8]),
    ],
)
def test_looking_after_every_pair_keeps_the_error_rate(noise):
    generator = random.Random(0)
    assert sum(ever_misses(generator, NO_SLOWER, noise) for _ in range(400)) <= 0.05 * 400


def test_the_last_look_is_narrower_and_comes_only_when_the_time_is_up():
    noisy = measurement([0.92, 0.98] * 4)
    early, last = (speed_check(noisy, Speed(at_least=1, max_seconds=limit)) for limit in (90, 89))
    assert (early.verdict, last.verdict) == ("inconclusive", "slower")
    # Student's t for 7 degrees of freedom, at half of the 5%, is 2.841.
    assert last.interval == pytest.approx((0.9179, 0.9823), abs=1e-4)


def test_what_protection_costs_one_side_makes_no_verdict():
    slower = times(0.7)
    assert speed_check(slower, NO_SLOWER).verdict == "slower"
    for share, sides, verdict in ((0.01, [1], "slower"), (0.3, [1], "inconclusive"), (0.3, [0, 1], "slower")):
        for each in slower.pairs:
            for i, side in enumerate(each.sides):
                side.held = [share * sum(turn) * (i in sides) for turn in side.turns]
        assert (check := speed_check(slower, NO_SLOWER)).verdict == verdict
    assert "took up to 60% of this side's time and 60% of the reference's" in " ".join(check.details)


def test_a_report_shares_the_error_rate_among_its_comparisons():
    alone, shared = (speed_check(times(1), Speed(at_least=1, intervals=count)) for count in (1, 5))
    assert (alone.confidence, shared.confidence) == (0.95, 0.99)
    assert shared.interval[0] < alone.interval[0] < 1 < alone.interval[1] < shared.interval[1]


@given(
    st.lists(st.floats(0.8, 1.25), min_size=4, max_size=4).map(sorted), st.booleans(), st.floats(0.001, 0.1)
)
def test_a_verdict_is_true_of_every_speed_in_its_interval(numbers, swap, margin):
    low, *inner, high = numbers
    estimate, truth = reversed(inner) if swap else inner
    facts = {"faster": truth > 1, "slower": truth < 1, "same": 1 / (1 + margin) <= truth <= 1 + margin}
    assert facts.get(verdict_of(estimate, (low, high), margin), True)


@given(st.lists(st.floats(0.5, 2), min_size=5, max_size=9))
def test_swapping_the_sides_inverts_the_figures(relatives):
    one = measurement(relatives)
    other = one.model_copy(update={"pairs": [Pair(each.sides[::-1], each.warmup) for each in one.pairs]})
    forth, back = speed_check(one, NO_SLOWER), speed_check(other, NO_SLOWER)
    assert forth.interval[0] <= forth.relative <= forth.interval[1]
    assert [forth.relative, *forth.interval] == pytest.approx(
        [1 / back.relative, *(1 / x for x in back.interval[::-1])]
    )


@pytest.mark.parametrize(
    ("measured", "demands", "verdict", "outcome"),
    [
        (times(1), NO_SLOWER, "same", "pass"),
        (times(0.99), NO_SLOWER, "same", "pass"),
        (times(0.95), NO_SLOWER, "slower", "fail"),
        (times(1.1), NO_SLOWER, "faster", "pass"),
        (times(1.1), Speed(at_least=1.2), "faster", "fail"),
        (times(0.95), Speed(at_least=0.9), "slower", "pass"),
        (times(0.5), Speed(), "slower", "pass"),
        (times(1), Speed(budget_ms=51), "same", "pass"),
        (times(1), Speed(at_least=1, budget_ms=49), "same", "fail"),
        (times(1), Speed(budget_ms=50), "same", "inconclusive"),
        (times(1), Speed(memory_mib=101), "same", "pass"),
        (times(1), Speed(memory_mib=99), "same", "fail"),
        (times(1, [0.9, 1.1] * 3), NO_SLOWER, "inconclusive", "inconclusive"),
        (times(1, [0.9, 1.1] * 3), Speed(), "inconclusive", "inconclusive"),
        (times(1, [0.9, 1.1] * 3), Speed(at_least=0.5), "inconclusive", "pass"),
        (times(2, [1, 1, 1]), NO_SLOWER, "inconclusive", "inconclusive"),
        (Measurement(), Speed(memory_mib=101), "inconclusive", "inconclusive"),
    ],
)
def test_verdicts_and_gates(measured, demands, verdict, outcome):
    check = speed_check(measured, demands, record(peak_resident_bytes=100 << 20))
    assert (check.verdict, check.outcome) == (verdict, outcome)


def test_memory_that_was_not_measured_does_not_pass():
    assert speed_check(times(1), Speed(memory_mib=1e9), record()).outcome == "inconclusive"


def test_the_time_that_inconclusive_asks_for_is_about_enough():
    noisy = [0.97, 1.03]

    def after(times):
        return speed_check(measurement(noisy * times), Speed(at_least=1, max_seconds=20 * times))

    check = after(3)
    assert f"About {check.seconds_needed:.0f} s more are needed, after 60 s." in check.details[1]
    more = int(check.seconds_needed / 20)
    assert after(4 + more).verdict == "same"
    assert after(3 + more // 2).verdict == "inconclusive"


def test_sampling_stops_when_it_is_clear_or_cannot_go_on():
    noisy, short = measurement([0.9, 1.1] * 3), measurement([1, 1], steps=3, ended_early=["candidate"])
    assert wants_more(noisy, Speed(at_least=1, max_seconds=70))
    assert not wants_more(noisy, Speed(at_least=1, max_seconds=69))
    assert not wants_more(times(1), NO_SLOWER)
    assert not wants_more(short, NO_SLOWER)
    assert speed_check(short, NO_SLOWER).reason == "too_short"


def test_a_smaller_batch_is_not_faster():
    measured = times(2)
    for each in measured.pairs:
        each.sides[0].samples, each.sides[1].samples = 64, 32
    check = speed_check(measured, NO_SLOWER)
    assert (check.outcome, check.reason, check.relative) == ("inconclusive", "work_differs", None)
    assert not wants_more(measured, NO_SLOWER)


def test_a_crash_voids_the_pairs_before_it():
    failure = Failure(side="candidate", status="crashed", cause="exit code 1", log_tail=["boom"])
    check = speed_check(times(2).model_copy(update={"failure": failure}), NO_SLOWER)
    assert (check.verdict, check.relative, check.details) == ("inconclusive", None, ["| boom"])


def test_compilation_is_reported_apart_with_the_steps_that_pay_for_it():
    measured = measurement([2.0] * 5)
    compiled = measured.pairs[0].sides[1]
    compiled.turns[0], compiled.last_compiled = [5.02], 0
    check = speed_check(measured, NO_SLOWER)
    assert (check.relative, check.payoff_steps) == (pytest.approx(2), 200)
    assert check.details[1] == (
        "Warm-up and compilation, left out: 5.0 s against 0.0 s, in 1 step. That pays off after 200 steps."
    )


@pytest.mark.parametrize(
    ("steps", "compiled", "warmup"),
    [
        ([9] + [1] * 39, -1, 1),
        ([9, 3, 2, 1.2] + [1] * 36, -1, 4),
        ([1] * 9 + [5] + ([1] * 9 + [5]) * 3, -1, 1),
        ([9] + [1] * 39, 12, 13),
        ([9] + [1] * 39, 39, 40),
    ],
)
def test_only_a_leading_run_is_warm_up(steps, compiled, warmup):
    steady = Series(turns=[[1.0]] * 40)
    other = dataclasses.replace(steady, turns=[[step] for step in steps], last_compiled=compiled)
    assert Pair([steady, other]).find_warmup(1) == Pair([other, steady]).find_warmup(1) == warmup


def test_a_slowdown_as_large_as_the_margin_is_found_nearly_always():
    generator, verdicts = random.Random(0), []
    for _ in range(100):
        relatives = [generator.gauss(1 / 1.02, 0.01) for _ in range(12)]
        looks = (measurement(relatives[:count]) for count in range(1, 13))
        verdicts.append(
            speed_check(next(m for m in looks if not wants_more(m, NO_SLOWER)), NO_SLOWER).verdict
        )
    assert verdicts.count("slower") >= 90


def test_waiting_for_a_core_is_left_out_only_if_it_is_known_of_both_sides():
    old, new = Series(turns=[[1.0], [1.0]], waits=[0, 0]), Series(turns=[[1.0], [3.0]], waits=[0, 2])
    assert Pair([old, new], 1).timed_seconds(1) == 1
    assert Pair([dataclasses.replace(old, waits=None), new], 1).timed_seconds(1) == 3


@pytest.mark.parametrize(
    ("peak", "first_starts", "verdicts", "outcomes"),
    [
        (100, [2] * 5, ["same", "same"], ["pass", "pass"]),
        (150, [1] * 5, ["more", "less"], ["fail", "pass"]),
        (None, [9] * 5, [None, "more"], ["inconclusive", "fail"]),
        # Only the first pair compiled with an empty cache.
        (100, [5] + [2] * 19, ["same", "inconclusive"], ["pass", "inconclusive"]),
    ],
)
def test_memory_and_the_first_step_have_verdicts_and_gates(peak, first_starts, verdicts, outcomes):
    measured = measurement([1] * len(first_starts))
    for each, seconds in zip(measured.pairs, first_starts, strict=True):
        each.sides[0].peak_bytes, each.sides[0].startup_seconds = 100, 2
        each.sides[1].peak_bytes, each.sides[1].startup_seconds = peak, seconds
    check = speed_check(measured, Speed(memory_at_most=1.1, first_step_at_most=1.5))
    assert [each and each.verdict for each in (check.memory, check.first_step)] == verdicts
    assert [gate.outcome for gate in check.gates] == outcomes


@pytest.mark.parametrize(
    ("gpu", "mfu"),
    [
        ("NVIDIA A100-SXM4-80GB", 0.5),
        ("NVIDIA A10", 156 / 125),
        ("NVIDIA A100 MIG 1g.5gb", None),
        (None, None),
    ],
)
def test_mfu_is_given_where_the_peak_is_known(gpu, mfu):
    profile = Profile(work=Work(counts={"flops": 78e12}, samples=8), costs=[], gpu=gpu)
    assert throughput(profile, None, 0.5).get("mfu") == pytest.approx(mfu)
    assert [throughput(profile, given, 0.5)["samples_per_second"] for given in (None, 3)] == [16, 6]


def stalled(generator, cost):
    """A pair whose steps take 30 ms, and half as long again in one of eight. `cost` is the candidate's."""
    turns = [
        [
            [0.03 * generator.gauss(1, 0.005) * generator.choice([1] * 7 + [1.5]) + side * cost(i)]
            for i in range(51)
        ]
        for side in (0, 1)
    ]
    return Pair([Series(turns=each, times_each_step=True) for each in turns], 1)


@pytest.mark.parametrize(
    ("cost", "truth", "verdict"),
    [
        (lambda *_: 0, 1, "same"),
        (lambda step, _: 0.032 * 0.5 * (step % 10 == 0), 1 / 1.05, "slower"),
        (lambda step, _: 0.032 * 2.5 * (step == 37), 1 / 1.05, "slower"),
        (lambda _, generator: 0.032 * (generator.random() < 0.1), 1 / 1.1, "slower"),
    ],
    ids=["none", "every tenth step", "once", "at random steps"],
)
def test_stalls_are_left_out_and_a_sides_own_rare_costs_are_not(cost, truth, verdict):
    generator, checks = random.Random(0), []
    for _ in range(20):
        pairs = [stalled(generator, lambda step: cost(step, generator)) for _ in range(20)]
        looks = (Measurement(pairs=pairs[:n], pair_seconds=[6.0] * n) for n in range(4, 21))
        checks.append(speed_check(next(each for each in looks if not wants_more(each, NO_SLOWER)), NO_SLOWER))
    assert sum(each.verdict == verdict for each in checks) >= 19
    assert sum(each.interval[0] <= truth <= each.interval[1] for each in checks) >= 18
    first = checks[0]
    assert first.reference.step_seconds / first.candidate.step_seconds == pytest.approx(first.relative)


def test_a_stall_in_a_step_that_few_pairs_reached_is_left_out():
    def even(steps, last=0.03):
        turns = [[[0.03]] * steps + [[own]] for own in (0.03, last)]
        return Pair([Series(turns=each, times_each_step=True) for each in turns], 1)

    estimate = Estimate([even(50, last=0.1), *[even(20)] * 11], NO_SLOWER)
    assert estimate.relative == pytest.approx(1)


@pytest.mark.parametrize(("usual", "compiled", "warmup"), [(99, -1, 6), (2, -1, 2), (2, 3, 4)])
def test_a_slow_start_that_other_pairs_lack_is_no_warm_up(usual, compiled, warmup):
    series = Series(turns=[[0.05]] * 6 + [[0.03]] * 20, last_compiled=compiled)
    assert Pair([series, series]).find_warmup(1, usual) == warmup
