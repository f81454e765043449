"""How many steps and how much time a side needs to reach a quality."""

import numpy as np

from samestep.records.seed_runs import Curve
from samestep.verify.convergence.models import Reach
from samestep.verify.convergence.statistics import mean_and_interval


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
