"""Verdicts on logs, outside any project."""

from collections.abc import Sequence
from typing import Literal

from samestep.common.stored import Stored
from samestep.logs.model import Log
from samestep.logs.throughput import Window
from samestep.records.extract_log import logged_of
from samestep.verify import curves
from samestep.verify.alignment import Curve, align
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst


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
    rule: Literal["tolerance", "band", "printed_precision"]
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
) -> tuple[Difference, list[curves.Compared]]:
    reference, expected = _described(references, window)
    judged, drawn = [], []
    for log in candidates:
        by = _shift(references[0], log) if shift is None else shift
        file, actual = _described([log], window.moved(-by))
        aligned = align(expected, actual, by)
        judged.append(
            Candidate(
                **file.model_dump(),
                numerics=curves.compare(expected, actual, aligned, "the reference", tolerance),
                compared=len(aligned.points),
                missing=len(aligned.only_expected),
                extra=len(aligned.only_actual),
                shift=aligned.shift,
                relative_speed=reference.step_time
                and file.step_time
                and reference.step_time / file.step_time,
            )
        )
        drawn.append(curves.Compared(log.name, expected, actual, aligned, tolerance))
    outcome = worst(each.numerics.outcome for each in judged)
    result = Difference(
        outcome=outcome,
        rule="tolerance" if tolerance else "band" if references[1:] else "printed_precision",
        numerics=next(each.numerics for each in judged if each.numerics.outcome == outcome),
        reference=reference,
        candidates=judged,
    )
    return result, drawn


def _shift(reference: Log, candidate: Log) -> int:
    """From the whole logs: a window would hide where each starts to count."""
    return align(_described([reference], Window())[1], _described([candidate], Window())[1]).shift


def _described(logs: Sequence[Log], window: Window) -> tuple[File, Curve]:
    logged, losses = logged_of(logs, [window.of(log.training) for log in logs], warmup=1)
    steps, seconds = (sum(part) for part in zip((0, 0.0), *logged.step_times, strict=True))
    file = File(
        file=logs[0].name,
        format=logged.format,
        losses=len(losses),
        step_time=seconds / steps if steps else None,
        warnings=logged.warnings,
    )
    return file, Curve(logged.places, losses, logged.precision, logged.repeats)
