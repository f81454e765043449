"""The two tiers: runs with the same bits are identical, and others are judged by their traces."""

from samestep.config.cases import Numerics
from samestep.records.models import Record
from samestep.records.trace import Obstacle, Trace, TracePair
from samestep.verify import losses
from samestep.verify.models import Check
from samestep.verify.openloop.calibration import MAKE_IT_DETERMINISTIC
from samestep.verify.openloop.verdict import judge_traces

NO_TRACE = Obstacle(
    reason="not_traceable", summary="has other bits, and could not be traced when it was made"
)
"""Stands in for a baseline's."""


def needs_traces(expected: Record, actual: Record) -> bool:
    both_ok = expected.status == actual.status == "ok" and actual.step_is == "optimizer"
    both_ok = both_ok and not (expected.log or actual.log)
    return (
        both_ok and expected.steps == actual.steps and losses.compare(expected, actual, "").outcome != "pass"
    )


def decide(expected: Record, actual: Record, other: str, traces: TracePair | None, demand: Numerics) -> Check:
    """`other` is what to call the expected run."""
    bits = losses.compare(expected, actual, other)
    if not needs_traces(expected, actual):
        return bits
    if traces is None:
        raise ValueError("runs that differ cannot be judged without their traces")
    check = judge_traces(traces, (expected, actual), other)
    details = check.details + (losses.setting_hints(expected, actual) if check.verdict == "diverged" else [])
    check = check.model_copy(update={"largest_difference": bits.largest_difference, "details": details})
    if (
        demand == "equivalent"
        or check.verdict == "diverged"
        or check.reason in ("unseeded", "nondeterministic")
    ):
        return check
    if isinstance(traces.expected, Trace) and traces.expected.noise and not traces.expected.noise.repeatable:
        summary = f"must be identical to {other}, which is not even identical to itself"
        update = {"verdict": "inconclusive", "outcome": "inconclusive", "reason": "nondeterministic"}
        return check.model_copy(update={**update, "summary": summary, "details": [MAKE_IT_DETERMINISTIC]})
    if check.verdict == "inconclusive":
        return bits.model_copy(
            update={"details": [*bits.details, f"Whether that is rounding is not known. It {check.summary}."]}
        )
    where = f"from step {bits.step}" if bits.step else "in its final state"
    summary = f"is equivalent to {other}, but must be identical: it differs {where}"
    return check.model_copy(
        update={"outcome": "fail", "reason": "not_identical", "step": bits.step, "summary": summary}
    )
