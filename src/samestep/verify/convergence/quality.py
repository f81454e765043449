"""What a side's curves show: their band, and the steps and the time that they need to reach a quality."""

import numpy as np

from samestep.records.seed_runs import Curve
from samestep.verify.convergence.models import Band, Reach
from samestep.verify.convergence.statistics import mean_and_interval

_MOST_POINTS = 100


def band(curves: list[Curve]) -> Band:
    """As far as the shortest goes."""
    steps = np.array(min((each.steps for each in curves), key=lambda own: own[-1]))
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MOST_POINTS).round().astype(int))]
    values = np.array([np.interp(steps, each.steps, each.values) for each in curves])
    low, mean, high = (each.tolist() for each in (values.min(0), values.mean(0), values.max(0)))
    return Band(steps=steps.tolist(), low=low, mean=mean, high=high)


def reach(curves: list[Curve], target: float, sign: int) -> Reach:
    """`sign` is 1 if lower values are better, and -1 otherwise."""
    places = [(each, place) for each in curves if (place := _crossing(each, target, sign)) is not None]

    def at_crossings(name: str) -> list[float]:
        own = [(getattr(each, name), place) for each, place in places]
        return [float(np.interp(place, np.arange(len(values)), values)) for values, place in own if values]

    steps, seconds = mean_and_interval(at_crossings("steps")), mean_and_interval(at_crossings("seconds"))
    return Reach(
        runs=len(places),
        steps=steps[0],
        steps_interval=steps[1],
        seconds=seconds[0],
        seconds_interval=seconds[1],
    )


def _crossing(curve: Curve, target: float, sign: int) -> float | None:
    """As an index between two of its points."""
    above = sign * (np.array(curve.values) - target)
    if not (above <= 0).any():
        return None
    first = int((above <= 0).argmax())
    if not first or not np.isfinite(above[first - 1]):
        return first
    return first - float(above[first] / (above[first] - above[first - 1]))
