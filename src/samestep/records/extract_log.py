"""From logs to a record, for a side that the probe does not see."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samestep.common.errors import UserError
from samestep.common.files import matching_files
from samestep.config.cases import Side
from samestep.logs.model import Log, Table
from samestep.logs.read import read
from samestep.logs.throughput import Window, throughput
from samestep.records.log_losses import Loss, alike, losses_of, other_numbers
from samestep.records.models import FurtherLoss, Logged, Record, Timing
from samestep.records.status import STATUS_WORDS


def extract_log(root: Path, side: Side, warmup: int, run: Record | None, output: str) -> Record:
    """`run` is that of the side's command, if it has one, and `output` is the file that it printed to."""
    assert side.log
    record = run or Record(command="", status="ok", started_at="", steps=0)
    record = record.model_copy(update={"step_is": "optimizer", "fingerprint": None, "timing": None})
    if record.status != "ok":
        return record
    try:
        names = matching_files(root, side.log.files) if side.log.files else [output]
        logs = [read(root / name, side.log.reading, os.path.basename(name)) for name in names]
        if not logs:
            raise UserError(f"no file matches {side.log.files}")
    except UserError as error:
        return record.model_copy(update={"status": "unreadable", "cause": str(error)})
    tables = [_first_steps(log.training, side.log.steps) for log in logs]
    logged = record_of(logs, tables, warmup, side.samples_per_step)
    if not side.log.reading.loss:
        logged = with_further(logged, logs, tables, other_numbers(logs[0]))
    update = {name: getattr(logged, name) for name in logged.model_fields_set - {"command", "started_at"}}
    flaws = (_flaw(log, table, side.log.steps) for log, table in zip(logs, tables, strict=True))
    if flaw := next(filter(None, flaws), None):
        update |= {"status": flaw[0], "cause": flaw[1], "timing": None}
    return record.model_copy(update=update)


def record_of(
    logs: Sequence[Log], tables: Sequence[Table], warmup: int, samples_per_step: int | None = None
) -> Record:
    """One record of repeated runs, with the first one's losses. `tables` are the rows to use of each log."""
    known = [with_losses(table) for table in tables]
    places, losses = _places(known[0]), known[0]["loss"].tolist()
    logged = Logged(
        format=logs[0].format,
        places=places,
        precision=logs[0].precision,
        repeats=_repeats(known),
        step_times=[times for table in tables if (times := _step_times(table, warmup))[0]],
        warnings=[f"{log.name}: {warning}" for log in logs for warning in log.warnings],
    )
    fields: dict[str, Any] = {"status": "ok", "losses": losses, "steps": len(places)}
    if logged.step_times:
        mean = logged.step_times[0][1] / logged.step_times[0][0]
        rate = samples_per_step / mean if samples_per_step else None
        fields["timing"] = Timing(
            startup_seconds=None,
            warmup_seconds=[],
            step_seconds=[],
            mean_step_seconds=mean,
            samples_per_second=rate,
        )
    return Record(command="", started_at="", log=logged, **fields | _ending(logs, tables))


def with_further(
    record: Record,
    logs: Sequence[Log],
    tables: Sequence[Table],
    numbers: list[Loss],
    window: Window | None = None,
) -> Record:
    """Adds the other losses and these numbers, as far as `tables` reach in each log. `window` made those."""
    found = []
    for part, name in [*losses_of(logs[0]), *numbers]:
        if (part, name) == ("training", logs[0].loss_name):
            continue
        runs = alike(logs, (part, name))
        known = [
            with_losses(_beside(run.training, log.training, kept, window))
            for run, log, kept in zip(runs, logs, tables, strict=True)
        ]
        own = {"places": _places(known[0]), "losses": known[0]["loss"].tolist(), "repeats": _repeats(known)}
        found.append(FurtherLoss(part=part, name=name, precision=runs[0].precision, **own))
    assert record.log
    log = record.log.model_copy(update={"loss_name": logs[0].loss_name, "further": found})
    return record.model_copy(update={"log": log})


