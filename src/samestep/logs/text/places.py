"""Works out each line's step and epoch, from the names of its counters and from how they move."""

import re
from typing import Any

import numpy as np

from samestep.logs import names
from samestep.logs.model import Column, Table
from samestep.logs.shapes import SLOT
from samestep.logs.text.kinds_of_line import Kind

_PREFERRED = ("global", "step", "iter", "it", "update", "")
_UNIX_TIME = 1e9
# Not as in the settings "epochs: 1" and "start_epoch=0".
_ONE_EPOCH = re.compile(rf"(?i)(?<![\w/.'\"-])(?:epoche?|epo?)(?![a-z_'\"])|{SLOT}epoch\b")


class Ambiguous(Exception):
    """Its arguments are the two counters that could each be the step."""


def counters_of(kind: Kind) -> dict[str, str]:
    """The names of the fields that are its step, epoch, rank and timestamp, where it has them."""
    table, found = kind.table, dict(zip(["epoch"], kind.layout.named("epoch"), strict=False))
    nameless = list(kind.layout.named("counter"))
    for name in list(nameless):
        if (table[name] > _UNIX_TIME).all():
            found["timestamp"] = nameless.pop(nameless.index(name))
    if nameless and kind.example.shape.lstrip().startswith(f"{SLOT}: ") and kind.counters[1:]:
        # SLURM's label, unless it counts up.
        moves = np.diff(table[nameless[0]].data)
        if (moves < 0).sum() > len(moves) / 10 or not moves.any():
            found["rank"] = nameless.pop(0)
    epoch = table[found["epoch"]].data if "epoch" in found else np.zeros(len(table))
    named = sorted(
        kind.layout.named("step"), key=lambda name: [w in name.lower() for w in _PREFERRED].index(True)
    )
    if "epoch" not in found and (first := next((n for n in named if _heads_a_counter(table, n)), None)):
        found["epoch"], found["step"] = first, f"{first} total"
    elif steps := _quickest(table, named, epoch):
        # Without an epoch, one that never starts again tells more.
        found["step"] = min(steps, key=lambda name: "epoch" not in found and _falls(table[name].data).sum())
    elif steps := _quickest(table, nameless, epoch):
        steps = [name for name in steps if table.has(f"{name} total")] or steps
        if rival := next((name for name in steps if (table[name] != table[steps[-1]]).any()), None):
            raise Ambiguous(rival, steps[-1])
        found["step"] = steps[-1]
    if "step" in found and "epoch" not in found:
        earlier = kind.counters[: kind.counters.index(found["step"])]
        if outer := [name for name in nameless if name in earlier and _is_outer(table, name, found["step"])]:
            found["epoch"] = outer[-1]
    return found


def _heads_a_counter(table: Table, name: str) -> bool:
    """Whether in "Batch 2/300" it is the second number that counts. Then the first is the epoch."""
    if table[f"{name} total"].count() < max(3, len(table)):
        return False
    first, second = (np.diff(table[each].data) for each in (name, f"{name} total"))
    return bool(((first == 0) & (second > 0)).mean() > 0.5)


def _falls(values: Any) -> Any:
    return np.diff(values) < 0


def _quickest(table: Table, candidates: list[str], epoch: Any) -> list[str]:
    """Those that count up in whole numbers, and move on the most lines."""
    same_epoch, moves = np.diff(epoch) < 1, {}
    for name in candidates:
        changes = np.diff(values := table[name].data)
        within = changes[same_epoch] if same_epoch.any() else changes
        rises = (within > 0).sum() >= max(1, (within < 0).sum()) or (len(table) == 1)
        if rises and not (values % 1).any() and (np.abs(values) < 2**53).all():
            moves[name] = ((changes != 0) | ~same_epoch).sum()
    return [name for name in moves if moves[name] >= 0.9 * max(moves.values())]


