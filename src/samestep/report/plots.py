"""Loss plots, as SVG whose bytes depend on the verdicts alone."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from samestep.verify.alignment import Curve, align
from samestep.verify.models import CaseVerdict

MAX_CASES = 8
_COLOURS = ["#555555", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"]
FAILED = "#c62828"
_STYLE = {
    "svg.hashsalt": "samestep",
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def loss_plot(cases: list[CaseVerdict], file_format: str = "svg") -> bytes | None:
    """A row for each case of a suite, failures first. None if no run has a loss."""
    with_losses = [case for case in cases if any(side.record.losses for side in case.sides)]
    shown = sorted(with_losses, key=lambda case: case.outcome != "fail")[:MAX_CASES]
    if not shown:
        return None

    def draw(figure: Figure) -> None:
        part = f" ({len(shown)} of {len(cases)} cases)" if len(shown) < len(cases) else ""
        figure.suptitle(cases[0].suite + part, x=0.01, ha="left", fontweight="bold")
        for case, (left, right) in zip(shown, figure.subplots(len(shown), 2, squeeze=False), strict=True):
            _draw_losses(left, case)
            _draw_differences(right, case)
            steps = [step for side in case.sides for step in side.record.loss_steps()]
            for axes in (left, right):
                axes.set_xlim(min(steps) - 0.5, max(steps) + 0.5)
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
                axes.set_xlabel("step")

    return drawn(draw, (9, 0.3 + 2.3 * len(shown)), file_format)


def drawn(draw: Callable[[Figure], None], inches: tuple[float, float], file_format: str) -> bytes:
    # "default" keeps the user's matplotlibrc out.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure, image = Figure(figsize=inches, layout="constrained"), io.BytesIO()
        draw(figure)
        metadata = {"Date": None, "Creator": None} if file_format == "svg" else None
        figure.savefig(image, format=file_format, metadata=metadata)
    return image.getvalue()


def _draw_losses(axes: Axes, case: CaseVerdict) -> None:
    for i, side in enumerate(case.sides):
        losses = drawable(side.record.losses)
        # The reference is a wide band, so that a candidate that matches it stays visible.
        look = {"linewidth": 5, "alpha": 0.3} if i == 0 else {"linewidth": 1.3, "dashes": (1 + 2 * i, i - 1)}
        if losses:
            axes.plot(side.record.loss_steps(), losses, color=colour(i), label=side.name, **look)
    title = "" if not case.variables else case.name.replace("+", "  ")
    axes.set_title(textwrap.fill(title, 60), loc="left", fontsize=9)
    axes.set_ylabel("loss")
    axes.legend(fontsize=8)


def _draw_differences(axes: Axes, case: CaseVerdict) -> None:
    """Curves that fail a bitwise check look alike, so this shows where they part."""
    compared = False
    for i, side in enumerate(case.sides):
        others = [(side.against_reference, case.sides[0].record, "reference", "o-")]
        if side.baseline:
            others.append((side.against_baseline, side.baseline.record, "baseline", "s--"))
        for check, other, name, style in others:
            if not check or check.largest_difference is None:
                continue
            compared = True
            points = align(Curve.of(other), Curve.of(side.record)).points
            if any(point.relative for point in points):
                steps = [point.position for point in points]
                values = [math.log10(point.relative) if point.relative else math.nan for point in points]
                text = f"{side.name} against {name}"
                axes.plot(steps, values, style, color=colour(i), markersize=3, linewidth=1, label=text)
            if check.step and check.outcome == "fail":
                axes.axvline(check.step, color=FAILED, linewidth=0.8, zorder=0)
    axes.set_ylabel("relative difference in loss")
    if axes.get_legend_handles_labels()[0]:
        low, high = axes.get_ylim()
        axes.set_ylim(math.floor(low), math.ceil(high))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter("1e{x:.0f}")
        axes.legend(fontsize=8)
    else:
        axes.set_yticks([])
        note = "the losses compared are identical" if compared else "nothing was compared"
        axes.text(0.5, 0.5, note, ha="center", transform=axes.transAxes, color=_COLOURS[0])


def colour(index: int) -> str:
    return _COLOURS[index and 1 + (index - 1) % (len(_COLOURS) - 1)]


def drawable(values: Iterable[float]) -> list[float]:
    return [value if abs(value) < 1e150 else math.nan for value in values]
