"""Error beside noise, by step and by layer."""

import math
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from samestep.report import plots
from samestep.report.plots import BLUE, FAILED, GREY, SHADE, Drawing, drawn, shortened
from samestep.report.thinning import most_points, spread, thinned
from samestep.report.wording import brief
from samestep.verify.models import Check, TensorError

_QUANTITIES = {"forward": "loss", "backward": "gradient", "optimizer": "update"}
_NAMED_TICKS = 9
_MOST_POINTS = most_points(5 * 3, marked=True)  # Five panels, with up to three sets of markers each.


def error_plot(title: str, check: Check, file_format: str = "svg") -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"{title}: {brief(check)}", x=0.01, ha="left", fontweight="bold", wrap=True)
        mosaic = [[phase for phase in _QUANTITIES for _ in range(2)], ["gradient"] * 3 + ["update"] * 3]
        panels = figure.subplot_mosaic(mosaic, height_ratios=[1, 1.1])  # type: ignore[arg-type]
        for phase, quantity in _QUANTITIES.items():
            _by_step(check, phase, panels[phase])
            if quantity in panels:
                _by_tensor(check, phase, panels[quantity])
        for axes in (panels["forward"], panels["gradient"]):
            axes.set_ylabel("relative error")
        figure.legend(*panels["forward"].get_legend_handles_labels(), loc="outside lower center", ncols=4)

    return drawn(draw, (9, 6.2), file_format)


def panels(title: str, check: Check) -> list[Drawing]:
    """A report's plots of the errors, by layer and by step. Those of the phase that is blamed come first."""

    def draw(phase: str, how: Callable[[Check, str, Axes], None], axes: Axes) -> None:
        how(check, phase, axes)
        axes.set_ylabel("relative error")
        axes.figure.legend(loc="outside lower center", ncols=4, columnspacing=0.8, handlelength=1.2)

    wanted = [("backward", _by_tensor), ("optimizer", _by_tensor), (check.phase or "", _by_step)]
    return [
        Drawing(f"{title}: {brief(check)}", partial(draw, phase, how), shows_difference=phase == check.phase)
        for phase, how in sorted(wanted, key=lambda each: each[0] != check.phase)
        if phase in check.phases
    ]


def _by_step(check: Check, phase: str, axes: Axes) -> None:
    errors = check.phases[phase].by_step if phase in check.phases else []
    _draw(axes, errors, "-")
    tensor = shortened(errors[0].tensor) if errors else "not observed"
    axes.set_title(f"{phase}\n{tensor}", loc="left", fontsize=9, linespacing=1.4)
    plots.count_along_x(axes)
    if check.step and check.phase == phase:
        plots.mark_failure(axes, check.step)


def _by_tensor(check: Check, phase: str, axes: Axes) -> None:
    errors = check.phases[phase].by_tensor if phase in check.phases else []
    _draw(axes, errors, "")
    when = f"at step {check.step}" if check.phase else "median over steps"
    axes.set_title(f"{_QUANTITIES[phase]}s by layer, {when}", loc="left", fontsize=9)
    names, stride = [each.tensor for each in errors], math.ceil(len(errors) / _NAMED_TICKS) or 1
    blamed = names.index(check.tensor) if check.tensor in names else None
    ticks = range((blamed or 0) % stride, len(names), stride)
    places, labels = [i + 1 for i in ticks], [shortened(names[i]) for i in ticks]
    axes.set_xticks(places, labels, rotation=35, ha="right", rotation_mode="anchor", fontsize=7)
    if blamed is not None and check.phase == phase:
        plots.mark_failure(axes, blamed + 1)


def _draw(axes: Axes, errors: list[TensorError], line: str) -> None:
    """`line` is matplotlib's style for the line between the errors. It is empty for none."""
    places = range(1, len(errors) + 1)
    sizes, noises, limits = (
        [_exponent(getattr(each, name)) for each in errors] for name in ("error", "noise", "limit")
    )
    known = [value for value in (*sizes, *noises, *limits) if not math.isnan(value)] or [0.0]
    low = math.floor(min(known) - 0.5)
    at, noise = thinned(_MOST_POINTS, places, noises)
    axes.fill_between(at, low, noise, step="mid", color=SHADE, linewidth=0, label="rounding noise")
    stairs = partial(axes.plot, drawstyle="steps-mid", color=GREY, linewidth=1)
    at, limit = thinned(_MOST_POINTS, places, limits)
    stairs(at, limit, "--" if line else "_", markersize=min(8, 250 / (len(at) or 1)), label="limit")
    dots = partial(axes.plot, color=BLUE, markersize=3)
    dots(*thinned(_MOST_POINTS, places, sizes), f"o{line}", linewidth=1, label="error")
    zeros = spread(_MOST_POINTS, [place for place, each in enumerate(errors, 1) if each.error == 0])
    dots(zeros, [low] * len(zeros), "v", clip_on=False, in_layout=False, label="no error at all")
    high = math.ceil(max(known) + 0.1)
    if broken := [place for place, each in enumerate(errors, 1) if not math.isfinite(each.error)]:
        at = spread(_MOST_POINTS, broken)
        dots(at, [high] * len(at), "x", color=FAILED, clip_on=False, label="not finite")
    plots.powers_of_ten_along_y(axes, low, high)
    if not errors:
        axes.yaxis.set_major_locator(NullLocator())


def _exponent(value: float) -> float:
    return math.log10(value) if 0 < value < math.inf else math.nan
