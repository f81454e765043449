"""A suite's matrix as a grid, in which each cell leads to its case."""

from dataclasses import dataclass

from samestep.report import names, wording
from samestep.verify.models import CaseVerdict, SideVerdict
from samestep.verify.outcome import Outcome, gravity

# As many marks as fit across a phone.
_MOST_COLUMNS = 12
_MOST_COLUMNS_WITH_WORDS = 5
_ABSENT = "-"


@dataclass(frozen=True)
class Cell:
    case: str
    outcome: Outcome
    text: str


@dataclass(frozen=True)
class Grid:
    row_axes: list[str]
    column_axis: str | None
    """Absent if the columns are the sides."""
    columns: list[str]
    rows: list[tuple[tuple[str, ...], list[Cell | None]]]

    @property
    def is_dense(self) -> bool:
        """Whether a cell has room for its mark only."""
        return len(self.columns) > _MOST_COLUMNS_WITH_WORDS


def grid(cases: list[CaseVerdict]) -> Grid:
    """A variable runs across if that fills most of the grid. Otherwise the sides do."""
    places = _places(cases)
    axes = [*places[0]]
    fitting = [each for axis in axes[::-1] if (each := _across(axis, cases, places))]
    if fitting and axes[1:]:
        return max(fitting, key=lambda each: (len(cases) > 50 or not each.is_dense, len(each.columns)))
    sides = [*dict.fromkeys(side.name for case in cases for side in case.sides)]
    rows: list[tuple[tuple[str, ...], list[Cell | None]]] = []
    for case, place in zip(cases, places, strict=True):
        cells = {side.name: _cell(case, side) for side in case.sides}
        rows.append(
            ((*place.values(),), [_gravest(case)] if sides[_MOST_COLUMNS:] else [*map(cells.get, sides)])
        )
    return Grid(axes, None, ["verdict"] if sides[_MOST_COLUMNS:] else sides, rows)


def _places(cases: list[CaseVerdict]) -> list[dict[str, str]]:
    """Each case's values of the variables that vary, or its name if those do not tell the cases apart."""
    values = [names.values(case) for case in cases]
    axes = dict.fromkeys(axis for each in values for axis in each)
    varying = [axis for axis in axes if len({each.get(axis) for each in values}) > 1]
    places = [{axis: each.get(axis, _ABSENT) for axis in varying} for each in values]
    is_telling = varying and len({tuple(each.values()) for each in places}) == len(cases)
    return places if is_telling else [{"case": case.name} for case in cases]


def _across(axis: str, cases: list[CaseVerdict], places: list[dict[str, str]]) -> Grid | None:
    columns = [*dict.fromkeys(place[axis] for place in places)]
    others = [each for each in places[0] if each != axis]
    rows: dict[tuple[str, ...], dict[str, CaseVerdict]] = {}
    for case, place in zip(cases, places, strict=True):
        rows.setdefault(tuple(place[each] for each in others), {})[place[axis]] = case
    if len(columns) > _MOST_COLUMNS or 2 * len(cases) <= len(rows) * len(columns):
        return None
    cells = [(key, [_gravest(row[c]) if c in row else None for c in columns]) for key, row in rows.items()]
    return Grid(others, axis, columns, cells)


def _gravest(case: CaseVerdict) -> Cell:
    """Of sides that are equally grave, a candidate has more to say than the reference."""
    return _cell(case, max([*case.sides[1:], case.sides[0]], key=lambda side: gravity(side.outcome)))


def _cell(case: CaseVerdict, side: SideVerdict) -> Cell:
    return Cell(names.case_id(case), side.outcome, wording.side_brief(side))
