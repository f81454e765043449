"""The totals that stand for a tensor in float64, and the random numbers that are drawn there."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from samestep.probe.modes.missing_kernels import KERNELS
from samestep.probe.modes.widening import Widening
from samestep.probe.summaries import totals
from samestep.run.spec import Spec
from samestep.verify.double.differences import relative


def gradient_and_weight(size, seed):
    return torch.randn(2, size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(st.integers(2, 500), st.integers(1, 5), st.integers(0, 99))
def test_the_totals_of_any_shards_add_up_to_those_of_the_whole(size, count, seed):
    gradient, weight = gradient_and_weight(size, seed)
    order = torch.randperm(size, generator=torch.Generator().manual_seed(seed))
    parts = [totals(gradient[each], weight[each]) for each in order.chunk(count)]
    assert np.sum(parts, axis=0) == pytest.approx(totals(gradient, weight), rel=1e-12, abs=1e-12)


@given(st.integers(50, 500), st.integers(0, 99))
def test_a_gradient_that_went_to_the_wrong_weights_shows(size, seed):
    gradient, weight = gradient_and_weight(size, seed)
    right, wrong = (np.array(totals(each, weight)) for each in (gradient, gradient.roll(1)))
    assert relative(right, wrong) > 1e-3


@pytest.mark.parametrize(
    "shapes", [((16, 8), (3, 8, 4)), ((3, 4, 8), (8, 16)), ((4, 16), (16, 8)), ((3, 4, 8), (3, 8, 4))]
)
def test_the_stand_in_for_grouped_products_agrees_with_torchs(shapes):
    left, right = map(torch.rand, shapes)
    ends = None if left.dim() == right.dim() == 3 else torch.tensor([4, 8, 16], dtype=torch.int32)
    assert torch.allclose(KERNELS["_grouped_mm"](left, right, ends), torch._grouped_mm(left, right, ends))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.randn(100, dtype=torch.float32),
        lambda: torch.randn(5, dtype=torch.float32),
        lambda: torch.rand(40, dtype=torch.float32),
        lambda: torch.empty(37, dtype=torch.float32).uniform_(-2, 3),
        lambda: torch.empty(37, dtype=torch.float32).normal_(1, 0.5),
        lambda: torch.nn.functional.dropout(torch.ones(64, dtype=torch.float32), 0.5),
    ],
)
def test_widening_keeps_the_draws(draw):
    torch.manual_seed(0)
    ordinary, following = draw(), torch.randint(1 << 30, ())
    torch.manual_seed(0)
    with Widening(pytest.fail, dataclasses.asdict(Spec()), print):
        wide = draw()
    assert wide.dtype == torch.float64
    assert torch.allclose(wide, ordinary.double(), atol=1e-5)
    assert torch.randint(1 << 30, ()) == following
