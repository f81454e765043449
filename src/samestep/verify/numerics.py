"""Compares the numbers of any two runs, by the best method that their evidence allows.

Logs are compared by their printed losses. Other runs are identical if they have the same bits, and are
otherwise compared by further runs, or by their losses if a tolerance is given.
"""

import math
from collections.abc import Iterator

from samestep.config.cases import Numerics
from samestep.records.models import Record
from samestep.records.status import STATUS_WORDS
from samestep.records.trace import Trace, TracePair
from samestep.verify import curves, losses
from samestep.verify.double.verdict import MIN_STEPS
from samestep.verify.methods import judge_further_runs
from samestep.verify.models import Finding, diverged, unknown
from samestep.verify.openloop.calibration import MAKE_IT_DETERMINISTIC

UNREPEATABLE = ("unseeded", "nondeterministic")
_NO_TRACES = TracePair()
_TRAINED_WRONGLY = ("nonfinite", "untrained")
_ROUNDED_LOSS = 1e-5


def needs_traces(expected: Record, actual: Record) -> bool:
    if expected.status != "ok" or expected.log or actual.log or expected.steps != actual.steps:
        return False
    if actual.status != "ok":
        return actual.status in _TRAINED_WRONGLY
    return actual.step_is == "optimizer" and not losses.compare(expected, actual, "").agrees


def compare_runs(
    expected: Record,
    actual: Record,
    other: str,
    traces: TracePair | None = None,
    demand: Numerics = "equivalent",
    tolerance: float | None = None,
    shift: int | None = None,
) -> Finding:
    """`other` is what to call the expected run. `shift` is added to the steps of an actual log."""
    if ended := _ended_sooner(expected, actual, other):
        return ended
    if expected.status != "ok":
        summary = f"cannot be judged: {other} {STATUS_WORDS[expected.status]}: {expected.cause}"
        return unknown("reference_failed", summary)
    if actual.status in _TRAINED_WRONGLY:
        return _trained_wrongly(expected, actual, other, traces or _NO_TRACES)
    if actual.status != "ok":
        return unknown("run_failed", f"{STATUS_WORDS[actual.status]}: {actual.cause}")
    if expected.log or actual.log:
        found = curves.compare_records(expected, actual, other, tolerance, demand, shift)
        if found.verdict == "identical" and expected.digests.weights and actual.digests.weights:
            found = (None if tolerance else losses.final_state(expected, actual, other)) or found
    elif tolerance or not needs_traces(expected, actual):
        found = losses.compare(expected, actual, other, tolerance)
    else:
        found = _by_traces(expected, actual, other, traces or _NO_TRACES, demand)
    if found.verdict == "equivalent" and demand == "identical":
        where = f": it differs from step {found.step}" if found.step else ""
        summary = f"is equivalent to {other}, but must be identical{where}"
        return found.model_copy(update={"reason": "not_identical", "summary": summary})
    found = found.model_copy(update={"details": [*found.details, *_notes(found, expected, actual)]})
    return _unless_repeats_differ(found, expected, actual, tolerance)


def _ended_sooner(expected: Record, actual: Record, other: str) -> Finding | None:
    """A side that ends by itself, while the other goes on, has diverged."""
    shorter = min(expected, actual, key=lambda each: len(each.losses))
    is_sound = {expected.status, actual.status} <= {"ok", "short"} and not (expected.log or actual.log)
    if not (
        is_sound
        and shorter.status == "short"
        and len(shorter.losses) > 0
        and len(expected.losses) != len(actual.losses)
    ):
        return None
    here, there = (
        f"{'at least ' if each.status == 'ok' else ''}{len(each.losses)}" for each in (actual, expected)
    )
    summary = f"diverged from {other} in its length after step {len(shorter.losses)}"
    detail = f"It takes {here} steps, and the other side takes {there}."
    return diverged("length_differs", summary, detail, step=len(shorter.losses))


def steps_for_every_optimizer(record: Record) -> int:
    """About how many steps the run needs for its rarest optimizer to update often enough to be judged."""
    if not record.fewest_updates or record.steps < MIN_STEPS:
        return record.steps
    return max(record.steps, math.ceil(record.steps * MIN_STEPS / record.fewest_updates))


def _notes(found: Finding, expected: Record, actual: Record) -> Iterator[str]:
    if actual.seeded or expected.seeded:
        one_side = "This side" if actual.seeded else "The other side"
        who = "The script" if actual.seeded == expected.seeded else one_side
        yield f"{who} draws random numbers without a seed, so samestep gave it one."
    if found.agrees and (needed := steps_for_every_optimizer(actual)) > actual.steps:
        seen = f"One optimizer updated in only {actual.fewest_updates} of these steps"
        yield f"{seen}, too few to check all its settings. Run {needed} steps for that."


def _by_traces(expected: Record, actual: Record, other: str, traces: TracePair, demand: Numerics) -> Finding:
    bits, found = (
        losses.compare(expected, actual, other),
        judge_further_runs(traces, (expected, actual), other),
    )
    hints = losses.setting_hints(expected, actual) if found.verdict == "diverged" else []
    update = {"largest_difference": bits.largest_difference, "details": found.details + hints}
    found = found.model_copy(update=update)
    if demand == "equivalent" or found.verdict == "diverged" or found.reason in UNREPEATABLE:
        return found
    if isinstance(traces.expected, Trace) and traces.expected.noise and not traces.expected.noise.repeatable:
        summary = f"must be identical to {other}, which is not even identical to itself"
        return unknown("nondeterministic", summary, MAKE_IT_DETERMINISTIC)
    if found.verdict == "inconclusive":
        doubt = f"Whether that is rounding is not known. It {found.summary}."
        return bits.model_copy(update={"details": [*bits.details, doubt]})
    return found.model_copy(update={"step": bits.step})


def _trained_wrongly(expected: Record, actual: Record, other: str, traces: TracePair) -> Finding:
    """The expected run trained and the actual one did not. That is a divergence, which traces may locate."""
    traced = judge_further_runs(traces, (expected, expected), other)
    if traced.verdict == "diverged":
        return traced.model_copy(update={"details": [*traced.details, f"In real training, {actual.cause}."]})
    if traced.reason in UNREPEATABLE:
        return traced
    steps = zip(actual.loss_steps(), actual.losses, strict=True)
    step = next((int(step) for step, loss in steps if not math.isfinite(loss)), None)
    return diverged("run_failed", f"diverged from {other}: {actual.cause}", step=step)


def _unless_repeats_differ(
    found: Finding, expected: Record, actual: Record, tolerance: float | None
) -> Finding:
    """Makes an agreement of the first runs inconclusive, unless their repeats are about as close."""
    apart = [each.repeat_difference for each in (expected, actual) if each.repeat_difference is not None]
    if not (found.agrees and apart):
        return found
    first = found.largest_difference or 0
    if tolerance:
        # The two runs that are furthest apart may be a repeat of each side.
        holds = first + sum(apart) <= tolerance
    else:
        # Close losses can hide a bug, so they count only where other bits are to be expected.
        bits_vary = expected.repeat_difference is not None or (actual.fingerprint and actual.fingerprint.gpu)
        close = max(apart) <= max(10 * first, _ROUNDED_LOSS)
        holds = bool(bits_vary) and close and found.verdict != "identical"
    if holds:
        return found
    how = f"losses {max(apart):.1e} apart" if max(apart) else "the same losses but another final state"
    summary = f"cannot be judged: repeats of one command gave other numbers, with {how}"
    return unknown("nondeterministic", summary, MAKE_IT_DETERMINISTIC)
