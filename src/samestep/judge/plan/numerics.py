"""Compares the numbers of any two runs, by the best method that their evidence allows.

Logs are compared by their printed losses. Other runs are identical if they have the same bits, and are
otherwise compared by further runs, or by their losses if a tolerance is given.
"""

import dataclasses
import functools
import math

from samestep.config.cases import Numerics
from samestep.judge.plan.first_steps import FirstSteps
from samestep.judge.plan.later_steps import LaterSteps, OtherBitsError, crashed
from samestep.judge.plan.traces import LackingError, MissingError, Traces
from samestep.records.models import Record
from samestep.records.status import STATUS_WORDS
from samestep.run.spec import Spec
from samestep.verify import curves, losses
from samestep.verify.models import Finding, diverged, gravest, unknown
from samestep.verify.whole_run import coverage
from samestep.verify.whole_run.tracks import lengths

UNREPEATABLE = ("unseeded", "nondeterministic")
_MAKE_IT_DETERMINISTIC = (
    "Try deterministic algorithms: --deterministic, or `deterministic: true` in a config."
)
_TRAINED_WRONGLY = ("nonfinite", "untrained")
_ROUNDED_LOSS = 1e-5


def compare_runs(
    expected: Record,
    actual: Record,
    other: str,
    traces: Traces,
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
    is_log, records = bool(expected.log or actual.log), (expected, actual)
    if actual.status in _TRAINED_WRONGLY:
        return _trained_wrongly(expected, actual, other, None if is_log or tolerance else traces)
    if actual.status in ("empty", "crashed") and not is_log and (ended := _stopped_training(traces, other)):
        return ended
    if actual.status != "ok":
        return unknown("run_failed", f"{STATUS_WORDS[actual.status]}: {actual.cause}")
    if is_log:
        found = curves.compare_records(expected, actual, other, tolerance, demand, shift)
        if found.verdict == "identical" and expected.digests.weights and actual.digests.weights:
            found = (None if tolerance else losses.final_state(expected, actual, other)) or found
    elif tolerance or expected.steps != actual.steps or actual.step_is != "optimizer":
        found = losses.compare(expected, actual, other, tolerance)
        found = coverage.covering(found, coverage.of_first_steps(actual.steps)) if found.agrees else found
    else:
        found = traces.decide(functools.partial(_by_traces, records, other, demand))
    if found.verdict == "equivalent" and demand == "identical":
        where = f": it differs from step {found.step}" if found.step else ""
        summary = f"is equivalent to {other}, but must be identical{where}"
        return found.model_copy(update={"reason": "not_identical", "summary": summary})
    return _unless_repeats_differ(_with_seed_note(found, expected, actual), expected, actual, tolerance)


def _by_traces(records: tuple[Record, Record], other: str, demand: Numerics, traces: Traces) -> Finding:
    bits, steps = losses.compare(*records, other), records[0].steps
    later = LaterSteps(traces, steps, other)
    try:
        if bits.agrees:
            if not traces.follow_seconds:
                return coverage.covering(bits, coverage.of_first_steps(steps))
            return later.judge(bits, Spec())
    except OtherBitsError as parted:
        where, step = (
            (parted.suspect.when(), int(parted.suspect.place)) if parted.suspect else ("later", None)
        )
        bits = diverged("losses_differ", f"diverged from {other} {where}", step=step, largest_difference=0)
    except LackingError:
        return _incomplete(other, f"has only the first {steps:,} steps")
    try:
        found, spec = FirstSteps(traces, records, other).judge()
    except MissingError as missing:
        raise MissingError(missing.wanted, bits if demand == "identical" else None) from None
    try:
        if found.agrees and not traces.follow_seconds:
            found = coverage.covering(found, coverage.of_first_steps(steps))
        elif found.agrees:
            found = later.judge(found, spec)
        elif found.reason == "too_noisy" and traces.follow_seconds:  # A plain fault may still come.
            found = gravest([found, later.judge(found, spec)])
    except LackingError:
        found = _incomplete(other, "lacks the runs that compare later steps") if found.agrees else found
    hints = losses.setting_hints(*records) if found.verdict == "diverged" else []
    found = found.with_details(*hints).model_copy(update={"largest_difference": bits.largest_difference})
    if found.agrees and not bits.largest_difference and bits.step:
        found = found.model_copy(
            update={
                "step": bits.step,
                "details": [f"Its bits first differ at step {bits.step}.", *found.details],
            }
        )
    return found if demand == "equivalent" else _must_be_identical(found, bits, records, traces, other)


def _incomplete(other: str, what: str) -> Finding:
    return unknown("baseline_incomplete", f"agrees with {other}, but that {what}")


def _must_be_identical(
    found: Finding, bits: Finding, records: tuple[Record, Record], traces: Traces, other: str
) -> Finding:
    if found.verdict == "diverged" or found.reason in UNREPEATABLE:
        return found
    try:
        own = traces.one(traces.live, Spec()).sketches if not traces.live.is_stored else None
    except MissingError as missing:
        raise MissingError(missing.wanted, bits) from None
    if own and own.losses.tolist() != records[traces.sides.index(traces.live)].losses:
        summary = f"must be identical to {other}, and one command is not even identical to itself"
        return unknown("nondeterministic", summary, _MAKE_IT_DETERMINISTIC)
    if found.verdict == "inconclusive":
        return bits.with_details(f"Whether that is rounding is not known. It {found.summary}.")
    return found.model_copy(update={"step": bits.step})


def _stopped_training(traces: Traces, other: str) -> Finding | None:
    """For a side that the probe saw at work. A command that fails before any step may just be mistyped."""
    for course in (each.course for each in traces.sides[1].traces if each.course and each.spec.is_ordinary):
        if course.end == "crashed" and course.steps and not course.gave_up:
            return crashed(course, other)
        if course.end == "finished" and (course.forwards or course.pauses) and not course.steps:
            summary = f"diverged from {other}: it never updates its weights"
            return diverged("length_differs", summary, step=1, phase="optimizer")
    return None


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
    summary = f"diverged from {other} in its length after step {len(shorter.losses)}"
    detail = lengths(*((len(each.losses), each.status != "ok") for each in (expected, actual)))
    return diverged("length_differs", summary, detail, step=len(shorter.losses))


def _with_seed_note(found: Finding, expected: Record, actual: Record) -> Finding:
    if not (actual.seeded or expected.seeded):
        return found
    one_side = "This side" if actual.seeded else "The other side"
    who = "The script" if actual.seeded == expected.seeded else one_side
    # The coverage stays the last line.
    details = [*found.details]
    details.insert(
        len(details) - bool(found.coverage),
        f"{who} draws random numbers without a seed, so samestep gave it one.",
    )
    return found.model_copy(update={"details": details})


def _trained_wrongly(expected: Record, actual: Record, other: str, traces: Traces | None) -> Finding:
    """The expected run trained and the actual one did not. That is a divergence, which traces may locate."""
    steps = zip(actual.loss_steps(), actual.losses, strict=True)
    step = next((int(step) for step, loss in steps if not math.isfinite(loss)), None)
    plain = diverged("run_failed", f"diverged from {other}: {actual.cause}", step=step)
    if not traces or expected.steps != actual.steps:
        return plain
    first_only = dataclasses.replace(traces, follow_seconds=0)
    try:
        traced = first_only.decide(lambda own: FirstSteps(own, (expected, actual), other).judge()[0])
    except MissingError as missing:
        raise MissingError(missing.wanted, plain) from None
    if traced.verdict == "diverged":
        return traced.with_details(f"In real training, {actual.cause}.")
    return traced if traced.reason in UNREPEATABLE else plain.model_copy(update={"starts": traced.starts})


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
    return unknown("nondeterministic", summary, _MAKE_IT_DETERMINISTIC)
