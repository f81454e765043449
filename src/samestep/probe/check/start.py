"""Sets a run up for `samestep check`, before the script's first line."""

from __future__ import annotations

from typing import Any

from .. import tracing
from . import generators, hashing, memory, orders
from .by_line import FirstUses, NansInData
from .chance import Chance

_chance: list[Chance] = []


def install(folder: str, scrutiny: dict[str, Any]) -> None:
    """`scrutiny` has the fields of run.spec.Scrutiny."""
    _chance.append(chance := Chance(folder, scrutiny))
    for part in (generators, orders, memory):
        part.install(chance)
    if scrutiny["seeks"] in ("lines", "data"):
        tracing.install(FirstUses(chance) if scrutiny["seeks"] == "lines" else NansInData(chance))


def step_ends(step: int, is_first_run: bool) -> None:
    generators.note_draws()
    if step == 1 and is_first_run:
        _chance[0].note("hash", "another seed", None, value=hashing.another_seed())
