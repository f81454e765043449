"""Looks up the runs that a verdict needs, and says which are still to be made."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from samestep.records.course import Course
from samestep.records.sketches import Distance, distance
from samestep.records.trace import Trace
from samestep.run.spec import ALL_CALLS, MOST_STEPS, Fed, Plan, Spec
from samestep.verify.models import Finding, unknown
from samestep.verify.thresholds import FP32_BITS

Wanted = list[tuple[str, Spec]]
"""Runs to make, each with its side's name."""

# The seconds that a run may spend on computing steps, where no time for following is set.
BUDGET = 90


class MissingError(Exception):
    def __init__(self, wanted: Wanted, meanwhile: Finding | None = None) -> None:
        """`meanwhile` is what is known without them, if they would only say more."""
        self.wanted, self.meanwhile = wanted, meanwhile


class LackingError(Exception):
    """A baseline does not hold the run, and nothing more can be run of it."""


class DecidedError(Exception):
    """Ends the search with this finding."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class _RetryError(Exception):
    def __init__(self, **changes: Any) -> None:
        self.changes = changes


@dataclass(frozen=True)
class Source:
    """All that was run of a side, or all that a baseline holds."""

    name: str
    traces: Sequence[Trace]
    is_stored: bool = False


@dataclass(frozen=True)
class Traces:
    sides: tuple[Source, ...]
    """The expected side comes first. The others compute the steps that it did."""
    follow_seconds: float
    """Infinite to go to the end, and 0 for the first steps only."""
    remedies: bool = True
    deterministic: bool = False
    stands_still: bool = False
    computes_all: bool = False
    """These three are turned on by `retry`."""
    why_not_float64: str = ""
    """Set by `retry_in_float32`."""
    also_computed: tuple[int, ...] = ()
    """Set by `retry_computing`."""
    used: dict[int, tuple[Source, Trace]] = field(default_factory=dict)

    @property
    def live(self) -> Source:
        """The side that is run where either would do."""
        return next((each for each in self.sides if not each.is_stored), self.sides[0])

    @property
    def width(self) -> int:
        """A baseline's. Or else 64, until that is void, or a run lacks the memory although it is lean."""
        stored = [each.spec for side in self.sides if side.is_stored for each in side.traces]
        if widths := [each.width for each in stored if each.wide]:
            return min(widths)
        return 32 if self.why_not_float64 or any(each.spec.lean for each in self._too_large()) else 64

    def _too_large(self) -> list[Trace]:
        return [each for side in self.sides for each in side.traces if each.spec.wide and each.lacked_memory]

    def decide(self, judge: Callable[["Traces"], Finding]) -> Finding:
        """What `judge` finds, after any retries, with the starts that it took."""
        try:
            found = judge(self)
        except _RetryError as retry:
            return replace(self, **retry.changes).decide(judge)
        except DecidedError as decided:
            found = decided.finding
        if self.deterministic:
            found = found.with_details(
                "It does not repeat itself, so deterministic algorithms were turned on."
            )
        given_up = {
            id(each): (side, each)
            for side in self.sides
            for each in side.traces
            if each.spec.wide and (each.lacked_memory or each.spec.width != self.width)
        }
        starts = sum(trace.starts for side, trace in (given_up | self.used).values() if not side.is_stored)
        return found.model_copy(update={"starts": starts})

    def retry(self, setting: str, otherwise: Finding) -> NoReturn:
        """Retries with that field on. If that was tried, or a side is a baseline, ends with `otherwise`."""
        if getattr(self, setting) or any(each.is_stored for each in self.sides):
            raise DecidedError(otherwise)
        raise _RetryError(**{setting: True})

    def retry_with_less_made_up(self, otherwise: Finding) -> NoReturn:
        """For a script that fails when steps are skipped. It may only be the stand-ins' spikes or counts."""
        self.retry("computes_all" if self.stands_still else "stands_still", otherwise)

    def retry_computing(self, steps: Sequence[int]) -> None:
        """Retries once, with those steps computed too. Returns if a side is a baseline."""
        if steps and not self.also_computed and not any(each.is_stored for each in self.sides):
            raise _RetryError(also_computed=tuple(steps))

    def retry_in_float32(self, why: str) -> None:
        """For runs in float64 that are void. Returns unless a side computes in half, or may call kernels."""
        if self.width < 64 or any(each.is_stored for each in self.sides):
            return
        if any(
            each.dtypes or (each.sketches and each.sketches.bits < FP32_BITS) for each in self.made(Spec())
        ):
            raise _RetryError(why_not_float64=why)

    def has(self, side: Source, spec: Spec) -> bool:
        return not side.is_stored or bool(self._find(side, spec))

    def made(self, spec: Spec) -> list[Trace]:
        """Of the sides that have that run already."""
        return [*filter(None, (self._find(side, spec) for side in self.sides))]

    def one(self, side: Source, spec: Spec) -> Trace:
        return self.get([(side, spec)])[0]

    def each(self, spec: Spec) -> list[Trace]:
        return self.get([(side, spec) for side in self.sides])

    def get(self, wanted: Sequence[tuple[Source, Spec]]) -> list[Trace]:
        found = [(side, spec, self._find(side, spec)) for side, spec in wanted]
        if any(side.is_stored and not trace for side, _, trace in found):
            raise LackingError
        # A wide run must know the dtypes that the ordinary one gives its kernels.
        if unseen := [side for side, spec, trace in found if spec.wide and not trace and not side.traces]:
            raise MissingError([(side.name, self._to_run(side, Spec())) for side in unseen])
        if missing := [(side.name, self._to_run(side, spec)) for side, spec, trace in found if not trace]:
            raise MissingError(missing)
        for side, spec, trace in found:
            if trace and trace.refusal:
                run = " ".join([f"the run of {side.name}", ", ".join(spec.words())]).rstrip()
                summary = "cannot be judged: a run could not write its files"
                raise DecidedError(
                    unknown("write_refused", summary, f"Protection stopped {run}: {trace.refusal}.")
                )
        return [trace for *_, trace in found if trace]

    def distance(self, side: Source, spec: Spec) -> Distance | None:
        """How far the run is from the one that it alters. None if either of them failed."""
        if (altered := self.one(side, spec)).distance or altered.failure:
            return altered.distance
        found = self.between(self.one(side, base_of(spec)), altered)
        if not (found and altered.double):
            return found
        # A kernel in half makes a side coarser, although its products and weights do not show that.
        bits = min([found.bits, *(each.own_bits for each in altered.double.kernels)])
        return found.model_copy(update={"bits": bits})

    @staticmethod
    def between(own: Trace, altered: Trace) -> Distance | None:
        if not (own.sketches and altered.sketches):
            return None
        steps = len(own.sketches.losses)
        is_whole = own.sketches.is_whole(steps) and altered.sketches.is_whole(steps)
        return distance(own.sketches, altered.sketches) if is_whole else None

    def follow(self, spec: Spec) -> None:
        """Has the runs go on to the end at once, so that they need not be started a second time."""
        if self.follow_seconds:
            with contextlib.suppress(LackingError):
                self.followed(spec)

    def followed(self, spec: Spec) -> list[Trace]:
        """Each side's whole run. A baseline's may be damped or without dropout although the spec is not."""
        first, *others = self.sides
        if first.is_stored:
            leader = self._stored_course(first, spec)
        elif spec == Spec():
            leader = self._leader(first)
        else:
            plan = replay(course_of(self.followed(Spec())[0]))
            return self.get(
                [
                    (first, replace(spec, plan=plan, names=())),
                    *((each, replace(spec, plan=plan)) for each in others),
                ]
            )
        same = replace(leader.spec, plan=replay(course_of(leader)), names=spec.names)
        return [leader, *self.get([(side, same) for side in others])]

    def _leader(self, side: Source) -> Trace:
        """The run that chooses what to compute. It is made again for steps that proved to matter."""
        seconds = self.follow_seconds if math.isfinite(self.follow_seconds) else 0
        plan = Plan(seconds=seconds, budget=seconds or BUDGET, stands_still=self.stands_still)
        first = self.one(side, Spec(plan=Plan(seconds=seconds) if self.computes_all else plan))
        if not (first.course and first.course.end in ("finished", "stopped")):
            return first
        plan, more = replay(first.course), [*first.course.missed, *self.also_computed]
        return self.one(side, Spec(plan=plan.also_computing(more))) if more else first

    def _stored_course(self, side: Source, spec: Spec) -> Trace:
        fitting = [
            each
            for each in side.traces
            if each.course
            and (each.spec.wide, each.spec.driven) == (spec.wide, spec.driven)
            and each.spec.damped >= spec.damped
            and each.spec.dropout <= spec.dropout
        ]
        if not fitting:
            raise LackingError
        return min(fitting, key=lambda each: (each.spec.damped, not each.spec.dropout))

    def _find(self, side: Source, spec: Spec) -> Trace | None:
        wanted = kind_of(self._as_needed(spec))
        for trace in side.traces:
            kind = kind_of(trace.spec)
            if (replace(kind, deterministic=wanted.deterministic) if side.is_stored else kind) != wanted:
                continue
            if _serves(trace, spec.plan):
                self.used[id(trace)] = side, trace
                can_be_leaner = trace.spec.wide and not (trace.spec.lean or side.is_stored)
                if not (_has_asserted(trace) or (trace.lacked_memory and can_be_leaner)):
                    return trace
        return None

    def _to_run(self, side: Source, spec: Spec) -> Spec:
        # Scripts assert their dtypes. The ordinary run has passed those assertions.
        asserts = spec.wide and any(map(_has_asserted, side.traces))
        dtypes = next((each.dtypes for each in side.traces if each.dtypes), {}) if spec.wide else {}
        is_lean = spec.wide and bool(self._too_large())
        own = replace(self._as_needed(spec), assertions=not asserts, lean=is_lean)
        return replace(own, dtypes=tuple(sorted(dtypes.items())))

    def _as_needed(self, spec: Spec) -> Spec:
        width = self.width if spec.wide else Spec.width
        return replace(spec, deterministic=spec.deterministic or self.deterministic, width=width)


