"""Joins the lines of a record that is printed as a block: a heading, and below it a value on each line."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from samestep.logs.shapes import SLOT, shape_of

JOINT = "\n"
"""Stands between the lines of a block in its shape."""
_MOST_LINES = 2000
_LONGEST_LINE = 1000

# What SLURM, torchrun, mpirun and Ray put before every line.
_LAUNCHER = rf" *{SLOT}: |\[(?:rank|default)\w*\]: ?|\[{SLOT},{SLOT}\]<std\w+>:|\(\w+ pid={SLOT}[^()]*\) "
_INDENT = rf"(?:{_LAUNCHER})?+[ \t][ \t|>*•├└│─-]*+"
_NAME = rf"['\"]?[^\W\d](?:[^:=|{SLOT}]|(?<=[/._-]){SLOT})*+"
# A number with its unit and a remark in brackets, a word with numbers in it, a list, or a tensor.
_VALUE = rf"[^\s:=,]*{SLOT}[^{SLOT}(]*+(?:\(.*)?|\[[{SLOT}, ]+\],?|tensor\({SLOT}.*"
_PAIR = re.compile(rf"{_INDENT}({_NAME})[:=]\s*({_VALUE})")
_ROW = re.compile(rf"[|│] *({_NAME})[|│] *({SLOT}) *[|│] *")
# A letter for each sort of line. The first that fits counts.
_SORTS = {
    "h": re.compile(rf"(?i){_INDENT}epoch *[:=] *{SLOT}/{SLOT} *"),  # A heading, as any other line is too.
    "c": re.compile(rf"(?i){_INDENT}(?:epoch|(?:global.)?step|iter|iteration) *[:=] *{SLOT}(?:/{SLOT})? *"),
    "v": _PAIR,
    "r": _ROW,
    "s": re.compile(rf"[|│][^{SLOT}]*[|│] *"),  # A row without a number, such as the name of a section.
    "b": re.compile(rf"(?:{_LAUNCHER})?\s*"),
    "-": re.compile(r" *[-=#*_+─]{5,} *"),
    "t": re.compile(rf"{_INDENT}[^{SLOT}]*"),  # A title within a block.
    "w": re.compile(rf"(?i)(?!.*\{{[^}}]*$).*(?:loss[^{SLOT}]*{SLOT}|%\|\|).*"),  # A whole record, or a bar.
}
# A table, or values below a heading. Values that begin with their own counter need no heading.
_BLOCK = re.compile(r"-[sr]*r|(?:[ht][bt-]{0,3}|(?<![vc])c+)v(?:[t-]{0,2}[vc])*")
_TELLING = re.compile(r"(?i)loss|cost|nll|mse|xent|entropy|val|test")


def name_and_value(line: str) -> tuple[str, str] | None:
    """The two parts of the shape of a line within a block. None if it has no value."""
    found = _PAIR.fullmatch(line) or _ROW.fullmatch(line)
    return (found[1].strip(), found[2]) if found else None


class Blocks:
    def __init__(self) -> None:
        self._repeating: set[str] = set()
        """Lines that came twice under one heading. Each of those is a record by itself."""

    def joined(self, shapes: list[str]) -> list[str]:
        """Each block's shape is in the place of its first line, and its other lines are left empty."""
        sorts = {shape: _sort(shape) for shape in set(shapes)}
        if not {"v", "r"} & set(sorts.values()):
            return shapes
        starts = defaultdict[tuple[str, ...], list[int]](list)
        for start, end in map(re.Match.span, _BLOCK.finditer("".join(map(sorts.__getitem__, shapes)))):
            starts[tuple(shapes[start:end])].append(start)
        self._repeating.update(*map(_repeated, starts))
        lines = np.array(shapes, object)
        for block, own in starts.items():
            if self._repeating.isdisjoint(block) and _TELLING.search(whole := JOINT.join(block)):
                lines[np.add.outer(own, range(len(block)))] = np.array(
                    [whole, *[""] * len(block[1:])], object
                )
        return list(lines.tolist())


def between_blocks(chunks: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The same text, in chunks that split no block."""
    held, number = "", 1
    for _, chunk in chunks:
        text = held + chunk
        cut, sorts = len(text), ""
        while cut and len(sorts) < _MOST_LINES and not re.match("[hw]|-[sr]|bc", sorts):
            end, cut = cut, text.rfind("\n", 0, cut - 1) + 1
            sorts = _sort(shape_of(text[cut:end].removesuffix("\n"))) + sorts
        if cut:
            yield number, text[:cut]
        held, number = text[cut:], number + text.count("\n", 0, cut)
    # A last line without a line end is a chunk by itself, or with the block that it is part of.
    before, _, last = held.rpartition("\n")
    if before and last and not name_and_value(shape_of(last)):
        yield number, before + "\n"
        held, number = last, number + held.count("\n")
    if held:
        yield number, held


def _sort(shape: str) -> str:
    return _sort_of_short(shape) if len(shape) <= _LONGEST_LINE else "w"


@functools.lru_cache(4096)
def _sort_of_short(shape: str) -> str:
    return next((letter for letter, pattern in _SORTS.items() if pattern.fullmatch(shape)), "h")


def _repeated(block: tuple[str, ...]) -> set[str]:
    """The lines with a loss that come twice under one title."""
    title, seen, twice = "", set[tuple[str, str]](), set[str]()
    for line in block:
        if SLOT not in line:
            title = line
        elif (title, line) in seen and _TELLING.search(line):
            twice.add(line)
        seen.add((title, line))
    return twice
