"""The lengths of pairs and turns, from made-up step times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestep.run import pacing
from samestep.run.pair import Pair, Series


def timed(steps, costly=(), side=1, times_each_step=True):
    """A pair of 30 ms steps after one of warm-up. Those numbered `costly` take twice as long on one side."""
    turns = [[[0.03 * (1 + (own == side and i in costly))] for i in range(1, steps + 2)] for own in (0, 1)]
    return Pair([Series(turns=each, times_each_step=times_each_step) for each in turns], 1)


@pytest.mark.parametrize(
    ("pairs", "steps"),
    [
        ([], 0),
        ([timed(50, [40])], 0),
        ([timed(50, [40]), timed(50, [41])], 0),
        ([timed(50, [40]), timed(50, [40], side=0)], 0),
        ([timed(50, [20, 40])] * 2, 40),
        ([timed(50, [40], side=0)] * 2 + [timed(20)] * 9, 40),
        ([timed(50, [40])] * 2 + [timed(50)] * 2, 0),
        ([timed(50, [40], times_each_step=False)] * 2, 0),
    ],
)
def test_pairs_go_on_to_a_cost_that_repeats_at_one_step(pairs, steps):
    assert pacing.steps_to_rare_cost(pairs) == steps


def test_pairs_are_short_only_where_a_rare_cost_would_have_shown():
    earlier = [[timed(50)], [timed(50)] * 2, [timed(50, times_each_step=False)] * 2]
    assert [pacing.pair_seconds(each, startup=0.1, share=10) for each in earlier] == [3, 1.5, 3]


@given(st.integers(2, 200), st.integers(1, 300), st.integers(0, 32))
def test_no_timed_turn_on_a_device_is_short_or_leaves_a_short_one(done, left, cycle):
    size = pacing.turn_steps(timed(done), left, cycle, queue=10)
    assert size >= 10
    assert left - size >= 10 or (left - size) % 10 == 0
    assert 1 <= pacing.turn_steps(timed(done), left, cycle, queue=0) <= left
