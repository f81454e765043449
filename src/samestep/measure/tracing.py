"""Makes the further runs that a comparison needs: in float64, in open loop, and to the end of the run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from samestep.config.cases import REFERENCE, Case
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import Obligation, obligations
from samestep.measure.doubling import Doubling
from samestep.measure.following import Following, Judge
from samestep.measure.profiling import counting
from samestep.measure.runs import Named, RefusedError, Runs
from samestep.records.course import Followed
from samestep.records.extract_trace import extract_trace
from samestep.records.models import Record
from samestep.records.trace import NO_TRACE, Calibrated, Obstacle, Trace, TracePair, TraceResult
from samestep.records.work import Work, extract_profile
from samestep.run.job import OpenLoop
from samestep.run.result import Run
from samestep.verify.baselines import StoredBaseline
from samestep.verify.double.verdict import Need, judge_doubles
from samestep.verify.numerics import compare_runs, needs_traces
from samestep.verify.openloop.calibration import calibrate
from samestep.verify.openloop.matching import renames
from samestep.verify.openloop.verdict import judge_traces
from samestep.verify.whole_run.verdict import judge_whole_run

# For open loop: why it was inconclusive, the change to both jobs, and the field that records it.
_REMEDIES: list[tuple[str, dict[str, Any], str]] = [
    ("nondeterministic", {"deterministic": True}, "made_deterministic"),
    ("dropout_differs", {"dropout": False}, "dropout_turned_off"),
]


class Tracing:
    def __init__(
        self, launch_all: Callable[[list[Named]], list[Run]], ordinary: Callable[[str], Run]
    ) -> None:
        """`ordinary` gives a side's ordinary run."""
        self._runs, self._ordinary = Runs(launch_all), ordinary
        self._doubling = Doubling(self._runs, ordinary)

    def for_case(self, case: Case, evidence: Evidence) -> dict[str, TracePair]:
        """The traces that the case's obligations need, by their keys."""
        following = Following(self._runs, self._ordinary, case.follow_seconds)
        pairs = {}
        for each in obligations(case):
            try:
                pairs[each.key] = self._for(each, evidence, following)
            except RefusedError as error:
                pairs[each.key] = TracePair(refusal=str(error))
        return {key: pair for key, pair in pairs.items() if pair}

    def for_baseline(self, side: Named, follow_seconds: float) -> Calibrated:
        """With a trace too, for a later run that cannot be made in float64."""
        widened, following = (
            self._doubling.for_baseline(side),
            Following(self._runs, self._ordinary, follow_seconds),
        )
        courses = (
            following.for_baseline(side, bool(widened.damped), bool(widened.undropped))
            if follow_seconds
            else []
        )
        return Calibrated(
            widened=widened, trace=self._calibrated(side), courses=courses, work=self._work(side)
        )

    def _for(self, obligation: Obligation, evidence: Evidence, following: Following) -> TracePair | None:
        side, baselines = obligation.side, evidence.baselines_for(obligation)
        record, named = evidence.record(side.name), (side.name, side.job)
        if obligation.kind == "resume" and side.resumed and record.status == "ok":
            return TracePair(followed=following.of_resuming(named, (side.name, side.resumed)))
        if obligation.kind == "work":
            return self._work_of_both(obligation, evidence) if record.status == "ok" else None
        if obligation.kind == "reference" and not obligation.tolerance:
            sides, expected = [(REFERENCE, obligation.case.sides[0].job), named], evidence.record(REFERENCE)
            if side.infers:
                has_run = obligation.is_followed and {expected.status, record.status} <= {"ok", "empty"}
                return TracePair(followed=following.of_inference(sides)) if has_run else None
            pair = self._between(sides, (expected, record)) if needs_traces(expected, record) else None
            return _followed(obligation, pair, expected, record, sides, following.between)
        if baselines and (baseline := baselines.nearest(record)):
            pair = self._against_baseline(baseline, named) if needs_traces(baseline.record, record) else None
            follow = functools.partial(following.against, baseline.courses)
            return _followed(obligation, pair, baseline.record, record, [named], follow)
        return None

    def _work_of_both(self, obligation: Obligation, evidence: Evidence) -> TracePair | None:
        side, expected = obligation.side, None
        if not obligation.case.has_baseline(side):
            is_sound = evidence.record(REFERENCE).status == "ok"
            expected = self._work((REFERENCE, obligation.case.sides[0].job)) if is_sound else None
        return TracePair(work=(expected, self._work((side.name, side.job))))

    def _work(self, side: Named) -> Work | None:
        profile = extract_profile(*self._runs.make((side, counting(until=side[1].steps))))
        return profile.work if profile else None

    def _between(self, sides: list[Named], records: tuple[Record, Record]) -> TracePair:
        pair = TracePair(widened=self._doubling.compare(*sides))
        if not _needs_open_loop(pair):
            return pair
        pair = self._in_open_loop(pair, sides)
        for reason, change, remedy in _REMEDIES if sides[1][1].remedies else ():
            if judge_traces(pair, records, "").reason == reason:
                sides = [(name, dataclasses.replace(job, **change)) for name, job in sides]
                pair = self._in_open_loop(pair.model_copy(update={remedy: True}), sides)
        return pair

    def _in_open_loop(self, pair: TracePair, sides: list[Named]) -> TracePair:
        self._traces([(side, OpenLoop()) for side in sides])  # Together, where there is room for that.
        expected = self._calibrated(sides[0])
        return pair.model_copy(update={"expected": expected, "actual": self._beside(expected, sides[1])})

    def _against_baseline(self, baseline: StoredBaseline, side: Named) -> TracePair:
        pair = TracePair(widened=baseline.widened and self._doubling.compare(baseline.widened, side))
        if not _needs_open_loop(pair):
            return pair
        expected = baseline.trace or NO_TRACE
        return pair.model_copy(update={"expected": expected, "actual": self._beside(expected, side)})

    def _beside(self, expected: TraceResult, side: Named) -> TraceResult:
        if isinstance(expected, Obstacle):
            return expected
        [actual] = self._traces([(side, OpenLoop())])
        # The signal goes by name, so a side whose names differ must run again under the expected ones.
        names = renames(expected, actual) if isinstance(actual, Trace) else {}
        if isinstance(actual, Trace) and actual.bits < expected.bits:
            actual = self._calibrated(side, names)
        elif names:
            [actual] = self._traces([(side, OpenLoop(renames=names))])
        return actual

    def _calibrated(self, side: Named, names: dict[str, str] | None = None) -> TraceResult:
        settings = OpenLoop(renames=names or {})
        [plain] = self._traces([(side, settings)])
        if isinstance(plain, Obstacle):
            return plain
        kinds = [dataclasses.replace(settings, kind=kind, bits=plain.bits) for kind in ("repeat", "jitter")]
        repeat, jitter = self._traces([(side, kind) for kind in kinds])
        if isinstance(repeat, Obstacle):
            return repeat
        return jitter if isinstance(jitter, Obstacle) else calibrate(plain, repeat, jitter)

    def _traces(self, wanted: list[tuple[Named, OpenLoop]]) -> list[TraceResult]:
        runs = self._runs.make(*((side, {"open_loop": how}) for side, how in wanted))
        return [extract_trace(run, job.steps) for run, ((_, job), _) in zip(runs, wanted, strict=True)]


