"""Whether one script repeats itself and stays finite, and the same answer for a side of a comparison."""

import math
from dataclasses import replace

from samestep.judge.check.finite import first_symptom, judge_birth
from samestep.judge.check.runs import Runs, first_difference
from samestep.judge.check.sources import judge_sources
from samestep.judge.plan.later_steps import unfinished
from samestep.judge.plan.traces import DecidedError, MissingError, Source, Traces, course_of, replay
from samestep.records.course import Course
from samestep.run.spec import Plan
from samestep.verify.models import Coverage, Finding, identical, unknown
from samestep.verify.whole_run.coverage import counted, covering


def judge_soundness(traces: Traces, first_steps: int) -> Finding:
    """Every step is computed, since only real training shows whether it stays finite."""
    seconds = traces.follow_seconds
    plan = Plan(seconds=seconds if math.isfinite(seconds) else 0) if seconds else Plan(last=first_steps)
    return _judge(Runs(traces, traces.live, plan), asks_for_less=math.isfinite(seconds))


def _judge(runs: Runs, asks_for_less: bool) -> Finding:
    first = runs.first()
    course, symptom = course_of(first), first_symptom(course_of(first))
    if not (course.steps or course.forwards):
        cause = course.cause or "it neither trained nor ran a model"
        return unknown("run_failed", f"cannot be judged: {cause}")
    if symptom and (found := judge_birth(runs, first, symptom)):
        return found
    if course.end == "crashed" and not course.steps:
        return unknown("run_failed", f"cannot be judged: it failed: {course.cause}")
    if course.end == "timeout":  # Two such runs still show whether it repeats itself so far.
        asks_for_less = False
    second = runs.second()
    other = course_of(second)
    if difference := first_difference(first, second):
        return judge_sources(runs, difference)
    for each in (course, other):
        if each.end != "finished" and not (each.end == "stopped" and asks_for_less):
            return unfinished(
                f"repeats itself and is finite for {min(course.steps, other.steps):,} steps, but", each, 0
            )
    return covering(identical("bitwise", "repeats itself, and stays finite"), _coverage(course))


def _coverage(course: Course) -> Coverage:
    validations, to_end = sum(bool(each.validation) for each in course.pauses), course.end == "finished"
    reach = f"all {course.steps:,} steps" if to_end else f"the first {course.steps:,} steps, as asked"
    seen = f"{reach}, with {counted(validations, 'validation') if validations else 'no validation'}"
    seen = seen if course.steps else f"its {course.forwards:,} forwards"
    return Coverage(
        computed=course.steps,
        followed=course.steps,
        to_end=to_end,
        epochs=len(course.epochs),
        validations=validations,
        validations_computed=validations,
        line=f"Two runs have the same bits. Covered {seen}.",
    )


def explained(found: Finding, traces: Traces, names: list[str], first_steps: int) -> Finding:
    """Adds what `check` says of a side that does not repeat or is not finite. `names` are the sides'."""
    if not (side := _unsound_side(found, traces)):
        return found
    course = next((each.course for each in side.traces if each.spec.is_ordinary and each.course), None)
    plan = replace(replay(course), tokens=()) if course else Plan(last=first_steps)
    try:
        answer = _judge(Runs(replace(traces, deterministic=False), side, plan), asks_for_less=True)
    except MissingError as missing:
        raise MissingError(missing.wanted, found) from None
    except DecidedError:
        return found
    if answer.verdict != "diverged":
        return found
    kept = [each for each in found.details if found.verdict == "diverged"]
    details = [*kept, f"{names[traces.sides.index(side)].capitalize()} {answer.summary}.", *answer.details]
    place = {"step": found.step or answer.step, "phase": found.phase or answer.phase, "rank": answer.rank}
    return found.model_copy(update={"details": details, "origin": answer.origin or found.origin, **place})


def _unsound_side(found: Finding, traces: Traces) -> Source | None:
    live = [each for each in traces.sides if not each.is_stored]
    if found.reason in ("unseeded", "nondeterministic"):
        # The expected side is repeated first, and the other only if that was sound.
        repeated = [
            side for side in live if any(each.spec.again and not each.spec.scrutiny for each in side.traces)
        ]
        return next(reversed(repeated), live[0] if live else None)
    for side in live if not found.agrees else ():
        ordinary = [each for each in side.traces if each.spec.is_ordinary]
        if any(
            each.course and (own := first_symptom(each.course)) and own.reaches != "nothing"
            for each in ordinary[-1:]
        ):
            return side
        if any(each.sketches and not all(map(math.isfinite, each.sketches.losses)) for each in ordinary[-1:]):
            return side
    return None
