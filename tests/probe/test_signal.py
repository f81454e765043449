"""The sketch, the signal and the jitter."""

import math
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from samestep.probe import taps
from samestep.probe.modes import signal
from samestep.probe.modes.jitter import Jitter
from samestep.probe.summaries import sketch

SIZES = st.sampled_from([1, 7, 4093, 4094, 70_000, 300_000])
DTYPES = st.sampled_from([torch.float64, torch.float32, torch.float16, torch.bfloat16])


def noise(size, seed):
    return torch.randn(size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


@given(SIZES, st.integers(0, 99))
def test_a_sketch_is_linear_and_keeps_distances(size, seed):
    a, b = noise(size, seed), noise(size, seed + 100)
    assert sketch(a - b) == pytest.approx(
        [x - y for x, y in zip(sketch(a), sketch(b), strict=True)], abs=1e-9
    )
    assert 0.35 < math.dist(sketch(a), sketch(b)) / (a - b).norm() < 2


@given(st.integers(1, 40_000), st.data())
def test_a_sketch_misses_neither_one_element_nor_a_constant(size, data):
    spike = torch.zeros(size).index_fill(0, torch.tensor(data.draw(st.integers(0, size - 1))), 1)
    for error in (spike, torch.ones(size)):
        assert 0.1 < math.hypot(*sketch(error)) / error.norm() < 3


@given(DTYPES, st.booleans())
def test_the_signal_is_the_same_in_any_dtype_and_layout(dtype, channels_last):
    layout = torch.channels_last if channels_last else torch.contiguous_format
    expected = signal.write(torch.empty(9, 20, 20, 20), "w", 3, 1)
    actual = signal.write(torch.empty(9, 20, 20, 20, dtype=dtype, memory_format=layout), "w", 3, 1)
    assert torch.equal(actual.float(), expected)
    assert sketch(actual) == sketch(expected)
    assert expected.abs().max() / expected.abs().min() > 5e4


def test_the_signal_and_the_sketch_are_those_that_baselines_were_made_with():
    """If this fails, stored baselines need a migration."""
    before = torch.get_rng_state()
    values = signal.write(torch.empty(100_000), "layer.weight", 2, 1)
    assert sketch(values)[:2] == [-0.23702922358643264, 0.26533192105125636]
    assert not torch.equal(values, signal.write(torch.empty(100_000), "layer.bias", 2, 1))
    assert torch.equal(before, torch.get_rng_state())


@settings(max_examples=40)
@given(st.sampled_from([7, 10, 20]), st.sampled_from([500, 70_000]))
def test_jitter_is_about_a_rounding_unit(bits, size):
    model = torch.nn.Linear(2, size // 2, bias=False)
    model.weight.data = noise(size, 0).float().view(2, -1).T
    model.weight.data[0, 0] = 0
    before = model.weight.detach().clone()
    with mock.patch.object(taps, "watch_construction"):
        Jitter(bits).before_model(model)
    assert 0.3 < (model.weight.double() - before).norm() / before.norm() / 2.0**-bits < 1.1
    assert model.weight[0, 0] == 0
