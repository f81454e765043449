"""What a followed run makes of extreme batches, counts and blocks of steps."""

import base64
import gzip
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samestep.probe import JOURNAL
from samestep.probe.generation.prompts import best_match
from samestep.probe.modes.answers import factor_at
from samestep.probe.modes.counters import Counters
from samestep.probe.modes.extremes import Extremes
from samestep.probe.whole_run import blocks
from samestep.probe.whole_run.journal import Journal
from samestep.records import journal as reading
from samestep.records.extract_series import Series, in_blocks
from samestep.run.spec import Plan

USUAL = [[1, 2, 3, 0], [5, 5, 1, 0]], [[2, 2, 0, 0], [5, 3, 1, 1]], [[1, 1, 2, 2], [3, 5, 0, 0]]


def surprise_of(batch, dtype=torch.long):
    extremes, found = Extremes(), []
    for step, each in [*enumerate(USUAL), (50, batch)]:
        extremes.note("tokens", torch.tensor(each, dtype=dtype), step, lambda own: found.append(own) or True)
    return found[-1]


@pytest.mark.parametrize(
    ("batch", "is_new"),
    [
        (USUAL[1], False),
        ([[1, 2, 3, 0, 0], [5, 5, 1, 0, 0]], True),
        ([[1, 2, 3, 0], [6, 3, 1, 0]], True),
        ([[1, 2, 3, 0], [5, 4, 1, 0]], True),
        ([[0, 0, 0, 0], [5, 3, 1, 1]], True),
        ([[2, 2, -100, 0], [5, 3, 1, 1]], True),
    ],
    ids=["usual", "longer", "larger id", "rare id", "empty row", "ignored label"],
)
def test_a_batch_is_a_surprise_if_no_computed_step_had_its_like(batch, is_new):
    assert (surprise_of(batch) > 0) == is_new


def test_a_nan_is_told_from_a_mask():
    assert math.isnan(surprise_of([[1, math.nan, 3, 0], [5, 5, 1, 0]], torch.float32))
    assert surprise_of([[1, -math.inf, 3, 0], [5, 5, 1, 0]], torch.float32) > 1


def test_only_counts_advance_and_each_in_its_own_dtype():
    counters = Counters()
    state = {"step": torch.zeros((), dtype=torch.half), "t": 0, "queue_ptr": 0, "count": 0, "max_steps": 9}
    for _ in range(4):
        counters.begins([("state", state)])
        state.update(
            {name: state[name] + 1 for name in ("step", "t", "queue_ptr")}, count=(state["count"] + 1) % 4
        )
        counters.ends([("state", state)])
    for _ in range(3000):
        counters.advance([("state", state)])
    assert state == {"step": 2048, "t": 3004, "queue_ptr": 4, "count": 0, "max_steps": 9}


def test_answers_fall_stall_and_spike_while_the_steps_double():
    calm, spiky = (np.array([factor_at(step, each) for step in range(256, 512)]) for each in (False, True))
    assert (np.diff(calm[:128]) < 0).all()
    assert set(calm[128:]) == {0.5}
    assert (spiky / calm)[spiky != calm].tolist() == [3, 8, 30, 100]


def series_of(folder, losses, interrupted, holds):
    """Written by the probe's journal, and read by the records'."""
    plan, journal = Plan(single_steps=16), Journal(str(folder))
    for step, loss in enumerate(losses, 1):
        sums = {"samples": 4, "integers": [8, loss, 1.0], "floats": [0, 0, 0]}
        state = {"state": {"evaluating": [], "frozen": []}} if step == 1 else {}
        events = [
            ("forward", {"kind": (0, True, True), **state}, sums, {}),
            ("backward", {"forwards": [0]}, {}, {}),
            ("update", {"optimizer": 0}, {"loss": loss, "settings": {"lr": [step, step]}}, {"step": step}),
        ]
        for number, (event, fields, amounts, place) in enumerate(events):
            if (step, number) in interrupted:
                journal.write("floor", bits=23)
            if holds and step > plan.single_steps:
                journal.hold(event, fields, amounts, **place)
            else:
                journal.write(event, **fields, **amounts, **place)
        journal.step_ends(step, blocks.ends_a_block(step, plan.single_steps, plan.singly))
    journal.flush()
    [file], series = folder.glob(f"*{JOURNAL}"), Series()
    packed = base64.b64encode(gzip.compress(file.read_bytes())).decode()
    for each in in_blocks(reading.Journal(packed, True).read(), plan):
        series.add([each])
    return series


@settings(max_examples=25)
@given(st.integers(30, 150), st.sets(st.tuples(st.integers(1, 150), st.integers(0, 2))))
def test_a_blocks_means_do_not_depend_on_how_the_probe_cut_it(tmp_path_factory, steps, interrupted):
    losses = np.random.default_rng(steps).uniform(1, 2, steps).tolist()
    one_by_one = series_of(tmp_path_factory.mktemp("journal"), losses, set(), holds=False)
    folded = series_of(tmp_path_factory.mktemp("journal"), losses, interrupted, holds=True)
    assert folded.edges().tolist() == one_by_one.edges().tolist()
    assert folded.edges()[-1] == steps
    for name, values in one_by_one.columns().items():
        np.testing.assert_allclose(folded.columns()[name], values, 1e-13, err_msg=name)


def test_a_million_steps_have_few_more_blocks_than_fifty_thousand():
    plan = Plan()
    ends = np.cumsum(
        [blocks.ends_a_block(step, plan.single_steps, plan.singly) for step in range(8, 10**6, 8)]
    )
    assert ends[-1] - ends[50_000 // 8] < 20_000


@pytest.mark.parametrize(
    ("prompt", "found"),
    [([4, 5], 2), ([0, 0, 1, 2, 3], 0), ([1, 2, 3, 9, 9], 0), ([2, 3], 0), ([7, 8], None)],
)
def test_a_prompt_is_found_whatever_its_padding(prompt, found):
    assert best_match(prompt, {0: [1, 2, 3], 1: [0, 4, 5], 2: [4, 5]}) == found
