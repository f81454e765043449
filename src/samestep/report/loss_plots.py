"""Plots of losses and of their differences, for a report and for `samestep diff`."""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samestep.common.text import spelt
from samestep.records.models import relative_difference
from samestep.report import names, plots
from samestep.report.plots import FAILED, Drawing, colour, drawable, drawn
from samestep.report.thinning import most_points, spread, thinned
from samestep.verify.alignment import Alignment, Curve, Floats, align
from samestep.verify.curves import Compared
from samestep.verify.models import CaseVerdict, Check

_AXES: dict[object, str] = {(0,): "epoch", (1,): "step"}
_MARKERS = "os^Dv"
_Difference = tuple[int, str, str, Check, Alignment]


def of_case(case: CaseVerdict) -> list[Drawing]:
    name = names.of_case(case)
    drawings = [Drawing(f"{name}: loss", partial(_losses, case))]
    # Curves that differ only in their last bits look the same, so the difference gets a plot of its own.
    if differences := _differences(case):
        draw = partial(_draw_differences, differences)
        drawings.append(Drawing(f"{name}: relative difference in loss", draw, shows_difference=True))
    return drawings


@np.errstate(all="ignore")
def diff_plot(reference: str, candidates: list[tuple[str, Compared]], file_format: str) -> bytes:
    most = most_points(5 * len(candidates))  # Three lines, and the two edges of what is allowed.

    def draw(figure: Figure) -> None:
        figure.suptitle(f"Against {spelt(reference[-100:])}", x=0.01, ha="left", fontsize=9)
        rows = figure.subplots(len(candidates), 2, squeeze=False)
        for i, ((name, each), (left, right)) in enumerate(zip(candidates, rows, strict=True), 1):
            steps = _positions(each.aligned)
            expected, actual = drawable(each.aligned.expected), drawable(each.aligned.actual)
            left.plot(*thinned(most, steps, expected), color=colour(0), linewidth=4, alpha=0.3)
            left.plot(*thinned(most, steps, actual), color=colour(i), linewidth=1)
            left.legend(left.lines, ["reference", "candidate"], fontsize=8)
            left.set_title(spelt(name[-60:]), loc="left", fontsize=9)
            left.set_ylabel("loss")
            at, low, high = thinned(most, steps, *(drawable(end - expected) for end in each.limits.T))
            right.fill_between(at, low, high, color=colour(0), alpha=0.2, linewidth=0, label="allowed")
            right.plot(
                *thinned(most, steps, actual - expected), color=colour(i), linewidth=1, label="difference"
            )
            for first in each.outside()[:1]:
                right.axvline(first.position, color=FAILED, linewidth=0.8, label=each.aligned.name(first.key))
            right.set_ylabel("candidate less reference")
            right.legend(fontsize=8)
            for axes in (left, right):
                axes.set_xlabel(_AXES.get(each.aligned.parts, "shared record"))

    return drawn(draw, (9, 2.8 * len(candidates)), file_format)


def _positions(aligned: Alignment) -> Floats:
    """Where the shared steps lie on the horizontal axis."""
    return np.arange(1.0, len(aligned.keys) + 1) if aligned.parts == (0, 1) else aligned.keys.imag


def _losses(case: CaseVerdict, axes: Axes) -> None:
    most = most_points(len(case.sides))
    for i, side in enumerate(case.sides):
        # The reference is a wide band, so that a candidate that matches it stays visible.
        look = {"linewidth": 5, "alpha": 0.35} if i == 0 else {"linewidth": 1.3, "dashes": (1 + 2 * i, i - 1)}
        if side.record.losses:
            curve = thinned(most, side.record.loss_steps(), drawable(side.record.losses))
            axes.plot(*curve, color=colour(i), label=side.name, **look)
    plots.count_along_x(axes)
    plots.legend_below(axes)


def _differences(case: CaseVerdict) -> list[_Difference]:
    found = []
    for i, side in enumerate(case.sides):
        others = [("reference", side.against_reference, case.sides[0].record)]
        others += [("baseline", side.against_baseline, side.baseline.record)] if side.baseline else []
        for name, check, other in others:
            if check and check.largest_difference:
                aligned = align(Curve.of(other), Curve.of(side.record))
                style = _MARKERS[i % len(_MARKERS)] + ("--" if name == "baseline" else "-")
                found.append((i, f"{side.name} against {name}", style, check, aligned))
    return found


def _draw_differences(differences: list[_Difference], axes: Axes) -> None:
    zeros, most = np.empty(0), most_points(len(differences) + 1, marked=True)
    for i, name, style, check, aligned in differences:
        pairs = aligned.expected.tolist(), aligned.actual.tolist()
        steps, sizes = _positions(aligned), np.array([*map(relative_difference, *pairs)])
        curve = thinned(most, steps, drawable(np.log10(np.where(sizes == 0, np.nan, sizes))))
        axes.plot(*curve, style, color=colour(i), markersize=3, linewidth=1, label=name)
        zeros = np.union1d(zeros, steps[sizes == 0])
        if check.step and check.outcome == "fail":
            plots.mark_failure(axes, check.step)
    low, high = axes.get_ylim()
    if len(zeros):
        low, zeros = math.floor(low - 0.5), spread(most, zeros)
        (marks,) = axes.plot(zeros, [low] * len(zeros), "v", color=plots.GREY, label="no difference")
        marks.set(markersize=3, clip_on=False, in_layout=False)
    plots.powers_of_ten_along_y(axes, low, high)
    plots.count_along_x(axes)
    plots.legend_below(axes)
