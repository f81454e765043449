"""Times a case's candidates, and reuses their pairs until the ordinary runs are made again."""

import dataclasses
import os
from pathlib import Path

from samestep.common import paths
from samestep.common.files import digest, unsealed
from samestep.config.cases import Case, Side
from samestep.judge.case import with_speed
from samestep.measure import timing
from samestep.measure.profiling import with_profiles
from samestep.pipeline import runs, step_files
from samestep.pipeline.models import CaseResult
from samestep.records.measurement import SIDES, Failure, Measurement
from samestep.records.models import Record
from samestep.report import progress
from samestep.report.text import label, say
from samestep.run.pair import Pair


def time_case(verdict: Path, output: Path) -> None:
    result = CaseResult.load(verdict)
    case, records = result.case, result.verdict.records()
    made = {side.name: _measure(case, side, records) for side in case.sides if side.speed}
    retry = "it failed or was disturbed" if any(each.is_spoilt for each in made.values()) else ""
    CaseResult(case=case, verdict=with_speed(case, result.verdict, made)).save(output, retry)


def _measure(case: Case, side: Side, records: dict[str, Record]) -> Measurement:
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
        [demands.turns, demands.steady_allocator, demands.warmup, demands.needs_fresh_starts],
        [each.log and dataclasses.asdict(each.log) for each in sides],
    )
    file = Path(paths.RUN.format(run=f"{run_id}+speed"))
    earlier = _earlier(file, origin)
    if not timing.wants_more(earlier, demands):
        return earlier
    if cause := os.environ.get(runs.CANCELLED_VARIABLE):
        return Measurement(failure=Failure(side="pair", status="cancelled", cause=cause, log_tail=[]))
    say(f"time   {label(run_id)}, for at most {demands.max_seconds:g} s")
    logs = [runs.log_of(f"{run_id}+speed-{name}") for name in SIDES]

    def from_logs() -> Pair:
        from samestep.records.extract_log import step_times

        return Pair.of_means([step_times(*each, case.warmup) for each in zip(logs, sides, strict=True)])

    def keep(so_far: Measurement) -> None:
        step_files.write(file, {"origin": origin, "measurement": so_far.model_dump()})

    reader = from_logs if all(printed) else None
    with runs.cleaning_up(*logs):
        measurement = timing.measure(jobs, Path.cwd(), logs, demands, earlier, on_pair=keep, from_logs=reader)
        say(f"       {progress.standing(measurement, demands)} in {sum(measurement.pair_seconds):.0f} s")
    logs = [runs.log_of(f"{run_id}+profile-{name}") for name in SIDES]
    traces = [Path(paths.PROFILE.format(run=f"{run_id}+{name}")) for name in SIDES]
    with runs.cleaning_up(*logs):
        keep(measurement := with_profiles(measurement, demands, jobs, Path.cwd(), logs, traces))
    return measurement


def _earlier(file: Path, origin: str) -> Measurement:
    kept = unsealed(file.read_bytes()) if file.exists() else None
    earlier = Measurement.model_validate(kept["measurement"]) if kept and kept["origin"] == origin else None
    return earlier if earlier and not earlier.is_spoilt else Measurement()
