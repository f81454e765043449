"""Places a late divergence: the step within its block, and then the field, the layer and the line."""

from dataclasses import dataclass, replace

import numpy as np

from samestep.judge.plan.traces import Traces, course_of, replay
from samestep.records.course import Course
from samestep.records.trace import Trace
from samestep.run.spec import Spec
from samestep.verify.models import Finding
from samestep.verify.origin import Looks
from samestep.verify.thresholds import LOOK_ROOM, SAME_TENSOR
from samestep.verify.whole_run.generation import Difference, Generated
from samestep.verify.whole_run.search import Search, Suspect, floor_of
from samestep.verify.whole_run.tracks import OTHER_LABELS, TOKENS, tracks

_SHOWN_BY_TENSORS = ("integers", "floats", "labels", "saved", "validation integers", "validation floats")


@dataclass(frozen=True)
class Placing:
    traces: Traces
    runs: list[Trace]
    suspect: Suspect

    def narrowed(self, proven: int) -> "Placing":
        """Where only a block's means were kept, both sides run again and keep its steps one by one."""
        first, last = self.suspect.steps
        if first == last or any(each.is_stored for each in self.traces.sides):
            return self
        plan = replace(replay(course_of(self.runs[0])), last=last + 1, singly=(first, last))
        runs = self.traces.get(
            [
                (side, replace(run.spec, plan=plan))
                for side, run in zip(self.traces.sides, self.runs, strict=True)
            ]
        )
        found = Search(course_of(runs[0]), course_of(runs[1]), proven, runs[0].spec).first()
        is_inside = found and found.is_clear and first <= found.place <= last
        return Placing(self.traces, runs, found) if found and is_inside else self

    def focused(self, side: int) -> Spec | None:
        """That side's run, with a list of what it computes there. None if no such list can tell more."""
        track, spec, place = self.suspect.track, self.runs[side].spec, self.suspect.place
        # Weights that were changed between two computed steps spoil every operator.
        is_shown = (track.kind == "computed" and track.name != "used weights") or track.name.startswith(
            _SHOWN_BY_TENSORS
        )
        if not is_shown or spec.driven or any(each.is_stored for each in self.traces.sides):
            return None
        difference = self.of_tokens()
        # Other micro-batches make other tensors.
        if len({course_of(each).shapes for each in self.runs}) > 1 and not (
            difference or track.phase == "saving"
        ):
            return None
        if len(set(self.suspect.steps)) > 1 or (difference and not difference.is_in_logits):
            return None
        token = (difference.token.old, difference.token.new)[side].place if difference else None
        step = int(place) if place % 1 else int(place) - 1
        plan = replay(course_of(self.runs[0])) if not spec.plan or spec.plan.budget else spec.plan
        return replace(spec, focus=step, token=token, compiled=False, plan=replace(plan, last=step + 2))

    def of_tokens(self) -> Difference | None:
        if self.suspect.track.name != TOKENS:
            return None
        after = int(self.suspect.place)
        old, new = (next(own for own in course_of(each).pauses if own.after == after) for each in self.runs)
        return Generated(old, new).first_difference()

    def added_to(self, found: Finding, made: Spec | None = None) -> Finding:
        """`made` is a run of the expected side that has this focus already."""
        if difference := self.of_tokens():
            found = found.model_copy(
                update={"sequence": difference.token.sequence, "token": difference.token.number}
            )
        old, new = made or self.focused(0), self.focused(1)
        if not (old and new and found.phase):
            return found
        runs = self.traces.get([*zip(self.traces.sides, (old, new), strict=True)])
        if not (runs[0].course and runs[1].course):
            return found
        limit = self._limit(runs[0].course, runs[1].course)
        looks = Looks(runs[0].look, runs[1].look, limit)
        if found.phase == "forward" and looks.has_other_labels():
            found = as_other_labels(found)
        assert found.phase
        is_clear = limit < self.suspect.error or self.suspect.track.kind == "exact"
        return looks.place(found.phase, bool(difference)).added_to(found) if is_clear else found

    def _limit(self, old: Course, new: Course) -> float:
        """How far rounding has set the sides apart by then."""
        numbers = (each for each in tracks(old, new) if each.name in ("loss", "outputs pattern"))
        errors = np.concatenate([[0], *(each.before(self.suspect.place).errors for each in numbers)])
        # A loss that is merely scaled is off by far more.
        grown = LOOK_ROOM * errors[errors < self.suspect.error / LOOK_ROOM].max(initial=0)
        return max(SAME_TENSOR, float(grown), floor_of(old, new, self.runs[0].spec))


def as_other_labels(found: Finding) -> Finding:
    """For a loss that differs although the outputs do not."""
    details = [*(each for each in found.details if "targets" not in each), OTHER_LABELS]
    summary = found.summary.replace(" in forward ", " in data ")
    return found.model_copy(
        update={"phase": "data", "tensor": "labels", "summary": summary, "details": details}
    )
