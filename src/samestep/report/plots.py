"""What all plots share. The same verdicts always give the same bytes."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from samestep.common.text import spelt


@dataclass(frozen=True)
class Drawing:
    title: str
    draw: Callable[[Axes], None]
    shows_difference: bool = False
    """Whether it is evidence that two runs differ."""
    inches_high: float = 3.1


GREY, BLUE, SHADE, FAILED = "#555555", "#0072b2", "#d0d0d0", "#c62828"
_COLOURS = [BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9"]
_STYLE = {
    "svg.hashsalt": "samestep",
    "svg.fonttype": "none",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
# Narrow enough to be read on a phone.
_INCHES_WIDE = 4.4
_MOST_IN_LEGEND = 6


def drawn(draw: Callable[[Figure], None], inches: tuple[float, float], file_format: str) -> bytes:
    # "default" keeps the user's matplotlibrc out.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure, image = Figure(figsize=inches, layout="constrained"), io.BytesIO()
        draw(figure)
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) if file_format == "svg" else None
        figure.savefig(image, format=file_format, metadata=metadata)
    return image.getvalue()


def panel(drawing: Drawing) -> bytes:
    # A bold line of 44 wide letters fits, in whichever font the viewer has.
    lines = textwrap.wrap(spelt(drawing.title), 44, max_lines=4, placeholder="…", break_on_hyphens=False)

    def whole(figure: Figure) -> None:
        figure.suptitle("\n".join(lines), x=0.01, ha="left", fontsize=9, fontweight="bold", linespacing=1.4)
        drawing.draw(figure.subplots())

    return drawn(whole, (_INCHES_WIDE, drawing.inches_high + 0.17 * (len(lines) - 1)), "svg")


def legend_below(axes: Axes) -> None:
    """Outside the plot, where it hides nothing. Each name stands once."""
    found = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    labels = [shortened(label, 44) for label in found][:_MOST_IN_LEGEND]
    if labels:
        columns = max(1, 54 // (max(map(len, labels)) + 4))
        handles = [*found.values()][:_MOST_IN_LEGEND]
        axes.figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1)


def count_along_x(axes: Axes, label: str = "step") -> None:
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(label)


def powers_of_ten_along_y(axes: Axes, low: float, high: float) -> None:
    """Labels values that are exponents as 1e-3 and so on. A logarithmic axis would need mathtext."""
    axes.set_ylim(math.floor(low), math.ceil(high))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter("1e{x:.0f}")


def mark_failure(axes: Axes, x: float) -> None:
    axes.axvline(x, color=FAILED, linewidth=0.8, zorder=0)


def colour(index: int) -> str:
    """Grey for the reference, at 0. The other colours repeat."""
    return _COLOURS[(index - 1) % len(_COLOURS)] if index else GREY


def drawable(values: Sequence[float | None] | NDArray[np.float64]) -> NDArray[np.float64]:
    """With NaN for None, and for what is too large for an axis."""
    array = np.asarray(values, float)
    return np.where(np.abs(array) < 1e150, array, np.nan)


def shortened(name: str, length: int = 30) -> str:
    return spelt(name if len(name) <= length else f"…{name[1 - length :]}")
