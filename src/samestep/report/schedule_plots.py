"""Both sides' schedules over the whole run."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from samestep.report import plots
from samestep.report.plots import BLUE, SHADE, Drawing, drawn, shortened
from samestep.report.thinning import most_points, thinned
from samestep.report.wording import brief
from samestep.verify.models import Check, Schedule

_EXPECTED = {"resume": "run that went through", "base": "base branch"}


def moves(schedule: Schedule) -> bool:
    return len({value for _, value in (*schedule.expected, *schedule.actual)}) > 1


def schedule_plot(title: str, check: Check, file_format: str) -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"{title}: {brief(check)}", x=0.01, ha="left", fontweight="bold", wrap=True)
        for i, each in enumerate(drawings, 1):
            each.draw(figure.add_subplot(len(drawings), 1, i))

    drawings = panels(title, check, "reference")
    return drawn(draw, (7, 3.2 * len(drawings)), file_format)


def panels(title: str, check: Check, kind: str) -> list[Drawing]:
    """`kind` is that of the check."""
    other = _EXPECTED.get(kind, kind)
    return [
        Drawing(f"{title}: {each.name}", partial(_draw, check, each, other), _differs(each), inches_high=2.2)
        for each in check.schedules
    ]


def _differs(schedule: Schedule) -> bool:
    expected = dict(schedule.expected)
    return any(expected.get(step, value) != value for step, value in schedule.actual)


def _draw(check: Check, schedule: Schedule, other: str, axes: Axes) -> None:
    for curve, name, colour, width in (
        (schedule.expected, other, SHADE, 3.5),
        (schedule.actual, "this run", BLUE, 1),
    ):
        steps, values = [step for step, _ in curve], plots.drawable([value for _, value in curve])
        points = thinned(most_points(2 * len(check.schedules)), steps, values)
        axes.plot(*points, label=name, color=colour, linewidth=width)
    axes.set_ylabel(shortened(schedule.name))
    plots.count_along_x(axes)
    if check.verdict == "diverged" and check.step:
        plots.mark_failure(axes, check.step)
    axes.legend()
