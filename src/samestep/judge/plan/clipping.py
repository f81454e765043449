"""Decides between sides that clip their gradients differently, where no computed step has made that act."""

import math
from dataclasses import replace

import numpy as np

from samestep.judge.plan.traces import Traces, course_of, replay
from samestep.records.course import Course
from samestep.records.trace import Trace
from samestep.verify.models import Finding, diverged, unknown
from samestep.verify.thresholds import CLEAR, MUST_SEE

# The gradients' norm is made so many times a limit of their norm, or of their single values.
_BEYOND_A_NORM, _BEYOND_A_VALUE = 100, 1e5


def judge_clipping(traces: Traces, runs: list[Trace], proven: int, other: str) -> Finding | None:
    """None if the sides clip alike. `runs` agree wherever they were compared."""
    old, new = map(course_of, runs)
    limits = [_limit(each) for each in (new, old)]
    if not old.has_skipped or math.isclose(*limits, rel_tol=CLEAR):
        return None
    how = f"clips its gradients {', not '.join(map(_words, limits))}"
    doubt = unknown(
        "not_covered",
        f"{how}, and no computed step shows whether that matters",
        "To compute more steps, raise --follow-seconds.",
    )
    norms = old.series["gradients"]
    steps = old.last_steps[(old.last_steps >= min(proven, old.steps - 2)) & (norms > 0) & np.isfinite(norms)]
    if runs[0].spec.driven or any(each.is_stored for each in traces.sides) or not len(steps):
        if any(map(_has_acted, (old, new))):
            return None
        is_known = all(limits) and np.allclose(norms[:proven], new.series["gradients"][:proven], MUST_SEE, 0)
        return (
            _diverged(other, how, "That acts as soon as a batch has large gradients.") if is_known else doubt
        )
    before, reach = (
        int(steps[0]),
        max(each * _BEYOND_A_NORM if each > 0 else -each * _BEYOND_A_VALUE for each in limits),
    )
    factor = 2.0 ** max(0, math.ceil(math.log2(reach / norms[old.last_steps == before][0])))
    plan = replay(old).also_computing([before + 1, before + 2])
    plan = replace(plan, last=before + 2, surge=(before + 1, factor))
    wanted = [(side, replace(run.spec, plan=plan)) for side, run in zip(traces.sides, runs, strict=True)]
    ratios = [_growth(course_of(each), before) for each in traces.get(wanted)]
    if not (np.isfinite(ratios).all() and ratios[0][0] and ratios[1][0]):
        return doubt
    gradients, *effects = ~np.isclose(ratios[0], ratios[1], MUST_SEE, 0)
    # A side may clip inside its optimizer.
    detail = f"No computed step reached that. With gradients {factor:g} times as large, the sides part."
    return _diverged(other, how, detail) if gradients and any(effects) else None


def _limit(course: Course) -> float:
    """The first. Where only one side changes it later, that has shown already."""
    own = course.series.get("limit", np.zeros(0))
    return float(next(iter(own[own != 0]), 0))


def _words(limit: float) -> str:
    return (
        f"to {limit:g}" if limit > 0 else f"to values of {-limit:g}" if limit else "by no function of torch's"
    )


def _has_acted(course: Course) -> bool:
    own = course.series["limit"]
    return bool(np.any((own > 0) & (course.series["gradients"] > 0.999 * own)))


def _growth(course: Course, before: int) -> list[float]:
    """What the surge in the next step did to the gradients, the update and the optimizer's state."""
    if course.steps < before + 2 or not course.restart:
        return [math.nan] * 3
    at = int(np.searchsorted(course.last_steps, before))
    states = [sum(own.optimizer) if (own := course.restart.starts.get(before + i)) else 0 for i in (1, 2)]
    pairs = [*(course.series[name][at : at + 2].tolist() for name in ("gradients", "update")), states]
    return [float(now / (earlier or 1)) for earlier, now in pairs]


def _diverged(other: str, how: str, detail: str) -> Finding:
    summary = f"diverged from {other} in backward: it {how}"
    return diverged("differs_later", summary, detail, phase="backward", tensor="limit", method="followed")
