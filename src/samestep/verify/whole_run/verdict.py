"""The verdict on the whole run of two sides whose first steps agree, or the further run that it needs."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

from samestep.records.course import Course, Followed, Round
from samestep.records.models import Record
from samestep.records.trace import TracePair
from samestep.verify.double.mathematics import CLEAR
from samestep.verify.models import Finding, diverged, equivalent, unknown
from samestep.verify.whole_run import coverage
from samestep.verify.whole_run.pauses import has_other_inputs
from samestep.verify.whole_run.search import Search, Suspect
from samestep.verify.whole_run.tracks import LENGTH, tracks


@dataclass(frozen=True)
class Need:
    what: Literal["repeat", "varied", "wide", "damped", "computed", "further"]
    """Another run of one side, with the same answers in skipped steps or with others. Or else another round:
    in float64, with each update cut to a thousandth, with every step computed, or to the end."""
    otherwise: Finding
    """The verdict if that cannot be had."""
    until: int | None = None
    """The last step that is needed, if not all are."""


def settled(found: Finding | Need | None) -> Finding | None:
    """The verdict when nothing more will be run."""
    return found.otherwise if isinstance(found, Need) else found


def with_whole_run(
    first: Finding, is_owed: bool, traces: TracePair | None, record: Record, other: str
) -> Finding:
    """Carries the finding on the first steps, if they agree, to the end of the run."""
    if not first.agrees or record.log:
        return first
    if not is_owed:
        return coverage.covering(first, coverage.of_first_steps(record.steps, "the sides were not followed"))
    if not (traces and traces.followed and (traces.followed.rounds or traces.followed.lack)):
        return unknown("no_evidence", "cannot be judged: the evidence of its later steps is missing")
    found = settled(judge_whole_run(first, traces.followed, record.steps, other))
    assert found
    return found


def judge_whole_run(first: Finding, followed: Followed, proven: int, other: str) -> Finding | Need:
    """`first` says that the first `proven` steps agree."""
    if not followed.rounds:
        return coverage.covering(first, coverage.of_first_steps(proven, followed.lack))
    opening, last, was_identical = followed.rounds[0], followed.rounds[-1], first.verdict == "identical"
    if last.actual.plan.wide and was_identical:
        suspect = Search(opening.expected, opening.actual, proven, True).first()
        detail = f"Its bits first differ {suspect.when() if suspect else 'later'}. In float64 the two agree."
        summary = f"is equivalent to {other}: the differences are rounding"
        step = int(suspect.place) if suspect else None
        first = equivalent("within_rounding", summary, detail, *first.details, method="followed", step=step)
    found = _judge_round(first, last, opening.expected, proven, other)
    if (passed := settled(found)) and passed.agrees:
        doubt = _unpassed_crash(followed.rounds, other)
        if _reach(last) < _reach(opening) and last.actual.plan.wide != opening.actual.plan.wide:
            found = Need("further", doubt or _doubt_beyond(opening, proven, other) or passed)
        elif doubt:
            found = doubt
    final = settled(found)
    assert final
    final = final.model_copy(update={"schedules": coverage.schedules(opening, final.tensor)})
    return dataclasses.replace(found, otherwise=final) if isinstance(found, Need) else final


def _reach(own: Round) -> float:
    ends = [each.steps + (each.end == "finished") / 2 for each in (own.expected, own.actual)]
    return min(ends)


def _doubt_beyond(opening: Round, proven: int, other: str) -> Finding | None:
    """What the sides' own precision showed of the steps that float64 did not reach."""
    suspect = Search(opening.expected, opening.actual, proven, False).first()
    return _need_repeat(opening, suspect, other).otherwise if suspect else None


def _judge_round(first: Finding, last: Round, whole: Course, proven: int, other: str) -> Finding | Need:
    """`whole` is the expected side's first course, which may reach further."""
    search, notes = Search(last.expected, last.actual, proven, first.verdict == "identical"), list[str]()
    need: Literal["damped"] | None = None
    while suspect := search.first():
        track = suspect.track
        if not suspect.is_clear and last.actual.plan.wide:
            search.cut(suspect.place, only_numbers=True)
            notes.append(
                f"Numbers were not compared from step {int(suspect.place)} on: training amplifies rounding"
            )
            need = None if last.actual.plan.damped else "damped"
            continue
        if not suspect.is_clear and track.kind != "reported":
            return _need_float64(suspect, other)
        if not last.repeat or (place := _unrepeated_at(last, suspect)) is None:
            return _need_repeat(last, suspect, other)
        if place > suspect.place:
            return (
                _diverged(suspect, last, whole, other) if suspect.is_clear else _need_float64(suspect, other)
            )
        if track.kind == "reported" or (track.name == LENGTH and not last.repeat.plan.varied):
            search.drop(track.name)
            notes += ["Its length was not compared, because that varies"] if track.name == LENGTH else []
        elif last.repeat.plan.varied:
            search.cut(place, only_numbers=track.kind != "told")
            what = "Nothing was" if track.kind == "told" else "Numbers were not"
            notes.append(f"{what} compared from step {int(place)} on, where the script reads skipped results")
        else:
            summary = f"cannot be judged: a second run of one command differs {suspect.when()} too"
            hint = (
                "Seed what is drawn there. To compare only the first steps, set the time for following to 0."
            )
            return unknown("nondeterministic", summary, *suspect.finding(other).details, hint)
    if crash := _crash(last, proven, other):
        return crash
    if not search.compares_numbers:
        notes.append("Later losses and validations were not compared, because the sides round differently")
    expected = last.expected.model_copy(update={"has_true_end": whole.has_true_end})
    covered = coverage.of_round(last.model_copy(update={"expected": expected}), search, proven, notes)
    doubt = None if covered.validations_computed else _unmatched_validation(last, other)
    found = doubt or coverage.covering(first, covered)
    return Need(need, found) if need else found


