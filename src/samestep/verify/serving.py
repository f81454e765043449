"""Judges a server's responses against the eager model's, and against its reference's."""

import math

from samestep.records.models import Served
from samestep.verify.models import Finding, diverged, equivalent, gravest, identical, unknown

# Two ways of rounding are each about as far from the exact result, so about that far from each other.
_MULTIPLE = 10
_FP32_ROUNDING = 2**-23
# Responses to two different requests can be 4% apart.
_LARGEST_ERROR = 0.01


def against_eager(runs: list[Served], tolerance: float | None) -> Finding:
    return gravest(
        _unchecked("its summary line has no `output_error`")
        if run.output_error is None
        else _judge(run.output_error, run.output_rounding, tolerance, "the eager model's")
        for run in runs
    )


def against_reference(reference: list[Served], runs: list[Served], tolerance: float | None) -> Finding:
    """Compares the sides' outputs, since a side can match its own eager model and have the wrong weights."""

    def judge(old: Served, new: Served) -> Finding:
        if not (old.output_sample and new.output_sample):
            return _unchecked("a summary line has no `output_sample`, to compare the sides by")
        if old.batch_size != new.batch_size:
            return _unchecked("the reference has another batch size, and so other requests")
        same_shape = len(old.output_sample) == len(new.output_sample)
        distance = math.dist(old.output_sample, new.output_sample) if same_shape else math.inf
        rounding = max(filter(None, [old.output_rounding, new.output_rounding]), default=None)
        size = math.hypot(*old.output_sample) or math.hypot(*new.output_sample) or 1
        return _judge(distance / size, rounding, tolerance, "the reference's")

    return gravest(judge(old, new) for old in reference for new in runs)


def _judge(error: float, rounding: float | None, tolerance: float | None, whose: str) -> Finding:
    if error == 0:
        return identical("outputs_match", f"gave {whose} outputs, bit for bit")
    limit = tolerance or (math.nan if rounding is None else _MULTIPLE * max(rounding, _FP32_ROUNDING))
    if math.isfinite(error) and not math.isfinite(limit):
        return _unchecked("its summary line has no finite `output_rounding`, and the suite no `tolerance`")
    summary = f"gave outputs that are off {whose} by {error:.1e} (the limit is {limit:.1e})"
    if not math.isfinite(error) or error > limit:
        return diverged("outputs_differ", summary, phase="forward", error=error, noise=rounding)
    if not tolerance and error > _LARGEST_ERROR:
        return _unchecked(f"rounding of {rounding:.1e} would hide a wrong one. Set a `tolerance`")
    return equivalent("outputs_match", summary, error=error, noise=rounding)


def _unchecked(why: str) -> Finding:
    return unknown("outputs_unchecked", f"gave outputs that cannot be judged: {why}")
