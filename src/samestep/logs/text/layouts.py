"""Works out what a whole shape holds: a line, a block of lines, or a row under column names."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from samestep.logs import names
from samestep.logs.shapes import SLOT
from samestep.logs.text.blocks import JOINT, name_and_value
from samestep.logs.text.fields import Field, Role, fields_of, role_of, tells_of_validation

STAND_IN = " as loss"
"""Ends the name of a loss that the log calls something else, such as its cost."""
_LIKE_LOSS = re.compile(
    r"((train|training|val|valid|test|avg|average|mean)_)*(cost|nll|mse|xent)|(\w+_)?cross_entropy"
)
_SUMS_UP = re.compile(r"(?i)\b(end of|finished|summary|completed?|done|final|averaged stats|saving|saved)\b")
_GLUED_BAR = re.compile(r"^.*%\|\|[^\]]*\](?=.*(?i:loss))")
_ANNOUNCES = re.compile(r"(?i)(?:^|INFO)\W*(?:running |starting )?(?:evaluat|validat|testing)(?!.*loss)")
_IGNORED = Field("", "ignored")


@dataclass(frozen=True)
class Layout:
    """What the numbers of one line shape are."""

    fields: tuple[Field, ...]
    bar: Literal["", "steps", "epochs"]
    """A progress bar that shows each step's loss, or one whose last state holds its epoch's mean."""
    sums_up: bool

    def named(self, *roles: Role, validation: bool | None = None) -> tuple[str, ...]:
        return tuple(f.name for f in self.fields if f.role in roles and validation in (None, f.validation))


def column_names(shape: str) -> list[str]:
    """The cells of a line that heads a table with a loss, or []."""
    if SLOT in shape or "loss" not in shape.lower():
        return []
    cells = re.split(r"\s*[|│\t]\s*|\s{2,}", shape.strip(" \t|│"))
    cells = cells if cells[1:] else shape.split()
    has_counter = any(role_of(cell, "") in ("step", "epoch") for cell in cells)
    return cells if has_counter and len(cells) > 1 and all(len(cell) < 25 for cell in cells) else []


def heads_validation(shape: str) -> bool:
    return SLOT not in shape and shape.rstrip().endswith(":") and tells_of_validation(shape[-40:], False)


def announces_validation(shape: str) -> bool:
    return bool(_ANNOUNCES.search(shape[:200]))


def layout_of(shape: str, texts: list[str], header: list[str], validating: bool) -> Layout:
    """`texts` are the numbers of one such line, and `header` is the last row of column names before it.

    `validating` is whether the line stands under a heading such as "Test:".
    """
    if cells := _under(header, shape):
        return Layout(cells, "epochs" if "%||" in shape else "", False)
    glued = _GLUED_BAR.match(shape)
    skipped = glued[0].count(SLOT) if glued else 0
    shape = shape[glued.end() :] if glued else shape
    fields = _of_lines(shape.split(JOINT), texts[skipped:], validating)
    if not any(each.role == "loss" for each in fields):
        fields = [replace(f, name=f.name + STAND_IN, role="loss") if _stands_in(f) else f for f in fields]
    keras = re.match(rf" *{SLOT}/{SLOT} (?:\[=\]|- {SLOT}s)", shape)
    bar: Literal["", "steps", "epochs"] = "epochs" if keras else "steps" if "%||" in shape else ""
    heading = shape.partition(JOINT)[0]
    sums_up = bool(_SUMS_UP.search(heading))
    # Where the values name their own step or epoch, the line above them may be any line.
    if any(each.role in ("step", "epoch") for each in fields[heading.count(SLOT) :]):
        fields, sums_up = [_IGNORED if each.role == "counter" else each for each in fields], False
    return Layout((*[_IGNORED] * skipped, *_distinct(fields)), bar, sums_up)


def _of_lines(lines: list[str], texts: list[str], validating: bool) -> list[Field]:
    """A block's heading, or a title within it, says whether the values below it are of validation."""
    fields: list[Field] = []
    of_heading = validating
    for number, line in enumerate(lines):
        own = texts[len(fields) :][: line.count(SLOT)]
        if (pair := name_and_value(line)) and (number or line[0] in "|│"):
            name, value = pair
            labels = len(own) - value.count(SLOT)
            for text in own[labels - name.count(SLOT) : labels]:
                name = name.replace(SLOT, text, 1)
            found, _ = fields_of(f"{name}: {value}", own[labels:], validating)
            fields += [_IGNORED] * labels + [_IGNORED if each.role == "counter" else each for each in found]
        elif number:
            fields += [_IGNORED] * len(own)
            validating = tells_of_validation(line, of_heading)
        else:
            fields, validating = fields_of(line, own, validating)
            of_heading = validating
    return fields


def _stands_in(field: Field) -> bool:
    return not field.unit and bool(_LIKE_LOSS.fullmatch(names.plain(field.name)))


def _under(header: list[str], shape: str) -> tuple[Field, ...]:
    cells = re.sub(r"[|│]", " ", shape).replace(f"{SLOT}/ ", f"{SLOT}/").split()[: len(header)]
    if not header or len(cells) < len(header) or not all(cell.startswith(SLOT) for cell in cells):
        return ()
    fields: list[Field] = []
    for name, cell in zip(header, cells, strict=True):
        role = "step" if name == "#" else role_of(name, "")
        fields.append(Field(name, role, "", tells_of_validation(name, False)))
        fields += [_IGNORED] * (cell.count(SLOT) - 1)
    rest = [_IGNORED] * (shape.count(SLOT) - len(fields))
    if "%||" in shape and len(rest) > 2:
        rest[1:3] = Field("counter 1", "counter"), Field("counter 1 total", "total")
    return (*fields, *rest)


def _distinct(fields: list[Field]) -> list[Field]:
    seen: dict[tuple[str, bool], int] = {}
    for i, each in enumerate(fields):
        count = seen[each.name, each.validation] = seen.get((each.name, each.validation), 0) + 1
        if count > 1 and each.name:
            fields[i] = replace(each, name=f"{each.name} {count}")
    return fields
