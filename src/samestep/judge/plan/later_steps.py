"""Carries an agreement of the first steps to the end of the run. What was not seen there is no pass."""

import math
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from samestep.judge.plan import controls
from samestep.judge.plan.clipping import judge_clipping
from samestep.judge.plan.placing import Placing
from samestep.judge.plan.traces import DecidedError, Source, Traces, course_of, replay
from samestep.records.course import Course
from samestep.records.trace import Trace
from samestep.run.spec import MOST_STEPS, Spec
from samestep.verify.models import Finding, diverged, gravest, unknown
from samestep.verify.thresholds import CLEAR, SUDDEN
from samestep.verify.whole_run import coverage
from samestep.verify.whole_run.changed_lines import changed_limits, idle_changes
from samestep.verify.whole_run.coverage import ASK_FOR_LESS
from samestep.verify.whole_run.search import Search, Suspect
from samestep.verify.whole_run.tracks import LENGTH, tracks

_FEW_DROPPED, _NEAR = 100, 3
_MOST_NAMED_STEPS = 32


class OtherBitsError(Exception):
    """The ordinary runs part by so little that it may be rounding."""

    def __init__(self, suspect: Suspect | None) -> None:
        self.suspect = suspect


@dataclass(frozen=True)
class LaterSteps:
    traces: Traces
    proven: int
    """The first steps, which are known to agree."""
    other: str

    def judge(self, first: Finding, spec: Spec) -> Finding:
        """`spec` is the ordinary one if the first steps have the same bits."""
        ordinary = self.traces.followed(Spec())
        try:
            found = self._compared(first, spec, ordinary)
        except DecidedError as decided:
            found = decided.finding
        old, new = map(course_of, ordinary)
        return found.model_copy(update={"schedules": coverage.schedules(old, new, found.tensor)})

    def _compared(self, first: Finding, spec: Spec, ordinary: list[Trace]) -> Finding:
        runs = self.traces.followed(spec)
        old, new = map(course_of, runs)
        search, doubt = Search(old, new, self.proven, runs[0].spec), None
        try:
            while suspect := search.first():
                self._require_same_counting(old, new, suspect)
                if not suspect.is_clear and (spec != Spec() or suspect.track.kind != "reported"):
                    return self._unclear(first, spec, runs[0].spec, suspect, ordinary)
                if self._repeats(runs, suspect, search.has_lost("outputs squares")):
                    if not suspect.is_clear:
                        raise OtherBitsError(suspect)
                    if not suspect.track.is_unnamed:
                        return self._diverged(suspect, runs, course_of(ordinary[0]))
                    words = suspect.finding(self.other).details
                    doubt = doubt or coverage.unnamed_number(words, suspect.when(), self.other)
                search.drop(suspect.track.name)
        except OtherBitsError:
            self._require_ends(ordinary, only_faults=True)
            raise
        self._require_ends(ordinary)
        if spec != Spec():
            # A fault in a kernel for one dtype shows only in the ordinary runs.
            own = [*map(course_of, ordinary)]
            if (
                jump := Search(own[0], own[1], self.proven, Spec()).first_jump(search.tracks)
            ) and self._repeats(ordinary, jump):
                return self._diverged(jump, ordinary, own[0])
            self._require_same_reach(runs, course_of(ordinary[0]))
        if not search.compares_numbers:
            if spec == Spec():
                raise OtherBitsError(None)
            return unknown(
                "not_covered", f"agrees with {self.other} at first, but its later steps do not compare"
            )
        unseen = doubt or coverage.unseen(old, new, search, self.other)
        if found := judge_clipping(self.traces, runs, self.proven, self.other):
            return gravest([*filter(None, [unseen]), found])
        if not unseen:
            self._require_named_steps(ordinary)
        idle = idle_changes(ordinary[0].sources, ordinary[1].sources, new.steps > self.proven)
        return unseen or coverage.covering(first, coverage.of_courses(old, new, search), idle)

    def _require_named_steps(self, ordinary: list[Trace]) -> None:
        """A changed limit may act in one step alone. A script counts its steps from 0 or from 1."""
        course = course_of(ordinary[0])
        named = {
            each + more for each in changed_limits(*(own.sources for own in ordinary)) for more in (0, 1)
        }
        skipped = [
            each for each in named - {*course.plan.chosen} if course.plan.leading < each <= course.steps
        ]
        self.traces.retry_computing(sorted(skipped)[:_MOST_NAMED_STEPS])

    def _require_same_counting(self, old: Course, new: Course, suspect: Suspect) -> None:
        """An optimizer may keep its count where the probe cannot advance it. Then no count may advance."""
        is_one_sided = ("count" in old.series) != ("count" in new.series) and not old.plan.stands_still
        if is_one_sided and suspect.track.kind == "computed" and suspect.place > old.plan.leading + 1:
            summary = (
                "cannot be followed: only one side's optimizer has a count of steps that can be advanced"
            )
            self.traces.retry("stands_still", unknown("not_covered", summary, ASK_FOR_LESS))

    def _unclear(
        self, first: Finding, spec: Spec, used: Spec, suspect: Suspect, ordinary: list[Trace]
    ) -> Finding:
        if spec == Spec():
            raise OtherBitsError(suspect)
        if spec.wide and not (used.damped or used.driven):
            return self._compared(first, replace(spec, damped=True), ordinary)
        self._repeats(self.traces.followed(spec), suspect)
        self._require_ends(ordinary, only_faults=True)
        why = "it parts by what may be rounding" if used.driven else "training amplifies rounding"
        summary = f"agrees with {self.other} until {why} {suspect.when()}"
        return unknown("too_noisy", summary, *suspect.finding(self.other).details, ASK_FOR_LESS)

    def _again(self, runs: list[Trace], suspect: Suspect, varied: bool = False) -> Spec:
        """The repeat of the live side. A wide run is not altered by a focus, and so takes that too."""
        index = self.traces.sides.index(self.traces.live)
        focused = Placing(self.traces, runs, suspect).focused(index) if runs[0].spec.wide else None
        plan = replace(replay(course_of(runs[index])), varied=varied)
        plan = plan if suspect.track.name == LENGTH else replace(plan, last=min(plan.last, _reach(suspect)))
        spec = focused if focused and suspect.is_clear and not varied else runs[index].spec
        return replace(spec, again=True, plan=plan)

    def _repeats(self, runs: list[Trace], suspect: Suspect, has_other_outputs: bool = False) -> bool:
        """Whether a side repeats itself in what is suspected. False for what a script merely reports."""
        old, new = map(course_of, runs)
        index, track = self.traces.sides.index(self.traces.live), suspect.track
        original = (old, new)[index]
        # Sides that cut their batches otherwise get other answers in skipped steps.
        varied = new.has_skipped and (old.shapes != new.shapes or has_other_outputs)
        again, until = (
            course_of(self.traces.one(self.traces.live, self._again(runs, suspect, varied))),
            _reach(suspect),
        )
        needed = original.steps if track.name == LENGTH else min(original.steps, math.ceil(suspect.place))
        if again.end != "finished" and again.steps < needed:
            summary = f"differs from {self.other} {suspect.when()}, and no second run got as far"
            raise DecidedError(unknown("no_evidence", summary, *suspect.finding(self.other).details))
        own = next((each for each in tracks(original, again) if each.name == track.name), None)
        limit = CLEAR if suspect.is_clear else 0
        if track.kind == "computed" and (runs[0].spec.driven or not runs[0].spec.wide):
            limit = max(limit, suspect.error / SUDDEN)
        if (
            own
            and own.first_over(limit) > (suspect.place if varied else until - 1)
            and not (track.name == LENGTH and own.errors.any())
        ):
            return True
        if track.name.startswith(("figure", "result")) or (
            varied and (track.kind == "reported" or track.name.startswith("labels"))
        ):
            return False
        if varied:
            self.traces.retry(
                "computes_all", _unfollowed(f"reads the results of skipped steps {suspect.when()}")
            )
        how = f"a second run differs {suspect.when()}. {' '.join(suspect.finding(self.other).details)}"
        who = self.other if not index else "it"
        controls.unrepeatable(
            self.traces, who, how.rstrip(". "), track.kind == "computed" and track.phase != "data"
        )

    def _compute_more(self, why: str) -> NoReturn:
        self.traces.retry_with_less_made_up(_unfollowed(why))

    def _require_ends(self, ordinary: list[Trace], only_faults: bool = False) -> None:
        """Both ordinary runs must be sound, and have got as far as was asked."""
        old, new = map(course_of, ordinary)
        require_sound(self.traces, old, self.other)
        is_past = (
            new.end == "finished"
            or new.steps > old.steps
            or (old.end != "finished" and new.steps == old.steps)
        )
        if new.has_skipped and new.not_finite_at:
            why = f"is not finite at step {new.not_finite_at} when steps are skipped"
            self.traces.retry("computes_all", _unfollowed(why))
        if new.has_skipped and new.end == "crashed" and not (is_past or self._fails_when_computed(ordinary)):
            self._compute_more(f"fails after step {new.steps} when steps are skipped")
        if step := new.not_finite_at:
            summary = f"diverged from {self.other} at step {step}: its weights are not finite"
            raise DecidedError(diverged("not_finite", summary, step=step, method="followed"))
        if new.end == "crashed" and not (is_past or new.gave_up):
            raise DecidedError(crashed(new, self.other))
        if not is_past or (old.end == "finished" != new.end):
            agreed = f"agrees with {self.other} for {min(new.steps, old.steps):,} steps"
            raise DecidedError(unfinished(f"{agreed}, but it", new, old.steps))
        if not only_faults:
            require_end(
                self.traces,
                self.traces.sides[0],
                ordinary[0],
                f"agrees for {old.steps:,} steps, but {self.other}",
            )

    def _fails_when_computed(self, ordinary: list[Trace]) -> bool:
        """Whether the actual side fails in the same way with the steps around that place computed."""
        old, new = map(course_of, ordinary)
        plan, near = replay(old), range(max(1, new.steps - _NEAR), new.steps + _NEAR + 1)
        validations = tuple(each for each in plan.validations if each[0] not in near)
        plan = replace(plan.also_computing(near), last=near.stop, validations=validations)
        again = course_of(self.traces.one(self.traces.sides[1], Spec(again=True, plan=plan)))
        return (again.end, again.steps, again.cause) == (new.end, new.steps, new.cause)

    def _require_same_reach(self, runs: list[Trace], ordinary: Course) -> None:
        for who, trace in zip((self.other, "it"), runs, strict=True):
            course = course_of(trace)
            if course.end == "finished" or (ordinary.end != "finished" and course.steps >= ordinary.steps):
                if not course.not_finite_at:
                    continue
                course = course.model_copy(update={"end": "crashed", "cause": "its weights are not finite"})
            how = " ".join(trace.spec.words())
            if course.end == "crashed" and course.has_skipped:
                self._compute_more(f"fails {how} after step {course.steps} when steps are skipped")
            raise DecidedError(
                unfinished(f"agrees for {course.steps:,} steps, but {how} {who}", course, ordinary.steps)
            )

    def _diverged(self, suspect: Suspect, runs: list[Trace], whole: Course) -> Finding:
        """`whole` is the expected side's ordinary course, which may reach further."""
        repeat = self._again(runs, suspect)
        made = repeat if repeat.focus is not None and self.traces.made(repeat) else None
        placing, (old, new) = Placing(self.traces, runs, suspect).narrowed(self.proven), map(course_of, runs)
        suspect, notes = _where_it_began(placing.suspect, old, new), []
        found, step = placing.added_to(suspect.finding(self.other), made), int(suspect.place)
        if whole.has_epoch_starts and whole.epochs[1:] and len(set(suspect.steps)) == 1 and step:
            epoch = sum(start <= step for start in whole.epochs)
            is_end = step + 1 in whole.epochs or step == whole.steps
            where = (
                "at the end of" if is_end else "at the start of" if suspect.place in whole.epochs else "in"
            )
            notes.append(f"That is {where} epoch {epoch}.")
        starts = [each.restart.starts.get(step) if each.restart else None for each in (old, new)]
        if starts[0] and starts[1] and found.phase in ("data", "forward") and old.shapes == new.shapes:
            before, now = starts[0].random[0], starts[1].random[0]
            names = [name for name in before if now.get(name, before[name]) != before[name]]
            notes += [f"The random generator of {name} is in another state there." for name in names[:1]]
        return found.with_details(*notes)


