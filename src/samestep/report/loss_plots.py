"""A case's losses, and where they part."""

import math
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from samestep.report.plots import FAILED, colour, drawable
from samestep.report.text import label
from samestep.verify.alignment import Curve, Point, align
from samestep.verify.models import CaseVerdict, Check

_MARKERS = "os^Dv"
_Difference = tuple[int, str, Check, list[Point]]


def of_case(case: CaseVerdict) -> list[tuple[str, Callable[[Axes], None]]]:
    name = label(f"{case.suite}/{case.name}")
    drawings: list[tuple[str, Callable[[Axes], None]]] = [(f"{name}: loss", partial(_losses, case))]
    # Curves that fail a bitwise check look alike.
    if differences := _differences(case):
        drawings.append((f"{name}: relative difference in loss", partial(_draw_differences, differences)))
    return drawings


def _losses(case: CaseVerdict, axes: Axes) -> None:
    for i, side in enumerate(case.sides):
        # The reference is a wide band, so that a candidate that matches it stays visible.
        look = {"linewidth": 5, "alpha": 0.35} if i == 0 else {"linewidth": 1.3, "dashes": (1 + 2 * i, i - 1)}
        if losses := drawable(side.record.losses):
            axes.plot(side.record.loss_steps(), losses, color=colour(i), label=side.name, **look)
    _finish(axes)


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
        axes.plot(
            [point.position for point in points],
            values,
            style,
            color=colour(i),
            markersize=3,
            linewidth=1,
            label=name,
        )
        if check.step and check.outcome == "fail":
            axes.axvline(check.step, color=FAILED, linewidth=0.8, zorder=0)
    low, high = axes.get_ylim()
    axes.set_ylim(math.floor(low), math.ceil(high))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter("1e{x:.0f}")
    _finish(axes)


def _finish(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("step")
    axes.legend()
