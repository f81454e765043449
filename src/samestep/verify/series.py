"""Figures across cases: speed by topology, and by batch size. Reports hold them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from samestep.common.stored import Stored
from samestep.config.cases import REFERENCE, Case, Side
from samestep.config.matrix import cell_name
from samestep.config.measuring import without
from samestep.records.status import STATUS_WORDS
from samestep.run.job import Topology
from samestep.verify.models import CaseVerdict, SideVerdict


class Point(Stored):
    run: str
    speeds: list[float]
    """Samples a second in each repeat. Empty if the run gave none."""
    average_speed: float | None
    median_speed: float | None
    note: str
    """Why it has no speed, or a disturbed one."""


class ScalingPoint(Point):
    topology: str
    ranks: int
    batch_size_per_device: float
    speedup: float | None
    """Its median speed over that of 1n1g."""
    efficiency: float | None
    """The speedup over the ranks."""


class Scaling(Stored):
    name: str
    """The suite, then the other variables' values and the candidate, if it has them."""
    suite: str
    points: list[ScalingPoint]


class SweepPoint(Point):
    size: int
    epoch_seconds: list[float]
    total_seconds: float | None
    """With start-up and warm-up."""
    peak_bytes: int | None


class Sweep(Stored):
    name: str
    suite: str
    variable: str
    points: list[SweepPoint]
    """Up to the first size that ran out of memory."""
    largest: int | None
    """The largest size that ran."""
    out_of_memory_at: int | None
    """Absent if none did, so that a larger size may fit too."""


class _Run(NamedTuple):
    case: Case
    side: Side
    verdict: SideVerdict

    @property
    def topology(self) -> Topology:
        assert self.side.job.topology
        return self.side.job.topology


def scaling(judged: Iterable[tuple[Case, CaseVerdict]]) -> list[Scaling]:
    tables = []
    for name, runs in _groups(judged, lambda case: "topology" if case.scales else None).items():
        runs.sort(key=lambda run: (run.topology.ranks, run.topology))
        first = runs[0]
        usable = first.topology.ranks == 1 and not first.verdict.disturbed
        base = _point(first).median_speed if usable else None
        tables.append(Scaling(name=name, suite=first.case.suite, points=[_scaled(run, base) for run in runs]))
    return tables


def sweeps(judged: Iterable[tuple[Case, CaseVerdict]]) -> list[Sweep]:
    return [_sweep(name, runs) for name, runs in _groups(judged, lambda case: case.swept).items()]


def _sweep(name: str, runs: list[_Run]) -> Sweep:
    full = next((i for i, run in enumerate(runs) if run.verdict.record.status == "out_of_memory"), None)
    points = [_swept(run) for run in (runs if full is None else runs[: full + 1])]
    return Sweep(
        name=name,
        suite=runs[0].case.suite,
        variable=runs[0].case.swept or "",
        points=points,
        largest=max((point.size for point in points if point.speeds), default=None),
        out_of_memory_at=None if full is None else points[-1].size,
    )


def _groups(
    judged: Iterable[tuple[Case, CaseVerdict]], axis_of: Callable[[Case], str | None]
) -> dict[str, list[_Run]]:
    groups = defaultdict(list)
    for case, verdict in judged:
        if axis := axis_of(case):
            rest = cell_name(without(case.variables, axis))
            for side, outcome in zip(case.sides, verdict.sides, strict=True):
                parts = [case.suite, rest] if len(case.variables) > 1 else [case.suite]
                parts += [] if side.name == REFERENCE else [side.name]
                groups[".".join(parts)].append(_Run(case, side, outcome))
    return groups


def _point(run: _Run) -> Point:
    record, timing = run.verdict.record, run.verdict.record.timing
    steps = (timing.repeat_step_seconds or [timing.mean_step_seconds]) if timing else []
    speeds = [(run.side.samples_per_step or 0) / seconds for seconds in steps]
    notes = [] if record.status == "ok" else [STATUS_WORDS[record.status]]
    if record.status == "skipped":
        notes = [f"skipped: {record.cause}"]
    notes += ["disturbed by other processes on its GPUs"] if record.is_disturbed else []
    average, median = (statistics.fmean(speeds), statistics.median(speeds)) if speeds else (None, None)
    run_id, note = run.case.run_id(run.side), ", ".join(notes)
    return Point(run=run_id, speeds=speeds, average_speed=average, median_speed=median, note=note)


def _scaled(run: _Run, base: float | None) -> ScalingPoint:
    point, ranks = _point(run), run.topology.ranks
    speedup = point.median_speed / base if point.median_speed and base and not run.verdict.disturbed else None
    return ScalingPoint(
        **point.model_dump(),
        topology=str(run.topology),
        ranks=ranks,
        batch_size_per_device=(run.side.samples_per_step or 0) / ranks,
        speedup=speedup,
        efficiency=speedup and speedup / ranks,
    )


def _swept(run: _Run) -> SweepPoint:
    case, _, verdict = run
    epochs, total = [], None
    if timing := verdict.record.timing:
        length = len(timing.step_seconds) // case.epochs
        epochs = [math.fsum(timing.step_seconds[i * length :][:length]) for i in range(case.epochs)]
        total = (timing.startup_seconds or 0) + math.fsum([*timing.warmup_seconds, *epochs])
    size, peak = int(str(case.variables[case.swept or ""])), verdict.record.peak_bytes if timing else None
    point = _point(run).model_dump()
    return SweepPoint(**point, size=size, epoch_seconds=epochs, total_seconds=total, peak_bytes=peak)
