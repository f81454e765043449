"""Tables, as Lightning, timm and spreadsheets save them, and MLflow's, which have no column names."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from samestep.logs import names
from samestep.logs.bulk import in_bulk
from samestep.logs.collector import Collector
from samestep.logs.kinds import Bulk, Document, Numbered, lines_of
from samestep.logs.parsing import is_number
from samestep.logs.source import Source

_MOST_TITLE_ROWS = 30
# MLflow writes 0 for the step if it is given none.
_NAMELESS_TABLES = (["step", "value"], ["step", "timestamp", "value"], ["", "timestamp", "value"])
_COMMA_DECIMAL = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?")
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark} \xa0\u202f']\d{{3}})+(?:[.,]\d+)?") for mark in ",."
}


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    decimal_comma: bool
    guessed: bool
    has_header: bool = True

    def number(self, cell: str) -> str:
        """The cell, in Python's notation if it is a number."""
        grouping = "." if self.decimal_comma else ","
        text = re.sub(f"[{grouping} \xa0\u202f']", "", cell) if _GROUPED[grouping].fullmatch(cell) else cell
        text = text.replace(",", ".") if self.decimal_comma else text
        text = text.removesuffix("%").replace("\u2212", "-")
        return text if is_number(text) else cell


def _has_steps(header: list[str]) -> bool:
    is_nameless = sorted(header) in _NAMELESS_TABLES
    return bool(is_nameless or names.find(header, (*names.STEP, *names.EPOCH)) or names.losses(header))


def _is_header(cells: list[str]) -> bool:
    numbers, text = any(is_number(cell.replace(",", ".")) for cell in cells), " ".join(cells)
    named = sum(any(map(str.isalpha, cell)) for cell in cells)
    fewest = 2 if len(cells) > 1 else 1
    return named >= fewest and not numbers and not re.search(r'[{}"]|(: |= ?)\d', text)


def _is_repeated_header(cells: list[str]) -> bool:
    """A resumed run writes its header again, maybe with other columns."""
    return len(cells) > 1 and _is_header(cells) and _has_steps(cells)


@functools.lru_cache(maxsize=1)  # Detection asks twice, and then the reader.
def _layout(source: Source) -> _Layout | None:
    """The header is a row of names that rows of numbers follow. One with a step or a loss goes first."""
    lines, found = source.head_lines()[:500], list[_Layout]()
    for delimiter in ";\t, ":
        with contextlib.suppress(csv.Error):
            split = (row for line in lines for row in _split([line], delimiter))
            rows = list(itertools.islice(split, _MOST_TITLE_ROWS))
            rows += split if any(map(_is_header, rows)) else []
            tops = range(min(len(rows), _MOST_TITLE_ROWS))
            found += filter(None, (_layout_from_top(rows[top:], delimiter) for top in tops))
            if header := _names_by_values(rows):
                found.append(_Layout(delimiter, header, False, False, has_header=False))
    return max(found, key=lambda each: (_has_steps(each.header), each.delimiter != " "), default=None)


def _names_by_values(rows: list[list[str]]) -> list[str]:
    """Names for a table of nothing but numbers, if it has one value, a step, and maybe a Unix time."""
    whole = [row for row in rows if len(row) == len(rows[0]) and all(map(is_number, row))]
    # The last row may be cut short.
    if len(whole) < max(2, len(rows) - 1) or whole[0] is not rows[0]:
        return []
    header = [_name_by_values(cells) for cells in zip(*whole, strict=True)]
    return header if sorted(header) in _NAMELESS_TABLES else []


def _name_by_values(cells: tuple[str, ...]) -> str:
    values = [float(cell) for cell in cells]
    rises = [b > a for a, b in itertools.pairwise(values) if a != b]
    counts_up = 2 * sum(rises) >= len(rises)
    if counts_up and all(1e9 < value < 4e9 or 1e12 < value < 4e12 for value in values):
        return "timestamp"
    if not all(cell.isdecimal() for cell in cells):
        return "value"
    return "" if not any(values) else "step" if counts_up and rises else "unknown"


