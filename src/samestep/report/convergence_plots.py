"""Draws each side's band over seeds, and the final values as points with the margin."""

import functools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samestep.report import plots
from samestep.report.plots import FAILED, SHADE, Drawing, colour, drawn
from samestep.verify.convergence.models import Convergence

_NAMES = ("reference", "candidate")


def convergence_plot(found: Convergence, file_format: str) -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"The candidate {found.summary}", x=0.01, ha="left", fontsize=9, fontweight="bold")
        left, right = figure.subplots(1, 2, width_ratios=[2, 1])
        _bands(found, left)
        _finals(found, right)
        right.set_title("final values", loc="left", fontsize=9)

    return drawn(draw, (8, 3.4), file_format)


def panels(name: str, found: Convergence) -> list[Drawing]:
    differs = found.verdict != "same"
    return [
        Drawing(f"{name}: the final values, and the margin", functools.partial(_finals, found), differs),
        Drawing(f"{name}: the mean and the range over seeds", functools.partial(_bands, found), differs),
    ]


def _bands(found: Convergence, axes: Axes) -> None:
    later: list[float] = []
    for number, band in enumerate(found.bands or ()):
        label = f"{_NAMES[number]}, {found.runs[number]} runs"
        axes.fill_between(band.steps, band.low, band.high, color=colour(number), alpha=0.25, linewidth=0)
        axes.plot(band.steps, band.mean, color=colour(number), linewidth=1, label=label)
        later += (
            np.array([band.low, band.high])[:, np.array(band.steps) >= band.steps[-1] / 4].ravel().tolist()
        )
    # The first steps would leave no room to see the bands.
    if np.isfinite(later).all() and (room := 0.1 * np.ptp(later)):
        axes.set_ylim(min(later) - room, max(later) + room)
    plots.count_along_x(axes)
    axes.set_ylabel(plots.shortened(str(found.metric)))
    axes.legend()


def _finals(found: Convergence, axes: Axes) -> None:
    assert found.means
    for number, values in enumerate(found.finals):
        axes.plot(
            number + np.linspace(-0.15, 0.15, len(values)), values, "o", color=colour(number), markersize=3
        )
        axes.hlines(found.means[number], number - 0.25, number + 0.25, color=colour(number))
    axes.axhspan(found.means[0], float(found.target or 0), color=SHADE, alpha=0.6, linewidth=0, zorder=0)
    axes.axhline(float(found.target or 0), color=FAILED, linewidth=0.8, label="margin")
    axes.set_xticks([0, 1], _NAMES)
    axes.set_xlim(-0.5, 1.5)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_ylabel(plots.shortened(str(found.metric)))
    axes.legend()
