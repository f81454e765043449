"""Makes the further runs that a comparison needs: in float64, and in open loop where that does not decide."""

import dataclasses
from collections.abc import Callable
from typing import Any

from samestep.config.cases import REFERENCE, Case
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import obligations
from samestep.measure.doubling import Doubling
from samestep.measure.runs import Named, Runs
from samestep.records.extract_trace import extract_trace
from samestep.records.models import Record
from samestep.records.trace import NO_TRACE, Calibrated, Obstacle, Trace, TracePair, TraceResult
from samestep.run.job import OpenLoop
from samestep.run.result import Run
from samestep.verify.baselines import StoredBaseline
from samestep.verify.double.verdict import Need, judge_doubles
from samestep.verify.numerics import needs_traces
from samestep.verify.openloop.calibration import calibrate
from samestep.verify.openloop.matching import renames
from samestep.verify.openloop.verdict import judge_traces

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
        self._runs = Runs(launch_all)
        self._doubling = Doubling(self._runs, ordinary)

    def for_case(self, case: Case, evidence: Evidence) -> dict[str, TracePair]:
        """The traces that the case's obligations need, by their keys."""
        pairs = {}
        for obligation in obligations(case):
            side = obligation.side
            record, named = evidence.record(side.name), (side.name, side.job)
            if obligation.kind == "reference" and not obligation.tolerance:
                if needs_traces(*(records := (evidence.record(REFERENCE), record))):
                    pairs[obligation.key] = self._between([(REFERENCE, case.sides[0].job), named], records)
            elif baselines := evidence.baselines_for(obligation):
                baseline = baselines.nearest(record)
                if baseline and needs_traces(baseline.record, record):
                    pairs[obligation.key] = self._against_baseline(baseline, named)
        return pairs

    def for_baseline(self, side: Named) -> Calibrated:
        """With a trace too, for a later run that cannot be made in float64."""
        return Calibrated(widened=self._doubling.for_baseline(side), trace=self._calibrated(side))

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
