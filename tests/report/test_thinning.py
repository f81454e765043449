"""Long curves are thinned for drawing, and keep their spikes and gaps."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from records import record, report, verdict

from samestep.report import error_plots, loss_plots, plots, schedule_plots
from samestep.report.page import to_page
from samestep.report.sections import sections
from samestep.report.thinning import spread, thinned
from samestep.verify.alignment import Curve
from samestep.verify.curves import Compared
from samestep.verify.models import PhaseProfile, Schedule, TensorError

MILLION = 1_000_000
MOST_BYTES = 1_000_000


def noisy(seed, count=MILLION, gaps=0.0):
    """Noise is the hard case, since matplotlib drops only the points that lie on a straight line."""
    rng = np.random.default_rng(seed)
    values = 2 + rng.random(count)
    values[1:][rng.random(count - 1) < gaps] = np.nan
    return values


@given(st.integers(0, 2**32), st.integers(0, 3000), st.integers(20, 300), st.sampled_from([0, 0.001, 0.3, 1]))
@settings(max_examples=200, derandomize=True)
def test_thinning_keeps_ends_extremes_and_the_first_gap(seed, count, most, gaps):
    rng = np.random.default_rng(seed)
    columns = rng.standard_cauchy((1 + seed % 2, count))
    columns[rng.random(columns.shape) < gaps] = rng.choice([np.nan, np.inf, -np.inf])
    x, *kept = thinned(most, np.arange(count), *columns)
    at = x.astype(int)
    assert len(at) == count if count <= most else len(at) <= most
    assert (np.diff(at) > 0).all()
    assert not count or (at[0], at[-1]) == (0, count - 1)
    for whole, thin in zip(columns, kept, strict=True):
        np.testing.assert_array_equal(thin, whole[at])
        finite = np.isfinite(whole)
        if finite.any():
            assert {whole[finite].min(), whole[finite].max()} <= set(thin)
        if not finite.all():
            assert finite.argmin() in at


def test_each_spike_stays_on_the_line_even_among_gaps():
    values, spikes = noisy(0, gaps=0.01), np.arange(12_345, MILLION, 50_000)
    values[spikes - 1], values[spikes] = 2.5, np.resize([9.0, -9.0], len(spikes))
    x, y = thinned(1500, np.arange(MILLION), values)
    assert np.isin(spikes, x).all()
    assert (y[np.searchsorted(x, spikes) - 1] == 2.5).all()


def test_a_lone_marker_is_kept():
    places = spread(100, [*range(50_000), 700_000, *range(900_000, MILLION)])
    assert len(places) <= 100
    assert 700_000 in places


@pytest.mark.parametrize(("count", "runs"), [(MILLION, 2), (20_000, 10)])
def test_the_plot_of_diff_is_small(count, runs):
    places = np.column_stack([np.full(count, np.nan), np.arange(count)])
    reference, *others = (Curve(places, noisy(i, count, gaps=0.01 * (i % 2))) for i in range(runs + 1))
    compared = [("new", Compared(reference, each, 0.5, None)) for each in others]
    assert len(loss_plots.diff_plot("old", compared, "svg")) < MOST_BYTES


def test_the_page_and_its_plots_are_small():
    old, new = noisy(0), noisy(1)
    new[::3] = old[::3]
    made = report(verdict(record(old.tolist()), record(new.tolist())))
    parts = sections(made)
    assert sum(len(part.plots) for part in parts) == 2
    assert len(to_page(made, parts).encode()) < MOST_BYTES / 2


def test_the_plots_of_compare_are_small():
    count = 30_000
    sizes = np.where(noisy(3, count) < 2.1, 0, noisy(0, count, gaps=0.1))
    errors = [
        TensorError(tensor="w", error=error, noise=noise, limit=limit)
        for error, noise, limit in zip(sizes, noisy(1, count), noisy(2, count), strict=True)
    ]
    profile = PhaseProfile(resolution=None, by_step=errors, by_tensor=errors)
    curve = [*enumerate(noisy(0, count, gaps=0.01).tolist())]
    found = {
        "phases": dict.fromkeys(("forward", "backward", "optimizer"), profile),
        "schedules": [Schedule(name="lr", expected=curve, actual=curve)] * 2,
    }
    check = verdict(record(), record()).sides[1].against_reference.model_copy(update=found)
    assert len(error_plots.error_plot("new", check)) < MOST_BYTES
    assert len(schedule_plots.schedule_plot("new", check, "svg")) < MOST_BYTES / 4
    assert len(plots.panel(error_plots.panels("new", check)[0])) < MOST_BYTES / 4
