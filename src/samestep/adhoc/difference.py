"""Verdicts on logs, outside any project."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from samestep.common.errors import UserError
from samestep.common.stored import Stored
from samestep.judge.pair import judge_pair
from samestep.logs.model import Log
from samestep.logs.throughput import Window, throughput
from samestep.records.extract_log import record_of, with_further, with_losses
from samestep.records.log_losses import Loss, other_numbers, paired
from samestep.records.models import Record
from samestep.verify.alignment import align
from samestep.verify.curves import Columns, Compared
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst

Rule = Literal["tolerance", "band", "printed_precision"]


class File(Stored):
    file: str
    format: str
    losses: int
    step_time: float | None
    warnings: list[str]
    timed_by: str | None = None
    """What the step time was taken from."""
    reading: list[str] = []
    """What the general reader chose."""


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
    only_chosen: bool = False,
) -> tuple[Difference, list[tuple[str, Compared]]]:
    """With `only_chosen`, each log's one chosen loss is compared. Otherwise all their losses are."""
    rule: Rule = "tolerance" if tolerance else "band" if references[1:] else "printed_precision"
    reference, judged, drawn = _described(references, window), [], []
    for log in candidates:
        numbers = None if only_chosen else _numbers(references[0], log, rule)
        by = shift
        if shift is None and window != Window():  # A window hides the first steps, which show the shift.
            whole = (_record(logs, Window(), numbers and []) for logs in (references, [log]))
            by = align(*Columns.of(*whole).main).shift
        moved = window.moved(-(by or 0))
        file, old, new = (
            _described([log], moved),
            _record(references, window, numbers),
            _record([log], moved, numbers),
        )
        compared = Compared(*Columns.of(old, new).main, tolerance, by)
        aligned = compared.aligned
        check = judge_pair(old, new, tolerance=tolerance, shift=aligned.shift)
        relative = reference.step_time / file.step_time if reference.step_time and file.step_time else None
        candidate = Candidate(
            **file.model_dump(),
            numerics=check,
            compared=len(aligned.keys),
            missing=len(aligned.only_expected),
            extra=len(aligned.only_actual),
            shift=aligned.shift,
            relative_speed=relative,
        )
        drawn.append((log.name, compared))
        judged.append(candidate)
    outcome = worst(each.numerics.outcome for each in judged)
    gravest = next(each.numerics for each in judged if each.numerics.outcome == outcome)
    result = Difference(outcome=outcome, rule=rule, numerics=gravest, reference=reference, candidates=judged)
    return result, drawn


def _numbers(old: Log, new: Log, rule: Rule) -> list[Loss]:
    """The columns to compare beside the losses. Refuses logs whose training losses do not correspond."""
    if old.loss_name and new.loss_name and not any(part == "training" for (part, _), _ in paired(old, new)):
        own = (f"{each.name} has {', '.join(each.losses['training'])}" for each in (old, new))
        raise UserError(f"The logs have no loss of one name: {', and '.join(own)}. Give --loss for each.")
    return [
        (part, name)
        for part, name in other_numbers(old, with_statistics=rule == "printed_precision")
        if not np.array_equal(old.training[name].compressed(), new.training[name].compressed())
    ]


def _record(logs: Sequence[Log], window: Window, numbers: list[Loss] | None) -> Record:
    """Without `numbers`, it holds only the main loss."""
    tables = [window.of(log.training) for log in logs]
    record = record_of(logs, tables, warmup=1)
    return record if numbers is None else with_further(record, logs, tables, numbers, window)


def _described(logs: Sequence[Log], window: Window) -> File:
    tables = [window.of(log.training) for log in logs]
    times = [each for table in tables if (each := throughput(table))]
    return File(
        file=logs[0].name,
        format=logs[0].format,
        losses=len(with_losses(tables[0])),
        step_time=sum(each.seconds for each in times) / sum(each.steps for each in times) if times else None,
        timed_by=times[0].basis if times else None,
        reading=logs[0].reading,
        warnings=[f"{log.name}: {warning}" for log in logs for warning in log.warnings],
    )