def _layout_from_top(rows: list[list[str]], delimiter: str) -> _Layout | None:
    header = rows[0]
    if not _is_header(header) or not (header[1:] or re.fullmatch(r"\w+", header[0])):
        return None
    below = list(itertools.takewhile(lambda row: not _is_repeated_header(row), rows[1:]))
    fewest = min(2, len(header)) if _has_steps(header) and delimiter != " " else len(header)
    body = [row for row in below if fewest <= len(row) <= len(header)]
    if not any(len(row) == len(header) for row in body) and 2 * max(map(len, body), default=0) <= len(header):
        return None
    layout = _Layout(delimiter, header, *_decimal_comma([cell for row in body for cell in row], delimiter))
    # Any text can be split at spaces, so with that delimiter every cell must be a number.
    enough = all if delimiter == " " else any
    numeric = sum(enough(is_number(layout.number(cell)) for cell in row) for row in body)
    return layout if numeric >= max(1, 0.8 * (len(below) - 1)) else None


def _decimal_comma(cells: list[str], delimiter: str) -> tuple[bool, bool]:
    """Whether a comma in a number is its decimal mark, and whether that is a guess."""
    commas = [cell for cell in cells if _COMMA_DECIMAL.fullmatch(cell)]
    if not commas or any(not _GROUPED[","].fullmatch(cell) for cell in commas):
        return bool(commas), False
    points = any("." in cell and is_number(cell) for cell in cells)
    return delimiter == ";" or not points, points == (delimiter == ";")


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Splits lines into cells. Drops empty cells at a row's end, which programs keep or drop as they like."""
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield cells


def _rows(source: Source, delimiter: str, out: Collector, bulk: Bulk) -> Iterator[list[str]]:
    try:
        yield from _split((line + "\n" for line in lines_of(source.chunks(), out, bulk)), delimiter)
    except csv.Error as error:
        raise source.error(f"line {out.context['line']} is not CSV: {error}.") from None


def _read(source: Source, out: Collector) -> None:
    if not (layout := _layout(source)):
        raise ValueError("no row of column names is followed by rows of numbers")
    if layout.guessed:
        guess = "1.234" if layout.decimal_comma else "1234"
        out.warnings.append(f"A number such as 1,234 was taken for {guess}.")
    header = [] if layout.has_header else layout.header

    def parse(line: str, trial: Collector) -> None:
        for cells in _split([line], layout.delimiter):
            _add(header, cells, layout, trial)

    def bulk(first: int, chunk: str, out: Collector) -> Numbered:
        # A later header, or a cell of several lines, changes what the lines after it mean.
        rest = chunk.partition("\n")[2] if first == 1 else chunk
        plain = not re.search(r"[^\W\deE]", rest.replace("nan", "")) and not layout.decimal_comma
        return in_bulk(parse, first, chunk, out) if plain else []

    for cells in _rows(source, layout.delimiter, out, bulk):
        if cells == layout.header or (header and _is_repeated_header(cells)):
            header = [f"{name} {i + 1}" if name in cells[:i] else name for i, name in enumerate(cells)]
            header = _of_one_run(header, out)
        elif header:
            _add(header, cells, layout, out)
        elif is_number(layout.number(cells[0])):
            out.reject(layout.delimiter.join(cells))


def _add(header: list[str], cells: list[str], layout: _Layout, out: Collector) -> None:
    with out.attempt(layout.delimiter.join(cells)):
        padded = zip(header, cells + [""] * (len(header) - len(cells)), strict=True)
        values = {name: layout.number(cell) for name, cell in padded if name}
        if len(cells) == 1 < len(header) and (out.unterminated or not is_number(cells[0])):
            raise ValueError
        if _has_steps(header) and names.plain(cells[0]) in ("total", "sum", "mean", "average"):
            raise ValueError
        if not _has_steps(header):
            out.rows.append({name: float(v) if is_number(v) else v for name, v in values.items()})
        # A row that only other runs have is no record of this one.
        elif not out.run or sum(map(bool, values.values())) > 1:
            out.by_names(values)


def _of_one_run(header: list[str], out: Collector) -> list[str]:
    """Weights & Biases calls a column "run - metric". This blanks the names of runs not asked for."""
    parts = [name.rpartition(" - ") for name in header]
    out.runs = list(dict.fromkeys(run for run, _, _ in parts if run))
    if out.run not in out.runs:
        return header
    own = [
        name if run in ("", out.run) and not name.endswith(("__MIN", "__MAX")) else ""
        for run, _, name in parts
    ]
    # Each run has a copy of the step, which is not the axis that the export was made for.
    return ["" if name == "_step" and run else name for name, (run, _, _) in zip(own, parts, strict=True)]


FORMATS = [
    Document(
        "csv", lambda source: (layout := _layout(source)) and _has_steps(layout.header), _read, generic=True
    ),
    Document("csv-results", _layout, _read, last_resort=True),
]
