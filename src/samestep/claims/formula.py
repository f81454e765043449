"""Works out a figure from its logs."""

import math
import statistics
from collections.abc import Callable, Sequence

from samestep.claims.models import Figure
from samestep.logs import names
from samestep.logs.model import Log
from samestep.logs.throughput import Window, throughput

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "median": statistics.median,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
    "deviation": statistics.stdev,
    "trimmed_mean": lambda values: statistics.fmean(sorted(values)[1:-1]),
}


class NoValue(Exception):
    """The log was read, but lacks the value that the figure needs."""


def of_run(figure: Figure, log: Log) -> float:
    value = _reduced(figure, log)
    if value is None and (value := figure.if_missing) is None:
        held = log.summary if figure.of == "summary" else getattr(log, figure.of).columns
        listed = ", ".join([*held][:20])
        raise NoValue(f"{log.name} has no {figure.metric} there. Its {figure.of} has: {listed}.")
    value = value * figure.times / figure.divided_by
    return value if figure.round_runs is None else round(value, figure.round_runs)


def aggregated(figure: Figure, runs: list[float]) -> float:
    # A run that failed is infinitely slow, and a trimmed mean may drop it.
    counted = sorted(runs)[1:-1] if figure.aggregate == "trimmed_mean" else runs
    if any(map(math.isnan, runs)) or not all(map(math.isfinite, counted)):
        return math.nan
    if figure.below is None:
        return _REDUCTIONS[figure.aggregate](runs)
    from scipy.special import stdtr

    error = statistics.stdev(runs) / math.sqrt(len(runs))
    return float(stdtr(len(runs) - 1, (statistics.fmean(runs) - figure.below) / error)) if error else math.nan


def _reduced(figure: Figure, log: Log) -> float | None:
    if figure.of == "summary":
        return value if isinstance(value := log.summary.get(figure.metric), float) else None
    whole, metric = getattr(log, figure.of), figure.metric
    table = Window(figure.first_step, figure.last_step).of(whole)
    if figure.last_step and not len(Window(figure.last_step).of(whole)):
        raise NoValue(f"{log.name} ends before step {figure.last_step}.")
    if not table.has(metric):
        metric = names.find(table.columns, [names.plain(metric)]) or ""
    table = table.take(~table[metric].mask).take(slice(figure.skip, None))
    if figure.reduce == "rate":
        return 1 / measured.step_time if (measured := throughput(table)) else None
    values = table[metric].tolist()
    # With a NaN among the values, min, max and median would depend on their order.
    if figure.reduce not in ("first", "last") and not all(map(math.isfinite, values)):
        return math.nan
    return _REDUCTIONS[figure.reduce](values) if values else None
