"""Condenses a comparison's gauges into the figures that a report shows."""

import numpy as np
from numpy.typing import NDArray

from samestep.records.trace import Array
from samestep.verify.models import PhaseProfile, Resolution, TensorError
from samestep.verify.openloop import measures as m
from samestep.verify.openloop.comparison import Comparison, Divergence
from samestep.verify.openloop.gauges import Gauge


def resolution(gauges: list[Gauge]) -> Resolution | None:
    """The typical and the worst relative limit. Tensors that are always zero have none, and are left out."""
    limits = {g.name: m.median(m.ratio(g.limit, g.size)[_observed(g)]) for g in gauges if _observed(g).any()}
    if not limits:
        return None
    worst = max(limits, key=lambda name: limits[name])
    return Resolution(typical=m.median(np.array([*limits.values()])), worst=limits[worst], worst_tensor=worst)


def profiles(comparison: Comparison, divergence: Divergence | None) -> dict[str, PhaseProfile]:
    found = {}
    for phase, gauges in comparison.phases.items():
        if shown := [gauge for gauge in gauges if _observed(gauge).any()]:
            at = slice(divergence.step, divergence.step + 1) if divergence else slice(None)
            blamed = [gauge for gauge in shown if divergence and gauge.name == divergence.evidence.name]
            worst = max(blamed or shown, key=lambda gauge: m.median(m.ratio(gauge.error, gauge.limit)))
            found[phase] = PhaseProfile(
                resolution=resolution(gauges),
                by_step=[_tensor_error(worst, slice(i, i + 1)) for i in range(len(worst.error))],
                by_tensor=[_tensor_error(gauge, at) for gauge in shown if not gauge.rank],
            )
    return found


def _observed(gauge: Gauge) -> NDArray[np.bool_]:
    return (gauge.size > 0) & ~np.isnan(gauge.error)


def _tensor_error(gauge: Gauge, steps: slice) -> TensorError:
    def condensed(distances: Array) -> float:
        values = gauge.relative(distances)[steps]
        known = values[~np.isnan(values)]
        return float(f"{np.median(known):.3g}") if known.size else float("nan")

    error, noise, limit = map(condensed, (gauge.error, gauge.noise, gauge.limit))
    return TensorError(tensor=gauge.name, error=error, noise=noise, limit=limit)
