"""Cleans up records: several ranks, duplicates, restarts, split lines. Changes are reported as warnings."""

from typing import Any

import numpy as np

from samestep.logs import names
from samestep.logs.model import OVERALL, Column, Table

PLACE = ("step", "epoch", "line", "rank", "timestamp")
# Two logging handlers print the same message within this many seconds.
_SAME_MOMENT = 0.05
_DISAGREEMENT = 1.1


def tidied(table: Table, warnings: list[str]) -> Table:
    if len(ranks := np.unique(table["rank"].compressed())) > 1:
        with_loss = (table["rank"][~table[name].mask] for name in names.losses(table.columns))
        kept = min((each.min() for each in with_loss if each.count()), default=ranks[0])
        others = (table["rank"] != kept).filled(False)
        done = f"Rank {kept:g}'s were kept, and {others.sum()} left out."
        warnings.append(f"{len(ranks)} ranks wrote records. {done}")
        table = table.take(~others)
    if (duplicates := _duplicates(table)).any():
        warnings.append(f"{_subject(table, duplicates)} repeats the one before it exactly, and was left out.")
        table = table.take(~duplicates)
    return _merged(table)


def name_columns(table: Table, loss: str | None) -> None:
    """Gives the core names to the log's own columns."""
    if loss:
        if loss != "loss" and "loss" in table.columns:
            table.columns["own loss"] = table["loss"]
        table.columns["loss"] = table[loss]
    if name := names.find(table.columns, names.STEP_TIME):
        table.columns["step_time"] = table[name] * names.STEP_TIME[names.plain(name)]
    if name := names.find(table.columns, names.THROUGHPUT):
        table.columns["throughput"] = table[name]
    if not table.has("timestamp") and (name := names.find(table.columns, names.ELAPSED)):
        moves = np.diff(seconds := table[name].compressed())
        if len(moves) > 1 and (moves >= 0).mean() > 0.97 and seconds.max() > 1.5 * seconds.min():
            table.columns["timestamp"] = table[name]


def derive_step_times(table: Table, warnings: list[str]) -> None:
    """Takes step times from the timestamps. If the log prints its own, it warns when the two disagree."""
    if not table.has("timestamp"):
        return
    steps, seconds = advances(table), changes(table, "timestamp")
    if (backwards := (seconds < 0).filled(False)).any():
        warnings.append(f"{_subject(table, backwards)} has an earlier time than the one before it.")
    timed = (steps > 0) & (seconds >= 0).filled(False)
    derived = np.ma.MaskedArray(seconds.filled(0) / np.maximum(steps, 1), ~timed)
    if not table.has("step_time"):
        table.columns["step_time"] = derived
        return
    # Timestamps to the second say little of a shorter interval.
    shortest = 0 if (table["timestamp"].compressed() % 1).any() else 10
    usable = timed & (seconds.filled(0) >= shortest) & (table["step_time"] > 0).filled(False)
    if usable.sum() >= 3:
        ratio = float(np.median(derived.data[usable] / table["step_time"].data[usable]))
        if disagrees(ratio):
            warnings.append(f"By its timestamps, a step takes {ratio:.2f} times as long as the log says.")


def disagrees(ratio: float) -> bool:
    """`ratio` is of a figure that the log states to the same figure from its timestamps."""
    return not 1 / _DISAGREEMENT < ratio < _DISAGREEMENT


def note_oddities(table: Table, warnings: list[str]) -> None:
    step, epoch = changes(table, "step").filled(1), changes(table, "epoch").filled(0)
    if not table.has("step"):
        step = np.where(table.has("epoch"), np.sign(epoch), 1)
        step[:1] = 1
    back = (step < 0) & (epoch <= 0) | (epoch < 0) & counts_by_epoch(table)
    if back.any():
        warnings.append(f"{_subject(table, back)} goes back to an earlier step: a restart. All were kept.")
    if (same := (step == 0) & (epoch == 0)).any():
        subject = _subject(table, same)
        warnings.append(f"{subject} repeats the step before it, with other values. All were kept.")
    if (bad := ~np.isfinite(table["loss"].filled(0))).any():
        warnings.append(f"{_subject(table, bad)} has a loss that is not finite.")


def changes(table: Table, name: str) -> Any:
    """Each record's value minus that of the record before it."""
    values, unknown = table[name].filled(0), np.ma.getmaskarray(table[name])
    return np.ma.MaskedArray(np.diff(values, prepend=0), unknown | np.concatenate([[True], unknown])[:-1])


def advances(table: Table) -> Any:
    """How many steps each record lies after the one before it. 0 where that is not known."""
    steps = np.maximum(changes(table, "step").filled(0), 0)
    return steps * (changes(table, "epoch").filled(0) == 0) if counts_by_epoch(table) else steps


def counts_by_epoch(table: Table) -> bool:
    """Whether the step starts again in each epoch."""
    new_epoch = (changes(table, "epoch") > 0).filled(False)
    return bool(2 * (changes(table, "step").filled(1)[new_epoch] <= 0).sum() > new_epoch.sum())


def count_through_epochs(training: Table, others: list[Table], lengths: Column) -> None:
    """Adds the overall step, if the log begins in the first epoch and all epochs have one length.

    Logs are still compared by epoch and step, because one of them may begin later.
    """
    epochs, known = training["epoch"], np.unique(lengths.compressed())
    if len(known) != 1 or not counts_by_epoch(training) or epochs.min() > 1 or (epochs % 1).any():
        return
    if (training["step"] > known[0]).any():
        return
    for table in (training, *others):
        overall = (table["epoch"] - epochs.min()) * known[0] + table["step"]
        # An evaluation may count its own batches.
        if overall.count() and (table is training or np.isin(overall.compressed(), training[OVERALL]).all()):
            table.columns[OVERALL] = overall


def _subject(table: Table, which: Any) -> str:
    count, first = int(which.sum()), int(table["line"][which.argmax()])
    return f"The record at line {first}" if count == 1 else f"Each of {count} records, from line {first} on,"


def _same_step(table: Table) -> Any:
    """The records that have the step and the epoch of the one before."""
    step, epoch = changes(table, "step"), changes(table, "epoch")
    unknown = step.mask & epoch.mask
    return np.flatnonzero((step.filled(0) == 0) & (epoch.filled(0) == 0) & ~unknown)


def _duplicates(table: Table) -> Any:
    rows = _same_step(table)
    rows = rows[np.abs(changes(table, "timestamp").filled(0)[rows]) < _SAME_MOMENT]
    for name in table.columns.keys() - set(PLACE):
        bits = table[name].data.view(np.int64)
        rows = rows[bits[rows] == bits[rows - 1]]
    duplicates = np.zeros(len(table), bool)
    # Without steps, two records can be alike by chance. A second logging handler repeats them all.
    duplicates[rows] = table.has("step") or len(rows) > 0.4 * len(table)
    return duplicates


def _merged(table: Table) -> Table:
    """Some loggers spread a step's values over several lines, with other names on each."""
    if not len(rows := _same_step(table)):
        return table
    columns = [table[name] for name in table.columns if name not in PLACE]
    known = np.column_stack([np.zeros(len(table), bool), *(~column.mask for column in columns)])
    into = np.arange(len(table))
    for row in rows:
        if not (known[row] & known[into[row - 1]]).any():
            into[row] = into[row - 1]
            known[into[row]] |= known[row]
    parts = into != np.arange(len(table))
    for column in columns:
        moved = np.flatnonzero(parts & ~column.mask)
        column[into[moved]] = column.data[moved]
    return table.take(~parts)
