"""Draws each side's band over seeds, and the final values as points with the margin."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samestep.records.seed_runs import Curve, SeedRun
from samestep.report import plots
from samestep.report.plots import FAILED, SHADE, colour, drawn
from samestep.verify.convergence.models import Convergence

_NAMES = ("reference", "candidate")


def convergence_plot(
    found: Convergence, sides: tuple[list[SeedRun], list[SeedRun]], file_format: str
) -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"The candidate {found.summary}", x=0.01, ha="left", fontsize=9, fontweight="bold")
        left, right = figure.subplots(1, 2, width_ratios=[2, 1])
        curves = [[each.curves[str(found.metric)] for each in side if not each.failure] for side in sides]
        _bands(curves, left)
        left.set_ylabel(plots.shortened(str(found.metric)))
        _finals(found, right)

    return drawn(draw, (8, 3.4), file_format)


def _bands(sides: list[list[Curve]], axes: Axes) -> None:
    """The mean, and the range over the seeds."""
    later: list[float] = []
    for number, curves in enumerate(sides):
        steps = np.array(min((each.steps for each in curves), key=lambda own: own[-1]))
        values = np.array([np.interp(steps, each.steps, each.values) for each in curves])
        axes.fill_between(steps, values.min(0), values.max(0), color=colour(number), alpha=0.25, linewidth=0)
        axes.plot(
            steps,
            values.mean(0),
            color=colour(number),
            linewidth=1,
            label=f"{_NAMES[number]}, {len(curves)} runs",
        )
        later += values[:, steps >= steps[-1] / 4].ravel().tolist()
    # The first steps would leave no room to see the bands.
    if np.isfinite(later).all() and (room := 0.1 * np.ptp(later)):
        axes.set_ylim(min(later) - room, max(later) + room)
    plots.count_along_x(axes)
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
    axes.set_title("final values", loc="left", fontsize=9)
    axes.legend()
