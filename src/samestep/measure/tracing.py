"""Makes the open-loop runs that a comparison needs, and no others."""

import dataclasses
from collections.abc import Callable

from samestep.common.files import digest
from samestep.config.cases import REFERENCE, Case
from samestep.judge.evidence import Evidence
from samestep.judge.obligations import obligations
from samestep.records.extract_trace import extract_trace
from samestep.records.trace import Obstacle, Trace, TracePair, TraceResult
from samestep.run.job import Job, OpenLoop
from samestep.run.result import Run
from samestep.verify.numerics import needs_traces
from samestep.verify.openloop.calibration import calibrate
from samestep.verify.openloop.matching import renames

Named = tuple[str, Job]
"""A side's name, and its job."""


def trace_label(job: Job) -> str:
    """The words that follow a run's name in a line of progress."""
    if not job.open_loop:
        return ""
    kind = {"plain": "", "repeat": ", repeated", "jitter": ", jittered"}[job.open_loop.kind]
    return f" in open loop{kind}{', renamed' if job.open_loop.renames else ''}"


class Tracing:
    def __init__(self, launch_all: Callable[[list[Named]], list[Run]]) -> None:
        """`launch_all` may run the jobs that it is given at the same time."""
        self._launch_all = launch_all
        self._made: dict[str, TraceResult] = {}

    def for_case(self, case: Case, evidence: Evidence) -> dict[str, TracePair]:
        """The traces that the case's obligations need, by their keys."""
        pairs = {}
        for obligation in obligations(case):
            side = obligation.side
            record, named = evidence.record(side.name), (side.name, side.job)
            if obligation.kind == "reference" and not obligation.tolerance:
                if needs_traces(evidence.record(REFERENCE), record):
                    pairs[obligation.key] = self.between((REFERENCE, case.sides[0].job), named)
            elif baselines := evidence.baselines_for(obligation):
                baseline = baselines.nearest(record)
                if baseline and baseline.trace and needs_traces(baseline.record, record):
                    pairs[obligation.key] = self.against(baseline.trace, named)
        return pairs

    def between(self, reference: Named, candidate: Named) -> TracePair:
        self._traces([(reference, OpenLoop()), (candidate, OpenLoop())])
        return self.against(self.calibrated(reference), candidate)

    def against(self, expected: TraceResult, side: Named) -> TracePair:
        if isinstance(expected, Obstacle):
            return TracePair(expected=expected, actual=expected)
        [actual] = self._traces([(side, OpenLoop())])
        # The signal goes by name, so a side whose names differ must run again under the expected ones.
        names = renames(expected, actual) if isinstance(actual, Trace) else {}
        if isinstance(actual, Trace) and actual.bits < expected.bits:
            actual = self.calibrated(side, names)
        elif names:
            [actual] = self._traces([(side, OpenLoop(renames=names))])
        return TracePair(expected=expected, actual=actual)

    def calibrated(self, side: Named, names: dict[str, str] | None = None) -> TraceResult:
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
        jobs = [
            (name, dataclasses.replace(job, open_loop=how, timed=False, repeats=1))
            for (name, job), how in wanted
        ]
        keys = [digest(dataclasses.asdict(job)) for _, job in jobs]
        new = {key: job for key, job in zip(keys, jobs, strict=True) if key not in self._made}
        for (key, (_, job)), run in zip(new.items(), self._launch_all([*new.values()]), strict=True):
            self._made[key] = extract_trace(run, job.steps)
        return [self._made[key] for key in keys]
