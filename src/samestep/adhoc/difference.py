"""Verdicts on logs, outside any project."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from samestep.common.errors import UserError
from samestep.common.stored import Stored
from samestep.judge.pair import judge_pair
from samestep.logs.model import Log
from samestep.logs.throughput import Window, throughput
from samestep.records.extract_log import record_of, repeats, with_losses
from samestep.records.log_losses import Loss, alike, label, losses_of, other_numbers, paired, with_loss
from samestep.records.models import Record
from samestep.verify import curves
from samestep.verify.alignment import Curve, align, masked
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome, worst

Rule = Literal["tolerance", "band", "printed_precision"]
_OUTCOMES = {"identical": "pass", "equivalent": "pass", "inconclusive": "inconclusive", "diverged": "fail"}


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
) -> tuple[Difference, list[tuple[str, curves.Compared]]]:
    """With `only_chosen`, each log's one chosen loss is compared. Otherwise all that both logs have are."""
    reference, judged, drawn = _described(references, window), [], []
    for log in candidates:
        olds, news, further = (references, [log], []) if only_chosen else _matched(references, log)
        by = _shift(olds[0], news[0]) if shift is None and window != Window() else shift
        moved = window.moved(-(by or 0))
        file, old, new = _described([log], moved), _record(olds, window), _record(news, moved)
        compared = curves.Compared(_curve(olds, window), _curve(news, moved), tolerance, by)
        aligned = compared.aligned
        check = judge_pair(old, new, tolerance=tolerance, shift=aligned.shift)
        pairs = {
            label(ours): (_curve(alike(references, ours), window), _curve([with_loss(log, theirs)], moved))
            for ours, theirs in further
            # A window of steps does not say which epochs it covers.
            if window == Window() or getattr(log, theirs[0]).has("step") == log.training.has("step")
        }
        if pairs and check.reason not in ("run_failed", "reference_failed"):
            if not check.agrees:
                check = check.model_copy(update={"summary": f"{check.summary}, in {olds[0].loss_name}"})
            found = curves.with_further_losses(check, pairs, "the reference", tolerance, aligned.shift)
            check = Check(**dict(found) | {"outcome": _OUTCOMES[found.verdict]})
        if not only_chosen:
            notes = _unpaired(references[0], log)
            if check.agrees:
                notes += _other_differences(references, log, window, moved, tolerance, aligned.shift)
            check = check.model_copy(update={"details": check.details + notes})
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
    rule: Rule = "tolerance" if tolerance else "band" if references[1:] else "printed_precision"
    gravest = next(each.numerics for each in judged if each.numerics.outcome == outcome)
    result = Difference(outcome=outcome, rule=rule, numerics=gravest, reference=reference, candidates=judged)
    return result, drawn


def _shift(*logs: Log) -> int:
    """The offset of the step numbers. It needs the whole logs, because a window hides their first steps."""
    old, new = (_curve([log], Window()) for log in logs)
    return align(old, new).shift


def _matched(references: Sequence[Log], log: Log) -> tuple[Sequence[Log], list[Log], list[tuple[Loss, Loss]]]:
    """The logs with a main loss that corresponds, and the further losses that both have."""
    pairs = paired(references[0], log)
    if pairs and pairs[0][0][0] == "training":
        ours, theirs = pairs.pop(0)
        return alike(references, ours), [with_loss(log, theirs)], pairs
    if references[0].loss_name and log.loss_name:
        own = (f"{each.name} has {', '.join(each.losses['training'])}" for each in (references[0], log))
        raise UserError(f"The logs have no loss of one name: {', and '.join(own)}. Give --loss for each.")
    return references, [log], pairs


def _unpaired(reference: Log, log: Log) -> list[str]:
    """Names the losses that only one of the two has."""
    pairs, notes = paired(reference, log), []
    for side, each in enumerate((reference, log)):
        shared = [pair[side] for pair in pairs]
        own = [loss for loss in losses_of(each) if loss not in shared]
        if alone := [label(loss) for loss in own if not loss[1].endswith(("__MIN", "__MAX"))]:
            notes.append(f"Not compared, as only {each.name} has it: {', '.join(alone)}.")
    return notes


def _other_differences(
    references: Sequence[Log], log: Log, window: Window, moved: Window, tolerance: float | None, shift: int
) -> list[str]:
    """Names the other numbers that would fail if they were the loss. `moved` is the window of `log`."""
    differing = []
    for column in other_numbers(references[0], log):
        _, name = column
        if np.array_equal(references[0].training[name].compressed(), log.training[name].compressed()):
            continue
        old = _curve([with_loss(each, column) for each in references], window)
        new = _curve([with_loss(log, column)], moved)
        if curves.Compared(old, new, tolerance, shift).judge("the reference").verdict == "diverged":
            differing.append(name)
    if not differing:
        return []
    return [f"These differ, but are not named as losses: {', '.join(differing)}. --loss judges one of them."]


def _record(logs: Sequence[Log], window: Window) -> Record:
    return record_of(logs, [window.of(log.training) for log in logs], warmup=1)


def _curve(logs: Sequence[Log], window: Window) -> Curve:
    tables = [with_losses(window.of(log.training)) for log in logs]
    places = np.column_stack([tables[0][name].filled(np.nan) for name in ("epoch", "step")])
    return Curve(places, tables[0]["loss"].data, logs[0].precision, masked(repeats(tables)))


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