def _is_outer(table: Table, name: str, step: str) -> bool:
    """Whether a counter stands still while the step counts, as an epoch does."""
    moved, falls = np.diff(table[name].data) != 0, _falls(table[step].data)
    if moved.any():
        return bool((moved == falls).mean() > 0.9 and falls.any()) or (
            table.has(f"{name} total") and not falls.any()
        )
    return not falls.any() and (table.has(f"{name} total") or table[name][0] <= 1)


def from_headings(table: Table, role: str, others: list[Kind]) -> dict[str, Column]:
    """The step or the epoch of each row, from lines of their own that come before the rows or after them.

    The time on a step's line comes with it.
    """
    lines, headings = table["line"].data, []
    for kind in others:
        for name in kind.layout.named("epoch" if role == "epoch" else "step")[:1]:
            values = kind.table[name].data
            distinct, leads = len(np.unique(values)), kind.first_line < lines[0]
            if role == "step":
                fits = 0.8 * len(table) <= distinct <= 1.25 * len(table) + 1
            else:
                begins = kind.table.has(f"{name} total") or values[0] <= 1
                fits = distinct > 1 or (leads and begins and bool(_ONE_EPOCH.search(kind.example.shape)))
            if fits and 2 * _falls(values).sum() < len(values):
                headings.append(((leads, distinct, -kind.first_line), kind.table, values))
    if not headings:
        return {}
    (leads, _, _), heading, values = max(headings, key=lambda each: each[0])
    rows = np.searchsorted(heading["line"].data, lines) - leads
    unknown = (rows == len(heading)) & (role == "step")
    found = {role: np.ma.MaskedArray(np.append(values, values[-1] + 1)[rows], unknown)}
    if role == "step" and heading.has("timestamp") and not table.has("timestamp"):
        found["timestamp"] = np.ma.masked_where(
            unknown, heading["timestamp"][rows.clip(max=len(heading) - 1)]
        )
    return found


def counted_epochs(steps: Any, totals: Column) -> Column | None:
    """Numbers the epochs from 1, if the step keeps starting again from its end. A restart does not."""
    if not (falls := _falls(steps)).any():
        return None
    stride = np.diff(steps).max()
    ends, starts = steps[:-1][falls], steps[1:][falls]
    from_the_end = (
        (ends + stride >= totals[:-1][falls]).all() if totals.count() else len(ends) > 1 and not np.ptp(ends)
    )
    if not from_the_end or (starts > steps.min() + stride).any():
        return None
    return np.ma.MaskedArray(np.concatenate([[1.0], 1 + falls.cumsum()]), False)


def shown_steps(table: Table, loss: str) -> Table:
    """A progress bar is drawn many times. For each step that it shows, this keeps the state with its loss."""
    steps = table["step"].data
    moves = np.diff(steps)
    new_bar = (moves < 0) | (np.diff(table["epoch"].filled(0)) != 0)
    if steps[0] == 0 and np.isfinite(table[loss][0]):
        # The loss is set before the bar counts its step, so it belongs to the next count that is drawn.
        rows = np.flatnonzero((moves > 0) & ~new_bar)
        kept = table.take(rows)
        kept.columns["step"] = table["step"][rows + 1]
        return kept
    return table.take(np.append((moves != 0) | new_bar, True) & (steps > 0))


def finished_bars(table: Table, count: str) -> Table:
    """For each epoch, its bar's last state. An evaluation's bar may follow, without a heading of its own."""
    totals = table[f"{count} total"].filled(0)
    full = table[count].filled(-1) == totals
    starts = np.diff(table["epoch"].filled(0)) != 0 if table.has("epoch") else np.diff(table[count].data) <= 0
    validated, timed = (
        np.any(
            [np.zeros(len(table), bool), *(~table[name].mask for name in table.columns if test(name))], axis=0
        )
        for test in (names.is_validation, lambda name: "/" in name)
    )
    kept = []
    for rows in np.split(np.arange(len(table)), np.flatnonzero(starts) + 1):
        rows = rows[full[rows] & (totals[rows] == totals[rows[0]])]
        kept += [*rows[validated[rows]][-1:], *rows[timed[rows]][:1], *rows[-1:]][:1]
    return table.take(np.array(kept, int))
