"""Judges a server's responses against the eager model's."""

import math

from samestep.records.models import Served
from samestep.verify.models import Check

# Two ways of rounding are each about as far from the exact result, so about that far from each other.
_MULTIPLE = 10
_FP32_ROUNDING = 2**-23
# Beyond this a limit would let another input's response pass.
_WIDEST_LIMIT = 0.1


def against_eager(runs: list[Served], tolerance: float | None) -> Check:
    checks = [_judge(run, tolerance) for run in runs]
    order = ["identical", "equivalent", "inconclusive", "diverged"]
    return max(checks, key=lambda check: (order.index(check.verdict), check.error or 0))


def _judge(run: Served, tolerance: float | None) -> Check:
    error, rounding = run.output_error, run.output_rounding
    if error is None:
        return _unchecked("its account has no `output_error`")
    if error == 0:
        summary = "gave the eager model's outputs, bit for bit"
        return Check(verdict="identical", outcome="pass", reason="outputs_match", summary=summary)
    limit = tolerance or (math.nan if rounding is None else _MULTIPLE * max(rounding, _FP32_ROUNDING))
    if math.isfinite(error) and math.isnan(limit):
        return _unchecked("its account has no `output_rounding`, and the suite no `tolerance`")
    within = math.isfinite(error) and abs(error) <= limit
    if within and not tolerance and limit > _WIDEST_LIMIT:
        return _unchecked(f"rounding of {rounding:.1e} would hide a wrong one. Set a `tolerance`")
    return Check(
        verdict="equivalent" if within else "diverged",
        outcome="pass" if within else "fail",
        reason="outputs_match" if within else "outputs_differ",
        phase=None if within else "forward",
        error=error,
        noise=rounding,
        summary=f"gave outputs that are off the eager model's by {error:.1e} (the limit is {limit:.1e})",
    )


def _unchecked(why: str) -> Check:
    summary = f"gave outputs that cannot be judged: {why}"
    return Check(verdict="inconclusive", outcome="inconclusive", reason="outputs_unchecked", summary=summary)
