"""Reads many lines of one shape at once, for any format that parses a line by itself.

The format's own parser reads a few of the lines, among them those with the least and the greatest of each
number. If every value that it gives is one of the line's numbers, its negative or a thousandth of it, the
other lines are read in the same way.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from samestep.logs.collector import Collector
from samestep.logs.shapes import Group, grouped, values_of

FEWEST_LINES = 60
Parse = Callable[[str, Collector], None]


def in_bulk(parse: Parse, first: int, chunk: str, out: Collector) -> Iterator[tuple[int, str]]:
    """Adds the training records that it can, and yields the other lines."""
    lines = chunk.split("\n")[:-1]
    added = np.zeros(len(lines), bool)
    # The first records are read one by one, since they set the order of the columns and how they are printed.
    for i in range(len(lines)):
        if out.tables["training"].count >= FEWEST_LINES:
            break
        added[i] = True
        yield first + i, lines[i]
    start = int(added.sum())
    rest = "\n".join(lines[start:])
    for group in grouped(first + start, rest, quick=True) if len(lines) - start > FEWEST_LINES else ():
        # The last of a run of such lines is left to the parser, since what follows may refer back to it.
        inner = np.append(np.diff(group.lines) == 1, False)
        if inner.sum() >= FEWEST_LINES and (columns := _columns(parse, group)):
            columns["line"] = group.lines.astype(float)
            out.tables["training"].extend({name: each[inner] for name, each in columns.items()}, {})
            added[group.lines[inner] - first] = True
    yield from ((first + i, lines[i]) for i in np.flatnonzero(~added).tolist())


def _columns(parse: Parse, group: Group) -> dict[str, Any]:
    slots = [values_of(texts) for texts in group.texts.T]
    rows = sorted({0, *(int(end(slot)) for slot in slots for end in (np.argmin, np.argmax))})
    if not slots or not all(np.isfinite(slot).all() for slot in slots):
        return {}
    trial = Collector()
    for row in rows:
        trial.context = {"line": row}
        with trial.attempt(""):
            parse(group.line(row), trial)
    counts = [table.count for table in trial.tables.values()]
    if counts != [len(rows), 0, 0] or trial.unparsed or trial.summary or trial.not_numbers:
        return {}
    columns, choices = {}, [*slots, *(slot / 1000 for slot in slots), *(-slot for slot in slots)]
    for name, parsed in trial.tables["training"].table().columns.items():
        if name != "line":
            fits = [each for each in choices if (each[rows] == parsed.data).all()]
            if not fits or any((each != fits[0]).any() for each in fits[1:]):
                return {}
            columns[name] = fits[0]
    return columns