def _reach(suspect: Suspect) -> int:
    """What is drawn anew in each run may agree at one place by chance. So a repeat goes further."""
    return 2 * int(suspect.place) + 10


def _unfollowed(why: str) -> Finding:
    return unknown("not_covered", f"cannot be followed: it {why}", ASK_FOR_LESS)


def crashed(course: Course, other: str) -> Finding:
    summary = f"diverged from {other} in its length after step {course.steps}"
    return diverged(
        "length_differs", summary, f"It fails there: {course.cause}.", step=course.steps, method="followed"
    )


def require_sound(traces: Traces, course: Course, who: str) -> None:
    """Skipped steps can make a sound script fail, so one that does is computed at every step."""
    if not (course.end == "crashed" or course.not_finite_at):
        return
    if step := course.not_finite_at:
        found = unknown("not_finite", f"cannot be judged: the weights of {who} are not finite at step {step}")
    else:
        found = unfinished(f"cannot be judged to its end: {who}", course, 0)
    if course.has_skipped:
        traces.retry_with_less_made_up(found)
    raise DecidedError(found)


def require_end(traces: Traces, side: Source, trace: Trace, lead: str) -> None:
    """For the side that the others follow. `lead` begins the summary, and names that side last."""
    course, plan = course_of(trace), trace.spec.plan
    if 4 * course.series.get("dropped", np.zeros(1)).sum() > max(_FEW_DROPPED, course.steps):
        summary = f"{lead} leaves out most batches when steps are skipped"
        traces.retry("computes_all", unknown("not_covered", summary, ASK_FOR_LESS))
    asks_for_less = math.isfinite(traces.follow_seconds)
    if course.end == "finished" and course.has_skipped and course.may_stop_early and not side.is_stored:
        # With other steps computed and other answers in the rest, an early stop comes at another step.
        others = replace(replay(course), leading=1, chosen=(), validations=(), varied=True)
        if course_of(traces.one(side, Spec(plan=others))).steps != course.steps:
            summary = f"{lead} stops early when steps are skipped"
            traces.retry("computes_all", unknown("not_covered", summary, ASK_FOR_LESS))
    if course.end == "finished" or (course.end == "stopped" and asks_for_less):
        return
    if side.is_stored and plan:
        summary = f"{lead} has only the first {course.steps:,} steps"
        raise DecidedError(unknown("baseline_incomplete", summary))
    raise DecidedError(unfinished(lead, course, 0))


