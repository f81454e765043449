"""Reads a file into a Log: finds its format, collects its records and tidies them."""

import re
from pathlib import Path

import numpy as np

from samestep.common.errors import UserError, did_you_mean
from samestep.logs import names, pattern, tidy
from samestep.logs.collector import MAX_COLUMNS, Collector
from samestep.logs.detect import detect
from samestep.logs.kinds import Format, known
from samestep.logs.model import Log, Table
from samestep.logs.parsing import MAX_DEPTH, MISSHAPEN
from samestep.logs.source import Source, opened
from samestep.logs.terms import EXACT, LogOptions


def read(path: Path, how: LogOptions | None = None, name: str | None = None) -> Log:
    """`name` is what messages call the file."""
    how, out = how or LogOptions(), Collector()
    with opened(path, name or str(path)) as source, np.errstate(all="ignore"):
        try:
            found, rivals = (chosen, []) if (chosen := chosen_format(how)) else detect(source)
            _collect(found, source, out)
        except RecursionError:
            raise source.error(f"holds JSON that is nested over the limit of {MAX_DEPTH} deep.") from None
        out.warnings += [f"It has {each} lines too, which --format {each} reads." for each in rivals]
        return _finish(source, found.name, out, how.loss)


def chosen_format(how: LogOptions) -> Format | None:
    if how.pattern:
        return pattern.format_of(how.pattern)
    if how.format and how.format not in known():
        hint = did_you_mean(how.format, known()) or f" Use: {', '.join(known())}."
        raise UserError(f"{how.format!r} is not a known format.{hint}")
    return known()[how.format] if how.format else None


def _collect(found: Format, source: Source, out: Collector) -> None:
    try:
        found.read(source, out)
    except MISSHAPEN as error:
        cause = f": {error}" if isinstance(error, ValueError) and str(error) else ""
        raise source.error(f"is not a whole {found.name} file{cause}.") from None


def _finish(source: Source, format_name: str, out: Collector, asked: str | None) -> Log:
    warnings = [*source.warnings, *out.warnings, *_what_was_left_out(out)]
    tables, part = {name: columns.table() for name, columns in out.tables.items()}, "training"
    if not len(tables["training"]) and names.losses(tables["averages"].columns):
        part = "averages"
    training = tidy.tidied(tables.pop(part), warnings)
    validation = tidy.tidied(tables["validation"], [])
    loss = _loss_name(training, asked, source, warnings)
    precision = out.precision or (out.tables[part].precision(loss, training[loss]) if loss else EXACT)
    tidy.name_columns(training, loss)
    tidy.name_columns(validation, next(iter(names.losses(validation.columns)), None))
    tidy.derive_step_times(training, warnings)
    tidy.note_oddities(training, warnings)
    if not len(training) and not out.rows:
        warnings.append(f"It has no training records.{_cause(source)}")
    return Log(
        name=source.name,
        format=format_name,
        training=training,
        validation=validation,
        averages=tidy.tidied(tables.get("averages", Table()), []),
        summary=out.summary,
        rows=out.rows,
        loss_name=loss,
        precision=precision,
        unparsed=out.unparsed,
        warnings=warnings,
        ending=out.ending,
    )


def _what_was_left_out(out: Collector) -> list[str]:
    notes = []
    if out.unparsed:
        lines = "line looks like a record" if out.unparsed == 1 else "lines look like records"
        notes.append(f"{out.unparsed} {lines} and did not parse: {'; '.join(out.examples)}.")
    if out.unterminated[-1:].isdigit() and out.tables["training"].count and not out.unparsed:
        notes.append("The last line has no line end, so its last number may be cut short.")
    if out.not_numbers:
        notes.append(f"Values that are not numbers were left out, under: {_listed(out.not_numbers)}.")
    if extra := set().union(*(table.left_out for table in out.tables.values())):
        notes.append(f"Only {MAX_COLUMNS} columns are kept. Left out: {_listed(extra)}.")
    return notes


def _loss_name(table: Table, asked: str | None, source: Source, warnings: list[str]) -> str | None:
    own = [name for name in table.columns if name not in tidy.PLACE]
    if asked and len(table):
        if not (found := asked if asked in own else names.find(own, [names.plain(asked)])):
            raise source.error(f"has no training column {asked!r}. It has: {_listed(own, 30)}.")
        return found
    candidates = names.losses(own)
    if candidates[1:]:
        warnings.append(f"The loss is {candidates[0]}. --loss chooses another: {_listed(candidates[1:])}.")
    if own and not candidates:
        warnings.append(f"Its training records have no loss. --loss takes one of: {_listed(own)}.")
    return candidates[0] if candidates else None


def _listed(items: set[str] | list[str], most: int = 6) -> str:
    shown = sorted(items) if isinstance(items, set) else items
    return ", ".join(name[:60] for name in shown[:most]) + (", ..." if len(shown) > most else "")


def _cause(source: Source) -> str:
    if re.search("out of memory|OutOfMemoryError", source.head, re.IGNORECASE):
        return " The job ran out of memory."
    return " The job crashed." if "Traceback (most recent" in source.head else ""
