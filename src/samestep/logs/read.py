"""Reads a file into a Log: finds its format, collects its records and tidies them."""

import re
from pathlib import Path

import numpy as np

from samestep.common.errors import UserError, did_you_mean
from samestep.logs import names, pattern, tidy
from samestep.logs.collector import MAX_COLUMNS, Collector
from samestep.logs.detect import detect, misses_epochs, refusal
from samestep.logs.kinds import Format, known
from samestep.logs.model import Log, Table
from samestep.logs.parsing import MAX_DEPTH, MISSHAPEN
from samestep.logs.source import Source, opened
from samestep.logs.terms import EXACT, LogOptions

# A named format with fewer records than this may have matched stray lines.
_FEW = 3


def read(path: Path, how: LogOptions | None = None, name: str | None = None, run: str | None = None) -> Log:
    """`name` is what messages call the file. `run` chooses one, where the file holds several."""
    how = how or LogOptions()
    with opened(path, name or str(path)) as source, np.errstate(all="ignore"):
        try:
            found, out = (
                (chosen, _collect(chosen, source, run))
                if (chosen := chosen_format(how))
                else _by_content(source, run)
            )
        except RecursionError:
            raise source.error(f"holds JSON that is nested over the limit of {MAX_DEPTH} deep.") from None
        if run and run not in out.runs:
            raise source.error(
                f"has no run {run!r}. It has: {_listed(out.runs, 30) or 'only one, without a name'}."
            )
        return _finish(source, found.name, out, how.loss)


def _by_content(source: Source, run: str | None) -> tuple[Format, Collector]:
    detected, general = detect(source), known()["text"]
    out = _collect(detected.format, source, run) if detected.format else Collector()
    tables = [out.tables["training"], out.tables["averages"]]
    records = sum(table.count for table in tables)
    # Any program may print its settings as JSON.
    if detected.format is known()["json-lines"] and not any(names.losses(each.samples) for each in tables):
        records = 0
    if "epoch" not in tables[0].samples and misses_epochs(detected.format, source):
        records = 0
    is_weak = detected.doubtful and records < max(_FEW, out.unparsed)
    if is_weak:
        other = _collect(general, source, run)
        if other.tables["training"].count > records or (other.reading and not detected.format):
            return general, other
    if not detected.format:
        raise refusal(source, detected.unparsed)
    out.warnings += [f"It has {each} lines too, which --format {each} reads." for each in detected.rivals]
    return detected.format, out


def chosen_format(how: LogOptions) -> Format | None:
    if how.pattern:
        return pattern.format_of(how.pattern)
    if how.format and how.format not in known():
        hint = did_you_mean(how.format, known()) or f" Use: {', '.join(known())}."
        raise UserError(f"{how.format!r} is not a known format.{hint}")
    return known()[how.format] if how.format else None


def _collect(found: Format, source: Source, run: str | None) -> Collector:
    out = Collector()
    out.run = run
    try:
        found.read(source, out)
    except MISSHAPEN as error:
        cause = f": {error}" if isinstance(error, ValueError) and str(error) else ""
        raise source.error(f"is not a whole {found.name} file{cause}.") from None
    return out


def _finish(source: Source, format_name: str, out: Collector, asked: str | None) -> Log:
    warnings = [*source.warnings, *out.warnings, *_what_was_left_out(out)]
    tables, part = {name: columns.table() for name, columns in out.tables.items()}, "training"
    if not len(tables["training"]) and names.losses(tables["averages"].columns):
        part = "averages"
    lengths = Table()["step"]
    if format_name in ("text", "pattern"):
        lengths = tables[part].columns.pop(names.EPOCH_LENGTH, lengths)
    training = tidy.tidied(tables.pop(part), warnings)
    validation = tidy.tidied(tables["validation"], [])
    averages = tidy.tidied(tables.get("averages", Table()), [])
    loss = _loss_name(training, asked, out.loss_name, source, warnings)
    losses = {
        name: {
            own: out.precision or out.tables[origin].precision(own, table[own])
            for own in table.columns
            if table.has(own) and (names.is_loss(own) or (table is training and own == loss))
        }
        for name, origin, table in (
            ("training", part, training),
            ("validation", "validation", validation),
            ("averages", "averages", averages),
        )
    }
    precision = out.precision or losses["training"].get(loss or "", EXACT)
    tidy.name_columns(training, loss)
    tidy.name_columns(validation, next(iter(names.losses(validation.columns)), None))
    tidy.derive_step_times(training, warnings)
    tidy.note_oddities(training, warnings)
    tidy.count_through_epochs(training, [validation, averages], lengths)
    if not len(training) and not out.rows:
        warnings.append(f"It has no training records.{_cause(source)}")
    return Log(
        name=source.name,
        format=format_name,
        training=training,
        validation=validation,
        averages=averages,
        summary=out.summary,
        rows=out.rows,
        loss_name=loss,
        precision=precision,
        unparsed=out.unparsed,
        warnings=warnings,
        ending=out.ending,
        losses=losses,
        reading=out.reading,
        runs=out.runs,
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


def _loss_name(
    table: Table, asked: str | None, main: str | None, source: Source, warnings: list[str]
) -> str | None:
    own = [name for name in table.columns if name not in tidy.PLACE]
    if asked and len(table):
        if not (found := asked if asked in own else names.find(own, [names.plain(asked)])):
            raise source.error(f"has no training column {asked!r}. It has: {_listed(own, 30)}.")
        return found
    if list(map(names.plain, own)) == [
        "value"
    ]:  # TensorBoard's downloads name their scalar only in the file's name.
        if not names.is_loss(Path(source.name).name):
            warnings.append(f"It does not say what {own[0]} is. That was taken for the loss.")
        return own[0]
    candidates = sorted(names.losses(own), key=lambda name: name != main)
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
