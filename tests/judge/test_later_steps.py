"""The verdict on the later steps of made-up scripts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import record
from traces import SERIES, Script, judged

from samestep.common.files import to_json
from samestep.judge.pair import judge_pair
from samestep.judge.plan.resuming import checkpoint_to_resume
from samestep.records.course import Restart

LATE = np.where(np.arange(400) > 50, 2, 1)
either_bits = pytest.mark.parametrize("rounding", [1e-7, 2e-7], ids=["same bits", "other bits"])


def found_for(old=None, follow_seconds=np.inf, **new):
    sides = (Script(**{"steps": 400} | each) for each in (new, old or {}))
    return judged(*sides, follow_seconds=follow_seconds)


@either_bits
@given(st.sampled_from([*SERIES]), st.integers(11, 3000), st.booleans())
def test_one_wrong_step_is_found_even_in_a_baseline(rounding, name, step, is_stored):
    later = {name: np.where(np.arange(1, 3001) == step, 1.01, 1)}
    wrong = Script(steps=3000, rounding=rounding, later=later)
    found = judged(wrong, Script(steps=3000), from_baseline=is_stored)
    assert (found.verdict, found.phase) == ("diverged", SERIES[name])
    assert step <= found.step <= (step * 1.02 + 1 if is_stored else step)


@either_bits
@given(st.integers(7, 400), st.sampled_from(["timeout", "stalled", "crashed", "finished"]), st.booleans())
def test_a_side_that_got_less_far_never_passes(rounding, steps, end, both):
    short = {"steps": steps, "end": end}
    found = found_for(short if both else {}, rounding=rounding, **short)
    assert found.agrees == (end == "finished" and (both or steps == 400))
    assert not found.agrees or found.coverage.to_end


@either_bits
def test_a_user_who_asks_for_less_gets_a_pass_on_that(rounding):
    stopped = {"steps": 100, "end": "stopped"}
    found = found_for(stopped, 20, rounding=rounding)
    assert (found.agrees, found.coverage.followed, found.coverage.to_end) == (True, 100, False)
    assert found_for(stopped, rounding=rounding).reason == "not_covered"
    assert found_for({}, 0, rounding=rounding, later={"loss": LATE}).coverage.followed == 6


@either_bits
@pytest.mark.parametrize(("own", "verdict"), [(None, "inconclusive"), (1.1, "diverged"), (1.0, None)])
def test_each_validation_is_compared(rounding, own, verdict):
    found = found_for({"validation": 1.0}, rounding=rounding, validation=own)
    assert found.verdict == verdict if verdict else found.coverage.validations_computed == 1


def test_two_steps_that_swap_within_a_block_are_found():
    old = Script(steps=3000)
    values, factors = old.course().series["integers pattern"], np.ones(3000)
    factors[[2990, 2991]] = values[[2991, 2990]] / values[[2990, 2991]]
    swapped = Script(steps=3000, later={"integers pattern": factors})
    assert judged(swapped, old, from_baseline=True).phase == "data"


def test_a_baseline_does_not_grow_with_the_run():
    courses = (Script(steps=steps).course().for_baseline() for steps in (5_000, 50_000))
    small, large = (len(to_json(each.model_dump())) for each in courses)
    assert large < 1.02 * small


def test_rounding_that_grows_even_when_it_is_damped_is_neither_a_divergence_nor_a_pass():
    growth = 1 + np.minimum(1e-15 * 1.3 ** np.arange(400), 0.1)
    assert found_for(rounding=2e-7, later={"loss": growth}).reason == "too_noisy"


def test_what_differs_from_the_first_step_on_is_put_in_another_way():
    assert found_for(rounding=2e-7, later={"loss": 2, "setting lr": 0.5}).agrees


def test_a_difference_counts_only_if_a_side_repeats_itself():
    wrong = {"later": {"integers pattern": LATE}}
    assert found_for(**wrong).verdict == "diverged"
    assert (
        found_for({"again": {"later": {"integers pattern": LATE**2}}}, **wrong).reason == "nondeterministic"
    )
    by_chance = {"again": {"later": {"integers pattern": np.where(np.arange(len(LATE)) > 24, 3, 1)}}}
    assert found_for(by_chance, **wrong).reason == "nondeterministic"
    assert found_for({"again": {"steps": 20, "end": "timeout"}}, **wrong).reason == "no_evidence"


def test_a_side_that_ends_within_the_first_steps_has_diverged():
    whole = record()
    short = whole.model_copy(update={"status": "short", "losses": whole.losses[:2]})
    assert [judge_pair(*sides).step for sides in ((whole, short), (short, whole))] == [2, 2]
    assert judge_pair(short, short).verdict == "inconclusive"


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
    scout = (
        Script()
        .course()
        .model_copy(update={"restart": Restart(starts={}, files=files, loaded={}, restored=[])})
    )
    assert checkpoint_to_resume(scout, [], command.split()) == step
