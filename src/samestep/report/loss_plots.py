"""Plots of a case's losses, and of their differences between sides."""

import math
from functools import partial

from matplotlib.axes import Axes

from samestep.report.plots import (
    Drawing,
    colour,
    count_along_x,
    drawable,
    mark_failure,
    powers_of_ten_along_y,
)
from samestep.report.text import label
from samestep.verify.alignment import Curve, Point, align
from samestep.verify.models import CaseVerdict, Check

_MARKERS = "os^Dv"
_Difference = tuple[int, str, Check, list[Point]]


def of_case(case: CaseVerdict) -> list[Drawing]:
    name = label(f"{case.suite}/{case.name}")
    drawings: list[Drawing] = [(f"{name}: loss", partial(_losses, case))]
    # Curves that differ only in their last bits look the same, so the difference gets a plot of its own.
    if differences := _differences(case):
        drawings.append((f"{name}: relative difference in loss", partial(_draw_differences, differences)))
    return drawings


def _losses(case: CaseVerdict, axes: Axes) -> None:
    for i, side in enumerate(case.sides):
        # The reference is a wide band, so that a candidate that matches it stays visible.
        look = {"linewidth": 5, "alpha": 0.35} if i == 0 else {"linewidth": 1.3, "dashes": (1 + 2 * i, i - 1)}
        if losses := drawable(side.record.losses):
            axes.plot(side.record.loss_steps(), losses, color=colour(i), label=side.name, **look)
    count_along_x(axes)
    axes.legend()


def _differences(case: CaseVerdict) -> list[_Difference]:
    found = []
    for i, side in enumerate(case.sides):
        others = [("reference", side.against_reference, case.sides[0].record)]
        others += [("baseline", side.against_baseline, side.baseline.record)] if side.baseline else []
        for name, check, other in others:
            if check and check.largest_difference:
                points = align(Curve.of(other), Curve.of(side.record)).points
                found.append((i, f"{side.name} against {name}", check, points))
    return found


def _draw_differences(differences: list[_Difference], axes: Axes) -> None:
    for i, name, check, points in differences:
        values = drawable(math.log10(point.relative) if point.relative else None for point in points)
        style = _MARKERS[i % len(_MARKERS)] + ("--" if name.endswith("baseline") else "-")
        steps = [point.position for point in points]
        axes.plot(steps, values, style, color=colour(i), markersize=3, linewidth=1, label=name)
        if check.step and check.outcome == "fail":
            mark_failure(axes, check.step)
    powers_of_ten_along_y(axes, *axes.get_ylim())
    count_along_x(axes)
    axes.legend()