def base_of(spec: Spec) -> Spec:
    """The run that this one alters."""
    if spec.jitter or spec.again:
        return replace(spec, jitter=0, again=False, focus=None, token=None, plan=None)
    return replace(spec, wide=False, plan=None)


def course_of(trace: Trace) -> Course:
    if not trace.course:
        raise DecidedError(
            unknown("no_evidence", "cannot be judged: the evidence of its later steps is missing")
        )
    return trace.course


def replay(course: Course) -> Plan:
    """The plan that computes the same steps. It leaves room to see a side that goes on for longer."""
    last = (
        2 * course.steps + 10
        if course.end == "finished"
        else max(2, course.steps + (course.end == "crashed"))
    )
    if not course.steps:
        return replace(course.plan, last=MOST_STEPS, tokens=course.plan.tokens or _generated(course))
    return replace(course.plan, last=min(MOST_STEPS, last), expected_steps=course.steps)


def _generated(course: Course) -> tuple[Fed, ...]:
    return tuple(
        (
            tuple(own.prompt),
            tuple(each.token for each in own.predictions if each.token is not None),
            any(each.peak for each in own.predictions),
        )
        for pause in course.pauses
        for own in pause.sequences
    )


def kind_of(spec: Spec) -> Spec:
    return replace(spec, plan=None, assertions=True, lean=False, dtypes=())


def _has_asserted(trace: Trace) -> bool:
    return trace.has_asserted and trace.spec.wide and trace.spec.assertions


def _serves(trace: Trace, plan: Plan | None) -> bool:
    """Whether it shows what a run by that plan would."""
    own, course = trace.spec.plan, trace.course
    if own == plan:
        return True
    if not own or any(each and (each.varied or each.keep_after or each.resumes) for each in (own, plan)):
        return False
    if not plan:  # What stops a follower, such as a CUDA graph, need not stop a run without one.
        return bool(trace.sketches or trace.double or trace.distance or (trace.failure and trace.spec.wide))
    if not course or course.end != "finished" or course.steps >= plan.last:
        return False
    computes_all = plan.leading > course.steps and not plan.validations and plan.forwards == ALL_CALLS
    if (own.surge, own.tokens) != (plan.surge, plan.tokens):
        return False
    is_same = replace(course.plan, last=plan.last) == plan
    is_as_good = bool(plan.budget) and (own.stands_still == plan.stands_still or not course.has_skipped)
    return is_as_good or is_same or (computes_all and not course.has_skipped)
