"""Splits a file that holds several runs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from samestep.logs import names, tidy
from samestep.logs.model import Log, Table
from samestep.logs.read import read
from samestep.logs.terms import LogOptions

_BACK_BY = 5
_RUN_COLUMNS = ("seed", "random_seed", "run", "run_id", "trial")


def read_runs(path: Path, how: LogOptions, name: str | None = None) -> list[Log]:
    log = read(path, how, name)
    named = [read(path, how, f"{log.name} ({each})", each) for each in log.runs] if log.runs[1:] else [log]
    return [run for each in named for run in split(each)]


def split(log: Log) -> list[Log]:
    """A run begins where the step goes back to where the log began. Going back less far is a restart."""
    if log.rows and names.find(log.rows[0], _RUN_COLUMNS):
        log = dataclasses.replace(log, training=_as_table(log.rows), rows=[])
    main = log.training if log.training.has("loss") or not len(log.validation) else log.validation
    column = names.find(main.columns, _RUN_COLUMNS) or ""
    if len(runs := np.unique(main[column].compressed())) > 1:
        return [_rows_of(log, main, column, each) for each in runs]
    main = main.take(~np.isnan(places_of(main)))
    places, lines = places_of(main), main["line"].filled(0)
    is_first = (np.diff(places, prepend=np.inf) < 0) & (places <= places[:1])
    if tidy.counts_by_epoch(main) and main.has("loss"):
        # Without a word for it, a new run looks like a new epoch. But its loss is back where it began.
        losses = main["loss"].filled(np.nan)
        is_back = np.abs(losses - losses[0]) < np.abs(np.roll(losses, 1) - losses[0]) / _BACK_BY
        is_first |= (tidy.changes(main, "step").filled(0) < 0) & is_back
    if len(starts := lines[is_first]) < 2:
        return [log]

    def part(table: Table, number: int) -> Table:
        by_lines = np.searchsorted(starts, table["line"].filled(0), "right").clip(min=1) - 1
        # What comes between a run's last record and the next one's first is told apart by its own steps.
        by_steps = np.cumsum(np.diff(places_of(table), prepend=-np.inf) < 0)
        return table.take(
            (by_steps if len(table) and by_steps[-1] == len(starts) - 1 else by_lines) == number
        )

    return [
        dataclasses.replace(
            log,
            name=f"{log.name}, run {number + 1}",
            training=part(log.training, number),
            validation=part(log.validation, number),
            averages=part(log.averages, number),
        )
        for number in range(len(starts))
    ]


def _as_table(rows: list[dict[str, Any]]) -> Table:
    numbered = [row | {"line": float(number)} for number, row in enumerate(rows, 1)]
    own = {name: [row.get(name) for row in numbered] for name in numbered[0]}
    numbers = {name: each for name, each in own.items() if all(isinstance(one, float) for one in each)}
    return Table({name: np.ma.MaskedArray(each, np.zeros(len(each), bool)) for name, each in numbers.items()})


def _rows_of(log: Log, main: Table, column: str, run: float) -> Log:
    """In a table that says of each row which run it belongs to."""

    def part(table: Table) -> Table:
        lines = main["line"][(main[column] == run).filled(False)]
        own = table.take((table[column] == run).filled(False) | np.isin(table["line"].filled(0), lines))
        return Table({name: each for name, each in own.columns.items() if name != column})

    parts = {name: part(getattr(log, name)) for name in ("training", "validation", "averages")}
    return dataclasses.replace(log, name=f"{log.name}, {column} {run:g}", **parts)  # type: ignore[arg-type]


def places_of(table: Table) -> np.ndarray:
    """Each record's step, or else its epoch, or else its number."""
    table = table.shown()
    if table.has("step") and not tidy.counts_by_epoch(table):
        return np.asarray(table["step"].filled(np.nan))
    return np.asarray(table["epoch"].filled(np.nan)) if table.has("epoch") else np.arange(1.0, len(table) + 1)
