"""Times a case's candidates, and keeps their pairs for as long as the ordinary runs stand."""

import dataclasses
from pathlib import Path

from pydantic import ValidationError

from samestep.common import paths
from samestep.common.files import digest
from samestep.common.stored import Stored
from samestep.config.cases import Case, Side
from samestep.measure import timing
from samestep.pipeline import proofs, runs
from samestep.pipeline.plan import Plan
from samestep.records.measurement import SIDES, Measurement
from samestep.records.models import Record
from samestep.report import progress
from samestep.report.text import label, say
from samestep.run.pair import Pair
from samestep.verify.models import CaseVerdict
from samestep.verify.speed.case import with_speed


class _Kept(Stored):
    format_version: int = 1
    origin: str
    measurement: Measurement


def time_case(root: Path, plan: Plan, case_id: str) -> None:
    case, verdict = plan.cases[case_id], CaseVerdict.read(root / paths.VERDICT.format(case=case_id))
    made = {side.name: _measure(root, case, side, verdict.records()) for side in case.sides if side.speed}
    with_speed(case, verdict, made).write(root / plan.final_verdict(case))
    if all(map(_stands, made.values())):
        proofs.keep(root, proofs.of_timed_verdict(root, case), [plan.final_verdict(case)])


def _stands(measurement: Measurement) -> bool:
    return not (measurement.failure or measurement.is_disturbed)


def _measure(root: Path, case: Case, side: Side, records: dict[str, Record]) -> Measurement:
    sides, demands, run_id = [case.sides[0], side], side.speed, case.run_id(side)
    assert demands
    if any(records[each.name].status != "ok" for each in sides):
        return Measurement()
    printed = [log.step_times if (log := records[each.name].log) else [] for each in sides]
    if not side.is_run:
        pairs = [Pair.of_means([*times]) for times in zip(*printed, strict=False)]
        return Measurement(method="logs", pairs=pairs or [Pair.of_means([(0, 0), (0, 0)])])
    jobs = [each.timed_job or each.job for each in sides]
    # Gates, the margin and the time allowed are not in it: the same pairs can answer to new ones.
    origin = digest(
        [records[each.name].started_at for each in sides],
        [{**dataclasses.asdict(job), "timeout": None} for job in jobs],
        [demands.turns, demands.steady_allocator, demands.warmup],
        [each.log and dataclasses.asdict(each.log) for each in sides],
    )
    file = root / paths.RUN.format(run=f"{run_id}+speed")
    earlier = _earlier(file, origin)
    if not timing.wants_more(earlier, demands):
        return earlier
    say(f"time   {label(run_id)}, for at most {demands.max_seconds:g} s")
    logs = [root / paths.RUN_LOG.format(run=f"{run_id}+speed-{name}") for name in SIDES]

    def from_logs() -> Pair:
        from samestep.records.extract_log import step_times

        return Pair.of_means([step_times(*each, case.warmup) for each in zip(logs, sides, strict=True)])

    with runs.cleaning_up(*logs):
        measurement = timing.measure(
            jobs,
            root,
            logs,
            demands,
            earlier,
            on_pair=lambda so_far: _Kept(origin=origin, measurement=so_far).write(file),
            on_wait=runs.say_waiting,
            from_logs=from_logs if all(printed) else None,
        )
    say(f"       {progress.standing(measurement, demands)} in {sum(measurement.pair_seconds):.0f} s")
    return measurement


def _earlier(file: Path, origin: str) -> Measurement:
    try:
        kept = _Kept.read(file)
    except (OSError, ValidationError):
        return Measurement()
    return kept.measurement if kept.origin == origin and _stands(kept.measurement) else Measurement()
