"""Takes the records that a format finds, and stores them by column."""

import contextlib
import math
import re
import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from samestep.logs import names
from samestep.logs.model import CORE, Column, Ending, Table
from samestep.logs.parsing import MISSHAPEN, Unparsed, Values, is_number, seconds_in
from samestep.logs.prefix import seconds_of
from samestep.logs.terms import EXACT, Precision

MAX_COLUMNS = 500
# Marks a missing value. It is a NaN with bits that parsing a number never gives.
_ABSENT = 0x7FF8_5A5A_5A5A_5A5A
_SAMPLES_KEPT = 50
_EXAMPLES_SHOWN = 3
_PLACES = {"step": names.STEP, "epoch": names.EPOCH, "rank": names.RANK, "timestamp": names.TIMESTAMP}


Item = TypeVar("Item")


class Columns:
    def __init__(self) -> None:
        self.count = 0
        self.samples: dict[str, list[str]] = {}
        """How each column's first values were printed."""
        self.left_out: set[str] = set()
        self._columns: dict[str, array[float]] = {}

    def add(self, values: Values) -> None:
        numbers = [(name, float(value)) for name, value in values.items()]
        for name, number in numbers:
            if (column := self._column(name)) is not None:
                column.append(number)
                if len(sample := self.samples[name]) < _SAMPLES_KEPT:
                    sample.append(str(values[name]))
        self.count += 1

    def extend(self, columns: Mapping[str, Any], texts: Mapping[str, list[str]]) -> None:
        """Adds many records. `columns` are float64 arrays, maybe masked, and `texts` their printed forms."""
        for name, values in columns.items():
            if (column := self._column(name)) is not None:
                bits = np.where(np.ma.getmask(values), _ABSENT, np.ma.getdata(values).view(np.int64))
                column.frombytes(bits.tobytes())
                self.samples[name] += texts.get(name, [])[: _SAMPLES_KEPT - len(self.samples[name])]
        self.count += len(columns["line"])

    def precision(self, name: str, column: Column) -> Precision:
        """How many digits the log prints. The first values keep trailing zeros; later ones may have more."""
        later = column.compressed()[:: 1 + len(column) // 2000].tolist()
        texts = [*self.samples[name], *(repr(value).removesuffix(".0") for value in later)]
        shapes = [Decimal(text).as_tuple() for text in texts if len(text.lower().partition("e")[2]) < 5]
        shown = [(-each.exponent, len(each.digits)) for each in shapes if isinstance(each.exponent, int)]
        return Precision(*map(max, zip(*shown, strict=True))) if shown else EXACT

    def table(self) -> Table:
        """The records in the order of the file. It empties this object, so call it once."""
        table = Table()
        for name in list(self._columns):
            self._column(name)
            values = np.frombuffer(self._columns.pop(name))
            table.columns[name] = np.ma.MaskedArray(values, values.view(np.int64) == _ABSENT)
        if (np.diff(table["line"].data) < 0).any():
            order = np.argsort(table["line"].data, kind="stable")
            for name, column in table.columns.items():
                table.columns[name] = column[order]
        return table

    def _column(self, name: str) -> "array[float] | None":
        """The column, padded with missing values up to the current record. None if there are too many."""
        if (column := self._columns.get(name)) is None:
            room = MAX_COLUMNS * (2 if names.is_loss(name) else 1)
            if len(self._columns) >= room and name not in CORE:
                self.left_out.add(name)
                return None
            column = self._columns[name] = array("d")
            self.samples[name] = []
        if len(column) < self.count:
            column.frombytes(struct.pack("q", _ABSENT) * (self.count - len(column)))
        return column


class Collector:
    def __init__(self) -> None:
        self.tables = {part: Columns() for part in ("training", "validation", "averages")}
        self.summary: dict[str, float | str] = {}
        self.ending: Ending | None = None
        self.rows: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self.not_numbers: set[str] = set()
        self.unparsed, self.examples = 0, list[str]()
        self.precision: Precision | None = None
        """Set by a format that stores its losses as numbers, not as text."""
        self.loss_name: str | None = None
        """Set by a format that knows its main loss better than the names alone tell."""
        self.reading: list[str] = []
        """What the general reader chose."""
        self.run: str | None = None
        """The run that was asked for, and below, all that the file holds."""
        self.runs: list[str] = []
        self.context: Values = {"line": 0}
        """What is known of the next record from outside it: its line, and maybe its rank and its time."""
        self.unterminated = ""
        """The file's last line while it is being read, if it has no line end."""
        self.state: dict[str, Any] = {}
        """For a format to remember things in."""
        self._last: Values = {}

    def numbered(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yields the items. A record that is added meanwhile gets the item's number as its line."""
        for number, item in enumerate(items, 1):
            self.context = {"line": number}
            yield item

    @contextlib.contextmanager
    def attempt(self, text: str) -> Iterator[None]:
        """A parsing error in the body counts the text as an unparsed line, and reading goes on."""
        try:
            yield
        except MISSHAPEN:
            self.reject(text)

    def training(self, values: Values) -> None:
        if not (values := self._checked(values)):
            raise Unparsed
        if self.unterminated:
            self._check_whole(values)
        self.tables["training"].add(self.context | values)
        self._last = values

    def validation(self, values: Values) -> None:
        """Without a step or an epoch, it takes those of the last training record."""
        values = self._checked(values)
        if not values.keys() & {"step", "epoch"}:
            values |= {name: self._last[name] for name in ("step", "epoch") if name in self._last}
        self.tables["validation"].add(self.context | values)

    def summarise(self, values: Values) -> None:
        self.summary |= {name: float(value) for name, value in values.items() if is_number(value)}

    def by_names(self, given: Values, part: str = "training") -> None:
        """Adds a record, using its names to find the step and to split training from validation values."""
        values = {name: value for name, value in given.items() if value not in (None, "")}
        place = {
            role: values.pop(name) for role, known in _PLACES.items() if (name := names.find(values, known))
        }
        if ":" in (stamp := str(place.get("timestamp", ""))):
            with contextlib.suppress(ValueError):
                place["timestamp"] = seconds_of(stamp.replace("/", "-").removesuffix(" UTC"))
        split = values.pop(names.find(values, names.SPLIT) or "", "")
        validated = {name: values.pop(name) for name in list(values) if names.is_validation(name)}
        trains = names.losses(values) or any("train" in names.plain(name) for name in values)
        if names.is_validation(str(split)) or (validated and not trains):
            validated, values = values | validated, {}
        if (values or not validated) and part == "training":
            self.training(place | values)
        elif values or not validated:
            self.tables[part].add(self.context | self._checked(place | values))
        if validated:
            self.validation(place | validated)

    def reject(self, text: str) -> None:
        self.unparsed += 1
        if len(self.examples) < _EXAMPLES_SHOWN:
            self.examples.append(f"line {self.context['line']}: {text.strip()[:120]!r}")

    def _checked(self, given: Values) -> Values:
        values = {}
        for name, value in given.items():
            if is_number(value):
                values["own line" if name == "line" else name] = value
            elif value is None or value in ("None", "N/A", "n/a", "NA", "null", "-"):
                continue
            elif name in ("step", "epoch") and (counted := re.fullmatch(r"(\d+) ?/ ?\d+", str(value))):
                values[name] = counted[1]
            elif names.plain(name) in names.ELAPSED and (elapsed := seconds_in(str(value))) is not None:
                values[name] = elapsed
            elif name in ("step", "epoch") or names.plain(name) in ("loss", "train_loss"):
                raise Unparsed
            else:
                self.not_numbers.add(name)
        if not all(abs(float(values.get(name, 0))) < 2**53 for name in ("step", "epoch")):
            raise Unparsed
        if not math.isfinite(seconds := float(values.get("timestamp", 0))):
            del values["timestamp"]
        elif seconds > 1e11:  # Milliseconds since 1970.
            values["timestamp"] = seconds / 1000
        return values

    def _check_whole(self, values: Values) -> None:
        """Rejects a last line that seems cut off: it has fewer values, or fewer decimals, than the rest."""
        if len(values) < len(self._last) and not self.unterminated.endswith("}"):
            raise Unparsed
        for name in filter(lambda name: self._ends_line(values[name]), values):
            earlier = self.tables["training"].samples.get(name, [])
            last, *usual = (len(text.partition(".")[2]) for text in (str(values[name]), *earlier))
            # A log that drops trailing zeros has short numbers anyway, but then its earlier ones vary too.
            if len(usual) > 1 and last < min(usual) and (len(set(usual)) == 1 or usual[0] > 9):
                raise Unparsed

    def _ends_line(self, value: Any) -> bool:
        before = self.unterminated.removesuffix(str(value))
        return before != self.unterminated and not before[-1:].isdigit() and before[-1:] != "."
