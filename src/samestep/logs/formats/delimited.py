"""CSV with named columns, as Lightning, timm and spreadsheets save it."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, counting_failure
from samestep.logs.parsing import Values, is_number
from samestep.logs.prefix import seconds_of
from samestep.logs.source import Source

_MOST_TITLE_ROWS = 30
_COMMA_DECIMAL = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark} \xa0\u202f']\d{{3}})+(?:[.,]\d+)?") for mark in ",."
}


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    decimal_comma: bool

    def number(self, cell: str) -> str:
        """The cell, in Python's notation if it is a number."""
        grouping = "." if self.decimal_comma else ","
        text = re.sub(f"[{grouping} \xa0\u202f']", "", cell) if _GROUPED[grouping].fullmatch(cell) else cell
        text = text.replace(",", ".") if self.decimal_comma else text
        text = text.removesuffix("%").replace("\u2212", "-")
        return text if is_number(text) else cell


def _has_steps(header: list[str]) -> bool:
    return bool(names.find(header, (*names.STEP, *names.EPOCH)) or names.losses(header))


def _is_header(cells: list[str]) -> bool:
    numbers = any(is_number(cell.replace(",", ".")) for cell in cells)
    return (
        sum(map(bool, cells)) > (len(cells) > 1)
        and not numbers
        and not re.search(r'[{}"]|[:=] ?\d', " ".join(cells))
    )


def _starts_anew(cells: list[str]) -> bool:
    """A resumed run writes its header again, maybe with other columns."""
    return len(cells) > 1 and _is_header(cells) and _has_steps(cells)


def _layout(source: Source) -> _Layout | None:
    """The header is the first row of names that rows with numbers follow, of as many cells."""
    lines, found = source.head_lines()[:500], []
    for delimiter in ";\t,":
        try:
            rows = [
                [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))] for line in lines
            ]
        except csv.Error:
            continue
        for i, header in enumerate(rows[:_MOST_TITLE_ROWS]):
            if not _is_header(header):
                continue
            below = list(itertools.takewhile(lambda row: not _starts_anew(row), rows[i + 1 :]))
            body = [row for row in below if len(row) == len(header)]
            if len(body) < 0.8 * (len(below) - 1) or not body or _is_header(body[0]):
                continue
            layout = _Layout(
                delimiter, header, _decimal_comma([cell for row in body for cell in row], delimiter)
            )
            numeric = sum(any(is_number(layout.number(cell)) for cell in row) for row in body)
            if numeric >= 0.8 * len(body) and (header[1:] or re.fullmatch(r"\w+", header[0])):
                found.append(layout)
                break
    return max(found, key=lambda layout: len(layout.header), default=None)


def _decimal_comma(cells: list[str], delimiter: str) -> bool:
    commas = [cell for cell in cells if _COMMA_DECIMAL.fullmatch(cell)]
    if any(not _GROUPED[","].fullmatch(cell) for cell in commas):
        return True
    # "1,234" could be either. Numbers with a point settle it, or else the delimiter does.
    return bool(commas) and delimiter != "," and not any("." in cell and is_number(cell) for cell in cells)


def _rows(source: Source, delimiter: str, out: Collector) -> Iterator[list[str]]:
    def lines() -> Iterator[str]:
        for first, chunk in source.chunks():
            out.unterminated = "" if chunk.endswith("\n") else chunk
            for number, line in enumerate(chunk.removesuffix("\n").split("\n"), first):
                out.context = {"line": number}
                yield line + "\n"

    try:
        yield from ([cell.strip() for cell in row] for row in csv.reader(lines(), delimiter=delimiter))
    except csv.Error as error:
        raise source.error(f"line {out.context['line']} is not CSV: {error}.") from None


def _read(source: Source, out: Collector) -> None:
    if not (layout := _layout(source)):
        raise ValueError("no row of column names is followed by rows of numbers")
    header: list[str] = []
    for cells in filter(any, _rows(source, layout.delimiter, out)):
        if cells == layout.header or (header and _starts_anew(cells)):
            header = [name + f" {i + 1}" * (name in cells[:i]) for i, name in enumerate(cells)]
        elif header:
            with counting_failure(layout.delimiter.join(cells), out):
                values = {name: layout.number(cell) for name, cell in zip(header, cells, strict=True) if name}
                _add(values, _has_steps(header), out)
        elif is_number(layout.number(cells[0])):
            out.reject(layout.delimiter.join(cells))


def _add(values: Values, has_steps: bool, out: Collector) -> None:
    if not has_steps:
        out.rows.append({name: float(cell) if is_number(cell) else cell for name, cell in values.items()})
        return
    if (name := names.find(values, names.TIMESTAMP)) and re.match(r"\d{4}-", values[name]):
        values[name] = seconds_of(values[name])
    out.by_names(values)


FORMATS = [
    Document("csv", lambda source: (layout := _layout(source)) and _has_steps(layout.header), _read),
    Document("csv-results", _layout, _read, last_resort=True),
]
