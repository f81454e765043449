"""A log after reading, in one form for all formats."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samestep.logs.terms import Precision

Column = np.ma.MaskedArray[Any, Any]
"""Masked where the log does not say. A NaN is one that the log printed."""

CORE = ("step", "epoch", "loss", "step_time", "throughput", "timestamp", "line")
OVERALL = "overall step"
"""A column beside a step that starts again in each epoch. It counts from the start of the run."""
_COUNTS = ("step", "epoch", "line", "rank", "step_in_epoch")


@dataclass
class Table:
    columns: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.columns.get("line", ()))

    def __getitem__(self, name: str) -> Column:
        if name in self.columns:
            return self.columns[name]
        return np.ma.MaskedArray(np.broadcast_to(0.0, len(self)), np.broadcast_to(True, len(self)))

    def has(self, name: str) -> bool:
        return name in self.columns and bool(self.columns[name].count())

    def take(self, which: Any) -> "Table":
        return Table({name: column[which] for name, column in self.columns.items()})

    def shown(self) -> "Table":
        """As the user sees it: the step counts through the epochs, if their length is known."""
        if OVERALL not in self.columns:
            return self
        columns = self.columns | {"step": self[OVERALL], "step_in_epoch": self["step"]}
        del columns[OVERALL]
        return Table(columns)

    def records(self) -> Iterator[dict[str, Any]]:
        """The core fields are always there. The log's own names are under `values`."""
        lists = {name: self[name].tolist() for name in (*CORE, *self.columns)}
        for name in lists.keys() & _COUNTS:
            lists[name] = [int(each) if each is not None and each % 1 == 0 else each for each in lists[name]]
        own = [name for name in lists if name not in CORE]
        for i in range(len(self)):
            values = {name: lists[name][i] for name in own if lists[name][i] is not None}
            yield {**{name: lists[name][i] for name in CORE}, "values": values}


@dataclass(frozen=True)
class Ending:
    """How a run ended. Only samestep's own records say so."""

    status: str
    cause: str
    digests: dict[str, list[str]]


@dataclass
class Log:
    name: str
    format: str
    training: Table
    validation: Table
    averages: Table
    """Training figures over an epoch or a block, where the log has them beside its steps."""
    summary: dict[str, float | str]
    """What it says of the whole run."""
    rows: list[dict[str, Any]]
    """Of a table of results, which has no steps."""
    loss_name: str | None
    precision: Precision
    unparsed: int
    warnings: list[str]
    ending: Ending | None = None
    losses: dict[str, dict[str, Precision]] = field(default_factory=dict)
    """For training, validation and averages: the log's own name of each loss, and how it is printed."""
    reading: list[str] = field(default_factory=list)
    """What the general reader chose, and the pattern that pins it."""
    runs: list[str] = field(default_factory=list)
    """The runs that an export of Weights & Biases holds."""
