"""Verdicts on logs, outside any project."""

from collections.abc import Sequence
from typing import Literal

from samestep.common.stored import Stored
from samestep.judge.pair import judge_pair
from samestep.logs.model import Log
from samestep.logs.throughput import Window
from samestep.records.extract_log import record_of
from samestep.records.models import Record
from samestep.verify import curves
from samestep.verify.alignment import Curve, align
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst

Rule = Literal["tolerance", "band", "printed_precision"]


class File(Stored):
    file: str
    format: str
    losses: int
    step_time: float | None
    warnings: list[str]


class Candidate(File):
    numerics: Check
    compared: int
    missing: int
    """How many of the reference's losses it lacks."""
    extra: int
    shift: int
    relative_speed: float | None
    """The reference's step time over its own. It is context: one run a side gives no interval."""


class Difference(Stored):
    """What `samestep diff --json` prints."""

    format_version: Literal[1] = 1
    outcome: Outcome
    rule: Rule
    numerics: Check
    """That of the worst candidate."""
    reference: File
    candidates: list[Candidate]


def difference(
    references: Sequence[Log],
    candidates: Sequence[Log],
    window: Window,
    tolerance: float | None,
    shift: int | None,
) -> tuple[Difference, list[tuple[str, curves.Compared]]]:
    reference, old = _described(references, window)
    judged, drawn, expected = [], [], Curve.of(old)
    for log in candidates:
        by = _shift(references[0], log) if shift is None and window != Window() else shift
        file, new = _described([log], window.moved(-(by or 0)))
        compared = curves.Compared(expected, Curve.of(new), tolerance, by)
        aligned = compared.aligned
        relative = reference.step_time / file.step_time if reference.step_time and file.step_time else None
        candidate = Candidate(
            **file.model_dump(),
            numerics=judge_pair(old, new, tolerance=tolerance, shift=aligned.shift),
            compared=len(aligned.points),
            missing=len(aligned.only_expected),
            extra=len(aligned.only_actual),
            shift=aligned.shift,
            relative_speed=relative,
        )
        drawn.append((log.name, compared))
        judged.append(candidate)
    outcome = worst(each.numerics.outcome for each in judged)
    rule: Rule = "tolerance" if tolerance else "band" if references[1:] else "printed_precision"
    gravest = next(each.numerics for each in judged if each.numerics.outcome == outcome)
    result = Difference(outcome=outcome, rule=rule, numerics=gravest, reference=reference, candidates=judged)
    return result, drawn


def _shift(*logs: Log) -> int:
    """The offset of the step numbers. It needs the whole logs, because a window hides their first steps."""
    old, new = (Curve.of(record_of([log], [log.training], warmup=1)) for log in logs)
    return align(old, new).shift


def _described(logs: Sequence[Log], window: Window) -> tuple[File, Record]:
    record = record_of(logs, [window.of(log.training) for log in logs], warmup=1)
    assert record.log
    name, log, times = logs[0].name, record.log, record.log.step_times
    step_time = sum(seconds for _, seconds in times) / sum(steps for steps, _ in times) if times else None
    file = File(file=name, format=log.format, losses=record.steps, step_time=step_time, warnings=log.warnings)
    return file, record
