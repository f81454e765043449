"""The Python interface. Importing it must need only the standard library, as the launcher does."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import pandas


def read_log(
    path: str | os.PathLike[str],
    part: Literal["training", "validation", "averages"] = "training",
    *,
    format: str | None = None,
    pattern: str | None = None,
    loss: str | None = None,
) -> "pandas.DataFrame":
    """A log's records, with the columns step, epoch, loss and step_time first. See docs/logs.md.

    A table of results gives its rows. `attrs` holds the format, the summary and the warnings, which are also
    issued. A file that cannot be read as a log raises ValueError.
    """
    import pandas

    from samestep.common.errors import UserError
    from samestep.logs.model import CORE
    from samestep.logs.read import read
    from samestep.logs.terms import LogOptions

    if part not in ("training", "validation", "averages"):
        raise ValueError(f"part must be training, validation or averages, not {part!r}")
    try:
        log = read(Path(path), LogOptions(format, pattern, loss))
    except UserError as error:
        raise ValueError(str(error)) from None
    table = getattr(log, part).shown()
    columns = {name: table[name].filled(float("nan")) for name in (*CORE, *table.columns)}
    frame = pandas.DataFrame(log.rows or columns)
    for name in () if log.rows else ("step", "epoch", "line"):
        if not (table[name].compressed() % 1).any():
            frame[name] = frame[name].astype("Int64")
    frame.attrs = {"format": log.format, "summary": log.summary, "warnings": log.warnings}
    for warning in log.warnings:
        warnings.warn(f"{log.name}: {warning}", stacklevel=2)
    return frame
