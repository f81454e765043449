"""Plots of speed intervals, latency, scaling, sweeps and history."""

import math
import statistics
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from samestep.records.models import Served
from samestep.report import plots
from samestep.report.plots import BLUE, FAILED, GREY, SHADE, Drawing, colour, drawable, shortened
from samestep.verify.history import History
from samestep.verify.series import Point, Scaling, Sweep
from samestep.verify.speed import phrases
from samestep.verify.speed.models import SpeedCheck

_MARKERS = {"pass": "o", "fail": "X", "inconclusive": "D"}


def interval(name: str, check: SpeedCheck) -> list[Drawing]:
    def draw(axes: Axes) -> None:
        ink = FAILED if check.outcome == "fail" else BLUE
        axes.axvspan(1 - check.margin, 1 + check.margin, color=SHADE, zorder=0, label="the same speed")
        axes.plot(check.pair_relatives, [0.6] * len(check.pair_relatives), "|", color=GREY, label="a pair")
        if ends := check.interval:
            axes.plot(ends, [0, 0], "|-", color=ink, label=f"{phrases.confidence(check)} interval")
        axes.plot(check.relative or 0, 0, _MARKERS[check.outcome], color=ink)
        for gate in check.gates:
            if gate.name == "at_least" and gate.limit != 1:
                axes.axvline(gate.limit, color=GREY, linestyle="--", linewidth=1, label="the minimum")
        axes.use_sticky_edges = False
        axes.set_ylim(-0.7, 1.2)
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("← slower | faster →")
        _without_y(axes)

    return [Drawing(f"{name}: relative speed", draw, shows_difference=True, inches_high=1.8)]


def latencies(runs: list[tuple[str, list[Served]]]) -> list[Drawing]:
    def draw(axes: Axes) -> None:
        for row, (_, served) in enumerate(runs):
            names = ("p50", "p95", "p99")
            means = [1000 * statistics.fmean(getattr(each, f"{p}_latency") for each in served) for p in names]
            axes.plot(means, [row] * 3, color=GREY, linewidth=0.8)
            for i, name in enumerate(names):
                axes.plot(means[i], row, "os^"[i], color=colour(i + 1), fillstyle="none", label=name)
        axes.set_xlim(left=0)
        axes.set_xlabel("ms, mean over the repeats")
        _name_rows(axes, [name for name, _ in runs])

    return [Drawing("Latency", draw)]


def scaling(series: Scaling) -> list[Drawing]:
    def draw(axes: Axes) -> None:
        ranks = [point.ranks for point in series.points]
        if (base := series.points[0]).speedup and base.median_speed:
            axes.plot(ranks, [base.median_speed * count for count in ranks], "--", color=GREY, label="ideal")
        _speeds(axes, ranks, series.points)
        names = {n: "\n".join(each.topology for each in series.points if each.ranks == n) for n in ranks}
        axes.set_xticks([*names], [*names.values()], rotation=90 if max(ranks) > 12 else 0, fontsize=8)

    return (
        [Drawing(f"{series.name}: speed by topology", draw)] if any(p.speeds for p in series.points) else []
    )


def sweep(series: Sweep) -> list[Drawing]:
    def draw(axes: Axes) -> None:
        sizes = [point.size for point in series.points]
        if series.out_of_memory_at:
            axes.axvline(len(sizes) - 1, color=FAILED, linestyle=":", label="out of memory")
        _speeds(axes, range(len(sizes)), series.points)
        axes.set_xticks(range(len(sizes)), map(str, sizes), rotation=45 if len(sizes) > 8 else 0)
        axes.set_xlabel(series.variable)

    return [Drawing(f"{series.name}: throughput", draw)] if series.largest else []


def history(run_name: str, past: History) -> list[Drawing]:
    def draw(axes: Axes) -> None:
        numbers = range(1, len(past.versions) + 1)
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
        lines = {"step_seconds": "step time", "peak_bytes": "memory", "final_loss": "final loss"}
        for i, (name, text) in enumerate(lines.items()):
            changes = 100 * drawable([getattr(each.drift, name) for each in past.versions])
            if not all(map(math.isnan, changes)):
                style = ("o-", "s--", "^:")[i]
                axes.plot(numbers, changes, style, color=colour(i + 1), markersize=4, label=text)
        plots.count_along_x(axes, f"baseline, from {past.versions[0].date} to {past.versions[-1].date}")
        axes.set_ylabel("change from the oldest, %")
        plots.legend_below(axes)

    return [Drawing(f"{run_name}: drift", draw)]


def _speeds(axes: Axes, places: Sequence[int], points: Sequence[Point]) -> None:
    axes.plot(places, drawable([point.median_speed for point in points]), "o-", color=BLUE, label="median")
    repeated = [(place, point) for place, point in zip(places, points, strict=True) if point.speeds[1:]]
    if dots := [(place, speed) for place, point in repeated for speed in point.speeds]:
        axes.plot(*zip(*dots, strict=True), "_", color=BLUE, markersize=12, label="a repeat")
    axes.set_ylim(bottom=0)
    axes.set_ylabel("samples a second")
    plots.legend_below(axes)


def _name_rows(axes: Axes, names: list[str]) -> None:
    """Writes each name above its row, where a long one has the whole width, and adds the legend."""
    transform = axes.get_yaxis_transform()
    for row, name in enumerate(names):
        axes.text(0, row - 0.25, shortened(name, 56), transform=transform, fontsize=8, in_layout=False)
    axes.set_ylim(len(names) - 0.5, -0.7)
    _without_y(axes)


def _without_y(axes: Axes) -> None:
    axes.yaxis.set_major_locator(NullLocator())
    axes.spines["left"].set_visible(False)
    plots.legend_below(axes)