def _beside(table: Table, training: Table, kept: Table, window: Window | None) -> Table:
    """The rows of a table that belong to the kept rows of training."""
    if len(kept) == len(training):
        return table
    # A window of steps does not say which epochs it covers. The order of the lines does.
    if window and table.has("step") == training.has("step"):
        return window.of(table)
    lines, all_lines, own = table["line"].data, training["line"].data, kept["line"].data
    if not len(own):
        return table.take(slice(0))
    first = own[0] if own[0] > all_lines[0] else -math.inf
    return table.take((lines >= first) & (lines < all_lines[all_lines > own[-1]].min(initial=2**62)))


def _places(table: Table) -> list[tuple[float | None, float | None]]:
    return list(zip(table["epoch"].tolist(), table["step"].tolist(), strict=True))


def _repeats(tables: Sequence[Table]) -> list[list[float | None]]:
    """The losses of each further table, at the first one's places."""
    if not tables[1:]:
        return []
    # Without steps, the records of repeated runs correspond by their order.
    parts = [
        name for name in ("epoch", "step") if all(each.has(name) and each.has("step") for each in tables)
    ]
    places = [list(zip(*(table[name].tolist() for name in parts), strict=True)) for table in tables]
    keys: list[Any] = [own or range(len(table)) for own, table in zip(places, tables, strict=True)]
    by_key = (
        dict(zip(own, table["loss"].tolist(), strict=True))
        for own, table in zip(keys[1:], tables[1:], strict=True)
    )
    return [[repeat.get(key) for key in keys[0]] for repeat in by_key]


def _ending(logs: Sequence[Log], tables: Sequence[Table]) -> dict[str, Any]:
    """The status and final weights, which only samestep's own records hold, if all their rows are used."""
    endings = [
        log.ending
        for log, table in zip(logs, tables, strict=True)
        if log.ending and table["line"][-1:].tolist() == log.training["line"][-1:].tolist()
    ]
    if failed := next((each for each in endings if each.status != "ok"), None):
        status = failed.status if failed.status in STATUS_WORDS else "crashed"
        return {"status": status, "cause": failed.cause}
    # Several runs stand for a band of results, and not for one final state.
    return {"digests": endings[0].digests} if len(endings) == len(logs) == 1 else {}


def step_times(output: Path, side: Side, warmup: int) -> tuple[int, float]:
    """The steps after warm-up that a command printed, and their seconds."""
    assert side.log
    try:
        return _step_times(_first_steps(read(output, side.log.reading).training, side.log.steps), warmup)
    except UserError:
        return 0, 0.0


def with_losses(table: Table) -> Table:
    """The rows that have a loss. If most have a step, those without one are totals and are left out."""
    if table["loss"].count() < len(table):
        table = table.take(~table["loss"].mask)
    return table.take(~table["step"].mask) if len(table) / 2 < table["step"].count() < len(table) else table


def _step_times(table: Table, warmup: int) -> tuple[int, float]:
    # Throughput leaves out the first record's own time anyway.
    start = min(1, table["step"].filled(1)[0]) if len(table) else 0
    measured = throughput(Window(start + warmup - 1).of(table) if warmup > 1 else table)
    return (measured.steps, measured.seconds) if measured else (0, 0.0)


def _first_steps(table: Table, steps: int | None) -> Table:
    if not steps or not len(table):
        return table
    if not table.has("step"):
        return table.take(slice(steps))
    beyond = (table["step"] >= steps + min(1, table["step"].compressed()[0])).filled(False)
    return table.take(slice(beyond.argmax())) if beyond.any() else table


def _flaw(log: Log, table: Table, steps: int | None) -> tuple[str, str] | None:
    losses = table["loss"].compressed()
    if not len(losses):
        return "empty", " ".join([f"{log.name} has no training loss.", *log.warnings])
    if bad := [loss for loss in losses.tolist() if not math.isfinite(loss)]:
        return "nonfinite", f"{len(bad)} of the losses in {log.name} are {bad[0]}"
    if steps and len(table) == len(log.training):
        taken = table["step"].compressed().tolist() or list(range(1, len(table) + 1))
        stride = taken[-1] - taken[-2] if taken[1:] else 1
        if taken[-1] + stride < steps + min(1, taken[0]):
            return "short", f"{log.name} ends at step {taken[-1]:.0f} of {steps}"
    return None
