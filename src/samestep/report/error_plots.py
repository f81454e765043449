"""Error beside noise, by step and by layer."""

import math
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from samestep.report.plots import BLUE, FAILED, GREY, SHADE, drawn, shortened
from samestep.report.wording import brief
from samestep.verify.models import Check, TensorError

_QUANTITIES = {"forward": "loss", "backward": "gradient", "optimizer": "update"}
_NAMED_TICKS = 9


def error_plot(title: str, check: Check, file_format: str = "svg") -> bytes:
    def draw(figure: Figure) -> None:
        figure.suptitle(f"{title}: {brief(check)}", x=0.01, ha="left", fontweight="bold", wrap=True)
        mosaic = [[phase for phase in _QUANTITIES for _ in range(2)], ["gradient"] * 3 + ["update"] * 3]
        panels = figure.subplot_mosaic(mosaic, height_ratios=[1, 1.1])  # type: ignore[arg-type]
        for phase, quantity in _QUANTITIES.items():
            profile = check.phases.get(phase)
            _by_step(panels[phase], phase, profile.by_step if profile else [], check)
            if quantity in panels:
                _by_tensor(panels[quantity], quantity, profile.by_tensor if profile else [], check)
        for axes in (panels["forward"], panels["gradient"]):
            axes.set_ylabel("relative error")
        figure.legend(*panels["forward"].get_legend_handles_labels(), loc="outside lower center", ncols=4)

    return drawn(draw, (9, 6.2), file_format)


def panels(check: Check) -> list[tuple[str, Callable[[Axes], None]]]:
    """For a report: by layer, and by step in the phase that is blamed."""

    def draw(phase: str, by_step: bool, axes: Axes) -> None:
        profile = check.phases[phase]
        if by_step:
            _by_step(axes, phase, profile.by_step, check)
        else:
            _by_tensor(axes, _QUANTITIES[phase], profile.by_tensor, check)
        axes.set_ylabel("relative error")
        axes.figure.legend(loc="outside lower center", ncols=4, columnspacing=0.8, handlelength=1.2)

    wanted = [(phase, False) for phase in ("backward", "optimizer")] + [(check.phase or "", True)]
    return [(brief(check), partial(draw, *each)) for each in wanted if each[0] in check.phases]


def _by_step(axes: Axes, phase: str, readings: list[TensorError], check: Check) -> None:
    _draw(axes, readings, "-")
    axes.set_title(
        f"{phase}\n{shortened(readings[0].tensor) if readings else 'not observed'}", loc="left", fontsize=9
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("step")
    if check.step and check.phase == phase:
        axes.axvline(check.step, color=FAILED, linewidth=0.8, zorder=0)


def _by_tensor(axes: Axes, quantity: str, readings: list[TensorError], check: Check) -> None:
    _draw(axes, readings, "")
    when = f"at step {check.step}" if check.phase else "median over steps"
    axes.set_title(f"{quantity}s by layer, {when}", loc="left", fontsize=9)
    names, stride = [reading.tensor for reading in readings], math.ceil(len(readings) / _NAMED_TICKS) or 1
    blamed = names.index(check.tensor) if check.tensor in names else None
    ticks = range((blamed or 0) % stride, len(names), stride)
    labels = [shortened(names[i]) for i in ticks]
    axes.set_xticks(
        [i + 1 for i in ticks], labels, rotation=35, ha="right", rotation_mode="anchor", fontsize=7
    )
    if blamed is not None and quantity == _QUANTITIES.get(check.phase or ""):
        axes.axvline(blamed + 1, color=FAILED, linewidth=0.8, zorder=0)


def _draw(axes: Axes, readings: list[TensorError], line: str) -> None:
    """As powers of ten on a linear axis, whose labels need no mathtext."""
    places = range(1, len(readings) + 1)
    errors, noises, limits = (
        [
            math.log10(value) if 0 < value < math.inf else math.nan
            for value in (getattr(r, name) for r in readings)
        ]
        for name in ("error", "noise", "limit")
    )
    known = [value for value in (*errors, *noises, *limits) if not math.isnan(value)] or [0.0]
    low, high = math.floor(min(known) - 0.5), math.ceil(max(known) + 0.1)
    axes.fill_between(places, low, noises, step="mid", color=SHADE, linewidth=0, label="rounding noise")
    axes.plot(
        places,
        limits,
        "--" if line else "_",
        markersize=min(8, 250 / (len(places) or 1)),
        drawstyle="steps-mid",
        color=GREY,
        linewidth=1,
        label="limit",
    )
    axes.plot(places, errors, f"o{line}", color=BLUE, markersize=3, linewidth=1, label="error")
    zeros = [place for place, reading in zip(places, readings, strict=True) if reading.error == 0]
    axes.plot(
        zeros,
        [low] * len(zeros),
        "v",
        color=BLUE,
        markersize=3,
        clip_on=False,
        in_layout=False,
        label="no error at all",
    )
    axes.set_ylim(low, high)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True) if readings else NullLocator())
    axes.yaxis.set_major_formatter("1e{x:.0f}")