def _needs_open_loop(pair: TracePair) -> bool:
    found = judge_doubles(*pair.widened, "") if pair.widened else Need("open_loop", "")
    return isinstance(found, Need) and found.what == "open_loop"


def _followed(
    obligation: Obligation,
    pair: TracePair | None,
    expected: Record,
    actual: Record,
    sides: list[Named],
    follow: Callable[[Sequence[Named], bool, bool, Judge], Followed],
) -> TracePair | None:
    """If the first steps agree, the sides are followed with the remedies that those needed."""
    if not obligation.is_followed or expected.log or actual.log or actual.step_is != "optimizer":
        return pair
    if not (first := compare_runs(expected, actual, "", pair)).agrees:
        return pair
    pair = pair or TracePair()
    own = pair.widened[1] if pair.widened else None
    remedies: dict[str, Any] = {"deterministic": True} if pair.made_deterministic else {}
    remedies |= {"dropout": False} if pair.dropout_turned_off or (own and own.undropped) else {}
    sides = [(name, dataclasses.replace(job, **remedies)) for name, job in sides]
    judge = functools.partial(judge_whole_run, first, proven=actual.steps, other="")
    followed = follow(sides, first.method == "float64", bool(own and own.damped), judge)
    return pair.model_copy(update={"followed": followed})
