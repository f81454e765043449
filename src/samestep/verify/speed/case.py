"""Adds the speed verdicts to a case whose numerics are judged."""

from collections.abc import Mapping

from samestep.config.cases import Case, Speed
from samestep.records.measurement import Measurement
from samestep.verify.models import CaseVerdict, SideVerdict
from samestep.verify.outcome import worst
from samestep.verify.speed.verdict import despite_divergence, judge_speed


def with_speed(case: Case, verdict: CaseVerdict, measurements: Mapping[str, Measurement]) -> CaseVerdict:
    sides = [
        _with_speed(judged, side.speed, measurements[side.name])
        if side.speed and not (side.skip or judged.ends_sweep)
        else judged
        for side, judged in zip(case.sides, verdict.sides, strict=True)
    ]
    return verdict.model_copy(update={"sides": sides, "outcome": worst(side.outcome for side in sides)})


def _with_speed(side: SideVerdict, demands: Speed, measurement: Measurement) -> SideVerdict:
    check = judge_speed(measurement, demands, side.record)
    if measurement.failure:
        check = check.model_copy(update={"outcome": "fail"})
    if side.has_diverged:
        check = despite_divergence(check)
    return side.model_copy(update={"speed": check, "outcome": worst([side.outcome, check.outcome])})
