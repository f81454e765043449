"""Chooses the method that decides between two runs whose bits differ: float64, or else open loop."""

from samestep.records.models import Record
from samestep.records.trace import Trace, TracePair
from samestep.verify.double.verdict import Need, judge_doubles
from samestep.verify.models import Finding, diverged, equivalent, unknown
from samestep.verify.openloop.verdict import DROPOUT_OFF, judge_traces

# Open loop stands in for float64 only if it would have seen a gradient that is this far off.
_MUST_SEE = 0.05
# Runs in float64 that stay this close are far closer than open loop can see in half precision.
_CLOSE_IN_FLOAT64 = 1e-3


def judge_further_runs(traces: TracePair, records: tuple[Record, Record], other: str) -> Finding:
    """`records` are the ordinary runs, the expected one first. `other` is what to call that one."""
    found = judge_doubles(*traces.widened, other) if traces.widened else None
    if isinstance(found, Finding):
        return found
    if found and found.what == "undropped":
        return unknown("dropout_differs", f"draws other dropout masks than {other}", DROPOUT_OFF)
    if found and found.what != "open_loop":
        return unknown("no_evidence", f"cannot be judged: {found.why}")
    if traces.dropout_turned_off:  # The ordinary runs had it on, so their losses say nothing of the traces.
        records = records[0], records[0]
    traced = judge_traces(traces, records, other).model_copy(update={"method": "open_loop"})
    return _as_fallback(traced, found, traces, other) if found else traced


def _as_fallback(traced: Finding, need: Need, traces: TracePair, other: str) -> Finding:
    notes = [f"Open loop was used, because {need.why}."]
    if traces.made_deterministic:
        notes.append("It does not repeat itself, so torch's deterministic algorithms were turned on.")
    if traces.dropout_turned_off:
        notes.append(
            "The sides draw other masks, so dropout was turned off. Only its layers' rates were compared."
        )
        old, new = (
            each.dropout if isinstance(each, Trace) else [] for each in (traces.expected, traces.actual)
        )
        if traced.agrees and old != new:
            summary, rates = (
                f"diverged from {other} in forward at step 1",
                f"Its dropout rates are {new}, not {old}.",
            )
            traced = diverged("beyond_rounding", summary, rates, step=1, phase="forward", method="open_loop")
    resolution = traced.phases["backward"].resolution if "backward" in traced.phases else None
    if traced.agrees and (not resolution or resolution.typical > _MUST_SEE):
        summary = f"shows no difference from {other}, but a gradient error of {_MUST_SEE:.0%} would not show"
        traced = traced.model_copy(
            update={"verdict": "inconclusive", "reason": "too_noisy", "summary": summary}
        )
    if traced.verdict == "inconclusive" and need.largest < _CLOSE_IN_FLOAT64:
        summary = f"is equivalent to {other}: the differences are rounding"
        detail = f"In float64 the two agree to {need.largest:.0e}: {need.why}."
        return equivalent("within_rounding", summary, detail, method="float64")
    return traced.model_copy(update={"details": [*traced.details, *notes]})
