"""Follows two sides through their whole runs, as often as a verdict asks for."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from samestep.common.files import digest
from samestep.measure import planning
from samestep.measure.planning import EVERY, IN_FLOAT64, MOST_STEPS
from samestep.measure.runs import NO_ASSERTIONS, Named, Runs
from samestep.probe.follow import COURSE_VERSION
from samestep.records.course import Course, Followed, Round
from samestep.records.extract_course import extract_course
from samestep.run.job import Follow
from samestep.run.result import Run
from samestep.verify.models import Finding
from samestep.verify.whole_run.inference import judge_inference
from samestep.verify.whole_run.resume import judge_resume
from samestep.verify.whole_run.verdict import Need

Judge = Callable[[Followed], Finding | Need | None]
_CHANGES: dict[str, dict[str, Any]] = {
    "wide": {"wide": True},
    "damped": {"damped": True},
    "computed": {"leading": EVERY.leading, "forwards": EVERY.forwards},
    "further": {},
}
_AFTER_RESUMING = 10
_OLD_BASELINE = "the baseline does not hold them. To add them, delete its .dvc file and make it again"


class Following:
    def __init__(self, runs: Runs, ordinary: Callable[[str], Run], seconds: float) -> None:
        """`ordinary` gives a side's ordinary run. `seconds` is the time that one run may take."""
        self._runs, self._ordinary, self._seconds = runs, ordinary, seconds
        self._whole: dict[str, Course] = {}

    def between(self, sides: Sequence[Named], wide: bool, damped: bool, judge: Judge) -> Followed:
        first = self._scout(sides[0], wide, damped)
        if first.end == "crashed" and not first.steps:
            return Followed(lack=f"the script could not be followed: {first.cause}")
        (first, actual), _ = self._as_planned(sides, first)
        return self._until_decided(Round(expected=first, actual=actual), sides[0], self._anew(sides), judge)

    def against(
        self, stored: list[Course], sides: Sequence[Named], wide: bool, _: bool, judge: Judge
    ) -> Followed:
        """`stored` are a baseline's courses, of which nothing more can be run. `sides` has the one other."""
        [side] = sides

        def beside(plan: Follow, limit: int) -> Round | None:
            wanted = COURSE_VERSION, plan.wide, side[1].dropout
            fitting = [each for each in stored if (each.version, each.plan.wide, each.dropout) == wanted]
            if not fitting:
                return None
            [actual] = self._make([side], fitting[0].plan, min(limit, fitting[0].limit))
            return Round(expected=fitting[0], actual=actual, repeats_actual=True)

        if not (first := beside(Follow(0, wide=wide), MOST_STEPS) or beside(Follow(0), MOST_STEPS)):
            return Followed(lack=_OLD_BASELINE)
        return self._until_decided(first, side, beside, judge)

    def for_baseline(self, side: Named, damped: bool, has_dropout: bool) -> list[Course]:
        """In its own precision, in float64, and there without dropout, as a later comparison may need."""
        own, limit = self._as_planned([side], self._scout(side, False, False))
        undropped = side[0], dataclasses.replace(side[1], dropout=False)
        sides = [side, undropped] if has_dropout else [side]
        wide = self._make(sides, dataclasses.replace(own[0].plan, wide=True, damped=damped), limit)
        whole = [each for each in wide if each.end != "crashed" or each.steps >= own[0].steps]
        known = {"has_true_end": own[0].has_true_end}
        return [each.for_baseline().model_copy(update=known) for each in (*own, *whole) if each.steps]

    def of_inference(self, sides: Sequence[Named]) -> Followed:
        ordinary = self._ordinary(sides[0][0])
        step = planning.step_seconds(ordinary)
        is_short = not step and ordinary["wall_seconds"] < self._seconds
        plan = EVERY if is_short else planning.scouting(step or 1, self._seconds * 3)
        expected, actual = self._make(sides, dataclasses.replace(plan, compiled=True), MOST_STEPS)
        judge = functools.partial(judge_inference, other="")
        return self._until_decided(
            Round(expected=expected, actual=actual), sides[0], self._anew(sides), judge
        )

    def of_resuming(self, side: Named, resumed: Named) -> Followed:
        scout = self._scout(side, False, False)
        if not (step := planning.checkpoint_to_resume(scout, side[1].argv, resumed[1].argv)):
            end = {
                "finished": "before its last step",
                "stopped": f"in the {scout.steps:,} steps that were followed",
            }
            why = end.get(scout.end) or f"before it failed: {scout.cause}"
            return Followed(lack=f"it wrote no checkpoint, outside the writable paths, {why}")
        return self._resume_after(step, scout, side, resumed)

    def _resume_after(self, step: int, scout: Course, side: Named, resumed: Named) -> Followed:
        plan, limit = self._plan(side, scout, step)
        near = range(step, step + _AFTER_RESUMING + 1)
        plan = dataclasses.replace(plan, chosen=tuple(sorted({*plan.chosen, *near})))

        def resume(plan: Follow, limit: int) -> Round | None:
            later = tuple(each - step for each in plan.chosen if each > step)
            with tempfile.TemporaryDirectory(prefix="samestep-checkpoint-") as folder:
                [through] = self._make(
                    [side], dataclasses.replace(plan, keep_in=folder, keep_after=step), limit
                )
                own = dataclasses.replace(plan, leading=plan.leading - step, chosen=later, start_from=folder)
                [actual] = self._make([resumed], own, limit - step)
            through = through.model_copy(update={"plan": plan})
            return (
                Round(expected=through, actual=actual, resumed_after=step) if through.steps > step else None
            )

        if not (first := resume(plan, max(limit, near.stop))):
            return Followed(lack=f"its second run did not get past the checkpoint after step {step}")
        if (written := planning.last_written(first.expected, first.actual, step)) < step:
            return self._resume_after(written, scout, side, resumed)
        return self._until_decided(first, side, resume, judge_resume)

    def _until_decided(
        self, first: Round, repeatable: Named, anew: Callable[[Follow, int], Round | None], judge: Judge
    ) -> Followed:
        rounds, tried = [first], set[tuple[str, int | None, int]]()
        furthest = min(first.expected.limit, first.actual.limit + (first.resumed_after or 0))
        while isinstance(need := judge(Followed(rounds=rounds)), Need):
            last, limit = rounds[-1], min(furthest, need.until or furthest)
            plan = last.expected.plan
            if (key := (need.what, need.until, plan.wide + 2 * plan.damped)) in tried:
                break
            tried.add(key)
            if need.what in ("repeat", "varied"):
                again = dataclasses.replace(plan, again=True, varied=need.what == "varied")
                rounds[-1] = last.model_copy(update={"repeat": self._make([repeatable], again, limit)[0]})
            elif made := anew(dataclasses.replace(plan, **_CHANGES[need.what]), limit):
                rounds += [made] if need.what == "computed" or _gets_as_far(made, last, limit) else []
        return Followed(rounds=rounds)

    def _anew(self, sides: Sequence[Named]) -> Callable[[Follow, int], Round]:
        def make(plan: Follow, limit: int) -> Round:
            expected, actual = self._make(sides, plan, limit)
            return Round(expected=expected, actual=actual)

        return make

    def _scout(self, side: Named, wide: bool, damped: bool) -> Course:
        """A script that cannot bear skipped steps has all computed, for as long as the time lasts."""
        plan = dataclasses.replace(
            planning.scouting(self._step(side, wide), self._seconds), wide=wide, damped=damped
        )
        [scout] = self._make([side], plan, MOST_STEPS)
        can_be_computed = scout.steps * self._step(side, wide) < self._seconds
        if scout.has_skipped and can_be_computed and scout.end != "finished" and scout.steps < MOST_STEPS:
            plan = dataclasses.replace(EVERY, wide=wide, damped=damped)
            [computed] = self._make([side], plan, MOST_STEPS)
            return max(scout, computed, key=lambda each: (each.end == "finished", each.steps))
        return scout

    def _as_planned(self, sides: Sequence[Named], scout: Course) -> tuple[list[Course], int]:
        """Each side's course, and the step that they were to stop after. The first side was scouted."""
        plan, limit = self._plan(sides[0], scout)
        if plan == scout.plan:
            return [scout, *self._make(sides[1:], plan, limit)], limit
        own, *others = self._make(sides, plan, limit)
        is_other_end = own.steps > scout.steps or (own.end == "finished" and own.steps < scout.steps)
        if scout.end == "finished" and is_other_end and own.has_skipped:
            own = own.model_copy(update={"has_true_end": False})
        elif scout.end == "finished" and is_other_end and own.end == "stopped":
            [longer] = self._make(sides[:1], plan, MOST_STEPS)
            if longer.steps > own.steps:
                return self._as_planned(sides, longer)
        return [own, *others], limit

    def _plan(self, side: Named, scout: Course, begin: int = 0) -> tuple[Follow, int]:
        """The plan, and the step to stop after. That leaves room to see a side that goes on for longer."""
        plan = planning.after_scouting(scout, self._step(side, scout.plan.wide), self._seconds, begin)
        return plan, max(2, scout.steps) if scout.end == "stopped" else min(MOST_STEPS, 2 * scout.steps + 10)

    def _step(self, side: Named, wide: bool) -> float:
        return (planning.step_seconds(self._ordinary(side[0])) or 1) * (IN_FLOAT64 if wide else 1)

    def _make(self, sides: Sequence[Named], plan: Follow, limit: int) -> list[Course]:
        keys = [digest(dataclasses.asdict(job), plan.wide, plan.damped, plan.compiled) for _, job in sides]
        known = {key: own for key in keys if (own := self._whole.get(key)) and _stands_in(own, plan, limit)}
        new = {key: side for key, side in zip(keys, sides, strict=True) if key not in known}
        for key, course in zip(new, self._run([*new.values()], plan, limit), strict=True):
            known[key] = course
            if _stands_in(course, plan, limit):
                self._whole[key] = course
        return [known[key].model_copy(update={"plan": plan, "limit": limit}) for key in keys]

    def _run(self, sides: list[Named], plan: Follow, limit: int) -> Iterator[Course]:
        def wanted(side: Named, **fields: Any) -> tuple[Named, dict[str, Any]]:
            # A plan that scouting led to has more to compute, and must still get as far.
            seconds = (
                self._seconds * (1 if limit == MOST_STEPS else 2) + self._ordinary(side[0])["wall_seconds"]
            )
            timeout = min(side[1].timeout, seconds * (2 if plan.wide and limit < MOST_STEPS else 1))
            return side, {"follow": plan, "steps": limit, "timeout": timeout, **fields}

        for side, run in zip(sides, self._runs.make(*map(wanted, sides)), strict=True):
            # Scripts assert their dtypes.
            if plan.wide and run["status"] == "crashed" and "AssertionError" in "".join(run["log_tail"]):
                [run] = self._runs.make(wanted(side, env=side[1].env | NO_ASSERTIONS))
            yield extract_course(run, dataclasses.replace(side[1], follow=plan, steps=limit))


def _stands_in(course: Course, plan: Follow, limit: int) -> bool:
    """Whether it was computed to its end, as it would be by that plan."""
    calls = max((each.validation.calls for each in course.pauses if each.validation), default=0)
    fits = course.steps < min(plan.leading, limit) and calls <= plan.forwards
    is_plain = not (plan.again or plan.keep_in or plan.start_from)
    return fits and is_plain and course.end == "finished" and not course.has_skipped


def _gets_as_far(made: Round, last: Round, limit: int) -> bool:
    """A round that fails, or that runs out of time sooner, would hide what the last one found."""
    pairs = ((made.expected, last.expected), (made.actual, last.actual))
    return all(new.end == "finished" or new.steps >= max(1, min(old.steps, limit)) for new, old in pairs)
