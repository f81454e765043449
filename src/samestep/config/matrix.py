"""Expands a suite's matrix into named cells."""

import itertools
import math
import re

from samestep.common.errors import did_you_mean
from samestep.common.files import digest
from samestep.config.cases import Cell
from samestep.config.models import Config, Grid, Suite
from samestep.config.source import Place, Source

MAX_CASES = 10_000
_NAME_LENGTH = 100


def own_axes(suite: Suite) -> Grid:
    """The variables that other keys add to the matrix."""
    added: Grid = {"topology": [*suite.topology]} if suite.topology else {}
    return added | ({suite.sweep.variable: [*map(str, suite.sweep.sizes())]} if suite.sweep else {})


def grids(suite: Suite) -> list[Grid]:
    return [grid | own_axes(suite) for grid in suite.matrix]


def axes(suite: Suite) -> list[str]:
    return list(dict.fromkeys(axis for grid in grids(suite) for axis in grid))


def check_size(config: Config, source: Source) -> None:
    """Counts without expanding, so that an absurd matrix is refused at once."""
    sizes = {
        name: sum(math.prod(map(len, grid.values())) for grid in grids(suite))
        for name, suite in config.suites.items()
    }
    if (total := sum(sizes.values())) > MAX_CASES:
        raise source.error(
            ("suites", max(sizes, key=lambda name: sizes[name]), "matrix"),
            f"brings the config to {total:,} cases before exclusions, and the limit is {MAX_CASES:,}. "
            "Use fewer values, or split the config.",
        )


def expand(suite: Suite, place: Place) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for grid in grids(suite):
        for values in itertools.product(*grid.values()):
            cell = dict(zip(grid, values, strict=True))
            if cells.setdefault(cell_name(cell), cell) is not cell:
                raise place.at("matrix").error(f"gives the case {cell_name(cell)} twice. Remove one.")
    excluded: set[str] = set()
    for i, rule in enumerate(suite.exclude):
        excluded |= select(rule, cells, place.at("exclude", i).as_written())
    if len(excluded) == len(cells):
        raise place.at("exclude" if cells else "matrix").error("leaves no case to run.")
    return {name: cell for name, cell in cells.items() if name not in excluded}


def matches(rule: Grid, cell: Cell) -> bool:
    return all(cell.get(axis) in values for axis, values in rule.items())


def select(rule: Grid, cells: dict[str, Cell], place: Place) -> set[str]:
    """The names of the cells that the rule matches. It is an error if it matches none."""
    known = {axis for cell in cells.values() for axis in cell}
    if unknown := sorted(rule.keys() - known):
        raise place.at(unknown[0]).error("is not in the matrix." + did_you_mean(unknown[0], known))
    if not (matched := {name for name, cell in cells.items() if matches(rule, cell)}):
        raise place.error("matches no case. Spell its values exactly as the matrix does.")
    return matched


def cell_name(cell: Cell) -> str:
    """A folder name. Baselines are stored under it, so it must never change for a given cell."""
    pairs = sorted(cell.items())
    exact = "+".join(f"{axis}-{value}" for axis, value in pairs)
    if len(exact) <= _NAME_LENGTH and all(
        isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9_.-]*[A-Za-z0-9]", value) for _, value in pairs
    ):
        return exact or "default"
    return f"{re.sub(r'[^A-Za-z0-9_.+-]+', '_', exact)[:_NAME_LENGTH]}+{digest(pairs)[:12]}"