def unfinished(lead: str, course: Course, steps: int) -> Finding:
    """`steps` are those that it should have taken, if that is known."""
    where = f"after step {course.steps:,}" + (f" of {steps:,}" if steps > course.steps else "")
    if course.end == "crashed":
        return unknown("fails_later", f"{lead} failed {where}: {course.cause}", ASK_FOR_LESS)
    if course.end == "stalled":
        hint = "If it only waits for something, raise --timeout, or `timeout` in a suite."
        return unknown("not_covered", f"{lead} hangs {where}: {course.cause}", hint)
    if course.end == "timeout":
        factor = (
            f" to about {1.2 * steps / max(1, course.steps):.1f} times as much"
            if steps > course.steps
            else ""
        )
        hint = f"To reach the end, raise --timeout{factor}, or `timeout` in a suite."
        return unknown("not_covered", f"{lead} was {course.cause} {where}", hint, ASK_FOR_LESS)
    limit = f"No run is followed past {MOST_STEPS:,} steps. " if course.steps >= MOST_STEPS else ""
    return unknown("not_covered", f"{lead} had not ended {where}", limit + ASK_FOR_LESS)


def _where_it_began(suspect: Suspect, old: Course, new: Course) -> Suspect:
    """A gradient that is edited on one side only shows in skipped steps too, before a computed one."""
    step = int(suspect.place)
    has_single_steps = all(each.last_steps[:step][-1:].tolist() == [step] for each in (old, new))
    if suspect.track.phase != "backward" or "edits" not in old.series or not has_single_steps:
        return suspect
    differs = old.series["edits"][:step] != new.series["edits"][:step]
    first = int(differs.argmax()) + 1
    is_since_last = differs.any() and not np.any(new.series["computed"][first - 1 : step - 1])
    return replace(suspect, since=first) if is_since_last else suspect