def _unmatched_validation(last: Round, other: str) -> Finding | None:
    """For sides of which no validation could be compared."""
    old, new = (
        {each.after: each.validation for each in side.pauses if each.validation and each.is_complete}
        for side in (last.expected, last.actual)
    )
    for step in (each for each in old if each in new and has_other_inputs(old[each], new[each])):
        summary = f"trains as {other} does, but validates on other inputs after step {step}"
        hint = "No figure shows that this does not matter. Print one on both sides, such as `val_loss 0.59`."
        return unknown("outputs_unchecked", summary, hint)
    return None


def _diverged(suspect: Suspect, last: Round, whole: Course, other: str) -> Finding:
    found, old, new, step = suspect.finding(other), last.expected, last.actual, int(suspect.place)
    notes = []
    if whole.has_epoch_starts and whole.epochs[1:] and whole.edges is None and step:
        epoch = sum(start <= step for start in whole.epochs)
        is_end = step + 1 in whole.epochs or step == whole.steps
        where = "at the end of" if is_end else "at the start of" if suspect.place in whole.epochs else "in"
        notes.append(f"That is {where} epoch {epoch}.")
    starts = [each.restart.starts.get(step) if each.restart else None for each in (old, new)]
    if starts[0] and starts[1] and found.phase in ("data", "forward") and old.shapes == new.shapes:
        before, now = starts[0].random[0], starts[1].random[0]
        names = [name for name in before if now.get(name, before[name]) != before[name]]
        notes += [f"The random generator of {name} is in another state there." for name in names[:1]]
    return found.model_copy(update={"details": [*found.details, *notes]})


def _need_float64(suspect: Suspect, other: str) -> Need:
    summary = f"has other bits than {other} {suspect.when()}, and could not be followed in float64"
    return Need(
        "wide", unknown("not_traceable", summary, *suspect.finding(other).details), _just_past(suspect)
    )


def _just_past(suspect: Suspect) -> int | None:
    return None if suspect.track.name == LENGTH else int(suspect.place) + 2


def _need_repeat(last: Round, suspect: Suspect, other: str) -> Need:
    old, new = last.expected, last.actual
    got_other_answers = new.has_skipped and old.shapes != new.shapes
    summary = f"differs from {other} {suspect.when()}, and no second run got as far"
    otherwise = unknown("no_evidence", summary, *suspect.finding(other).details)
    return Need("varied" if got_other_answers else "repeat", otherwise, _just_past(suspect))


def _unrepeated_at(last: Round, suspect: Suspect) -> float | None:
    """Where the repeat first differs from its original in what is suspected. None if it ended too soon."""
    assert last.repeat
    original = last.actual if last.repeats_actual else last.expected
    needed = original.steps if suspect.track.name == LENGTH else min(original.steps, math.ceil(suspect.place))
    if last.repeat.end != "finished" and last.repeat.steps < needed:
        return None
    own = next((each for each in tracks(original, last.repeat) if each.name == suspect.track.name), None)
    if not own:
        return 0
    if own.name == LENGTH:
        return min(suspect.place, own.first_over(0)) if own.errors.any() else math.inf
    return own.first_over(CLEAR if suspect.is_clear else 0)


def _has_crashed_alone(old: Course, new: Course) -> bool:
    return new.end == "crashed" and (old.steps > new.steps or old.end == "finished")


def _crash(last: Round, proven: int, other: str) -> Finding | Need | None:
    """Skipped steps, float64 and the probe's limits can each make a sound script fail."""
    if not _has_crashed_alone(last.expected, new := last.actual):
        return None
    doubt = _crashed(new, other)
    if new.has_skipped:
        return Need("computed", doubt)
    if new.plan.wide or new.gave_up or new.steps < proven:
        return doubt
    summary = f"diverged from {other} in its length after step {new.steps}"
    return diverged(
        "length_differs", summary, f"It fails there: {new.cause}.", step=new.steps, method="followed"
    )


def _crashed(course: Course, other: str) -> Finding:
    summary = f"failed after step {course.steps} when it was followed, and {other} did not: {course.cause}"
    return unknown("fails_later", summary)


def _unpassed_crash(rounds: list[Round], other: str) -> Finding | None:
    """A crash that the last round did not get past."""
    reached = rounds[-1].actual
    for each in rounds[:-1]:
        is_past = reached.end == "finished" or reached.steps > each.actual.steps
        if _has_crashed_alone(each.expected, each.actual) and not is_past:
            return _crashed(each.actual, other)
    return None
