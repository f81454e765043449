"""The plot of `samestep diff`."""

from matplotlib.figure import Figure

from samestep.report.plots import FAILED, colour, drawable, drawn
from samestep.report.text import spelt
from samestep.verify.curves import Compared

_AXES: dict[object, str] = {(0,): "epoch", (1,): "step"}


def diff_plot(reference: str, candidates: list[tuple[str, Compared]], file_format: str) -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"Against {spelt(reference[-100:])}", x=0.01, ha="left", fontsize=9)
        rows = figure.subplots(len(candidates), 2, squeeze=False)
        for i, ((name, each), (left, right)) in enumerate(zip(candidates, rows, strict=True), 1):
            points, steps = each.points, [point.position for point in each.points]
            expected = drawable(point.expected for point in points)
            left.plot(steps, expected, color=colour(0), linewidth=4, alpha=0.3)
            left.plot(steps, drawable(point.actual for point in points), color=colour(i), linewidth=1)
            left.legend(left.lines, ["reference", "candidate"], fontsize=8)
            left.set_title(spelt(name[-60:]), loc="left", fontsize=9)
            left.set_ylabel("loss")
            low, high = (drawable(b[end] - expected[k] for k, b in enumerate(each.limits)) for end in (0, 1))
            right.fill_between(steps, low, high, color=colour(0), alpha=0.2, linewidth=0, label="allowed")
            gaps = drawable(point.actual - point.expected for point in points)
            right.plot(steps, gaps, color=colour(i), linewidth=1, label="difference")
            for first in each.outside()[:1]:
                right.axvline(first.position, color=FAILED, linewidth=0.8, label=each.aligned.name(first.key))
            right.set_ylabel("candidate less reference")
            right.legend(fontsize=8)
            for axes in (left, right):
                axes.set_xlabel(_AXES.get(each.aligned.parts, "shared record"))

    return drawn(draw, (9, 2.8 * len(candidates)), file_format)
