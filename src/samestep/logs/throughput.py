"""How fast a log's steps went, over a stated window."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from samestep.logs import names, tidy
from samestep.logs.model import Log, Table


@dataclass(frozen=True)
class Window:
    """A range of steps, or of epochs where the log has no steps. It includes both ends."""

    first: float | None = None
    last: float | None = None

    def moved(self, by: int) -> "Window":
        return Window(*(None if end is None else end + by for end in (self.first, self.last)))

    def of(self, table: Table) -> Table:
        if self.first is None and self.last is None:
            return table
        place = table.shown()["step" if table.has("step") else "epoch"]
        last = np.inf if self.last is None else self.last
        return table.take((place.data >= (self.first or 0)) & (place.data <= last) & ~place.mask)


@dataclass(frozen=True)
class Throughput:
    source: Literal["timestamps", "running mean", "step times"]
    first_line: int
    last_line: int
    first_step: int | None
    last_step: int | None
    steps: int
    seconds: float
    step_time: float
    samples_per_second: float | None
    printed_times: int
    """How many records the seconds come from. Step times stand for the steps between them too."""

    @property
    def basis(self) -> str:
        """The source, with a caution if it leaves steps untimed."""
        if self.source == "step times" and self.steps >= 2 * self.printed_times:
            return f"step times, printed for 1 step in {self.steps / self.printed_times:,.0f}"
        return self.source


def throughput(table: Table, samples_per_step: float | None = None) -> Throughput | None:
    """From the first record to the last, so the first one's own time, with its start-up, is left out.

    Time across a restart, or a change of epoch that resets the step, is left out with its steps.
    """
    steps, seconds = tidy.advances(table), tidy.changes(table, "timestamp")
    # A step that is repeated took its time too.
    counted = (seconds >= 0).filled(False) & ((steps > 0) | (tidy.changes(table, "step") == 0).filled(False))
    source: Any = "timestamps"
    if not (counted & (steps > 0)).any() or not seconds.data[counted].sum():
        steps = steps if table.has("step") else np.arange(len(table)).clip(0, 1)
        source, seconds = "step times", table["step_time"] * steps
        counted = (steps > 0) & (seconds >= 0).filled(False)
        if table.has("mean_step_time") and (steps > 1).any():
            source, seconds = "running mean", _by_running_mean(table)
            counted = (steps > 0) & ~np.ma.getmaskarray(seconds)
    count, total = int(steps[counted].sum()), float(seconds.data[counted].sum())
    if not count or not 0 < total < np.inf:
        return None
    lines = [int(end) for end in table["line"][[0, -1]]]
    span = [None if end is None else int(end) for end in table.shown()["step"][[0, -1]].tolist()]
    rate = samples_per_step * count / total if samples_per_step else None
    return Throughput(
        source, lines[0], lines[1], span[0], span[1], count, total, total / count, rate, int(counted.sum())
    )


def _by_running_mean(table: Table) -> Any:
    """The seconds since the record before: the growth of the mean times the steps that it covers."""
    covered = table["step"] + (table["step"].min() == 0)
    return tidy.changes(Table({"line": table["line"], "spent": table["mean_step_time"] * covered}), "spent")


def disagreements(log: Log, table: Table, measured: Throughput | None) -> list[str]:
    """A warning for each rate that the log states and that its timestamps contradict."""
    if not measured or not measured.samples_per_second or measured.source != "timestamps":
        return []
    stated = {}
    if len(own := table["throughput"][1:].compressed()):
        stated["its records"] = float(np.median(own))
    if name := names.find(log.summary, names.THROUGHPUT):
        stated[name] = float(log.summary[name])
    return [
        f"By {who} it ran at {rate:.6g} a second, and by its timestamps at {measured.samples_per_second:.6g}."
        for who, rate in stated.items()
        if tidy.disagrees(rate / measured.samples_per_second)
    ]
