"""Groups lines by their shape, which is their text without its numbers. No Python code runs for each line."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from samestep.logs.prefix import Prefixes

SLOT = "\0"
"""Stands for a number in a shape. The text of a log never holds it."""
_CLOCK = r":\d\d:\d\d(?:[.,]\d++)?"
_DATE = rf"\d(?:\d\d)?(?:[-/]?\d\d){{0,2}}(?:/\d{{4}})?(?<=[-/\d]\d\d)(?<![ :]\d{{3}})[ T]\d\d{_CLOCK}"
_EXPONENT = r"(?:[eE][-+]?\d++)?"
# It opens with one set of characters, so that the engine skips all other text quickly. A digit that is glued
# to a word, as in top1, is part of that word.
_NUMBER = (
    r"[-.0-9](?:(?<![\w@].)(?<![Tt]op-.)|(?<=poch\d)|(?<=[Ss]tep\d)|(?<=[Ii]ter\d)|(?<=\b[IWE]\d)(?=\d{3} ))"
    rf"(?:(?<=\d)(?:\d*+(?:\.\d++{_EXPONENT}|(?=[],;|)\n]| \D|/\d++[]),]))|{_DATE}"
    r"|\d*+(?::\d\d(?![\d/])){1,2}+(?:(?<=:\d\d:\d\d)[.,]\d++)?+(?!\.\d)"
    rf"|\d*+(?:\.(?=[eE][-+\d]))?{_EXPONENT})|(?<=-)(?<!--)(?:\d++(?:\.\d++)?|\.\d++){_EXPONENT}|(?<=\.)(?<!\.\.)\d++{_EXPONENT})"
)
_FINITE = re.compile(f"({_NUMBER})")
_ANY = re.compile(rf"({_NUMBER}|-?\b(?i:nan|inf|infinity)\b)")
_DIGITS = re.compile(rf"([0-9][0-9]*+(?:\.[0-9]++|-\d\d-\d\d[ T]\d\d{_CLOCK}|)(?:[eE][-+]?[0-9]++|))")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]")


@dataclass(frozen=True)
class Group:
    shape: str
    lines: Any
    """The number of each line."""
    texts: Any
    """A row for each line, of its numbers as they were printed. A date or a duration is one number."""

    def line(self, row: int) -> str:
        pieces = zip(self.shape.split(SLOT), [*self.texts[row], ""], strict=True)
        return "".join(gap + text for gap, text in pieces)


def shape_of(line: str) -> str:
    return _ANY.sub(SLOT, line)


def grouped(
    first: int, chunk: str, quick: bool = False, joined: Callable[[list[str]], list[str]] = list
) -> Iterator[Group]:
    """In the order in which the shapes first appear. `first` is the number of the chunk's first line.

    If `quick`, a sign or a NaN stays in the shape, and digits within a word are a number too. `joined` gets
    the shapes of all lines, and may move some to the end of the one before.
    """
    has_words = not quick and any(word in chunk for word in ("nan", "NaN", "NAN", "inf", "Inf"))
    parts = (_DIGITS if quick else _ANY if has_words else _FINITE).split(chunk.removesuffix("\n"))
    shapes = joined(SLOT.join(parts[::2]).split("\n"))
    known = {shape: i for i, shape in enumerate(dict.fromkeys(shapes))}
    ids = np.fromiter(map(known.__getitem__, shapes), np.intp, len(shapes))
    sizes = np.array([shape.count(SLOT) for shape in known])
    starts, texts = sizes[ids].cumsum() - sizes[ids], np.array(parts[1::2], object)
    rows = np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])
    for shape, size, own in zip(known, sizes, rows, strict=True):
        yield Group(shape, first + own, texts[starts[own, None] + np.arange(size)])


def is_date(text: str) -> bool:
    return ":" in text and bool(re.search(r"\d[ T]\d", text))


def values_of(texts: Any, dates: Prefixes | None = None) -> Any:
    """A column of `Group.texts` as numbers, with times in seconds. `dates` reads those that are not ISO's."""
    with contextlib.suppress(ValueError):
        return texts.astype(float)
    if all(map(_ISO.match, texts)):
        with contextlib.suppress(ValueError):
            return (
                np.array([text.replace(",", ".") for text in texts], "datetime64[us]").astype(np.int64) / 1e6
            )
    return np.array([_seconds(text, dates) for text in texts], float)


def _seconds(text: str, dates: Prefixes | None) -> float | None:
    if is_date(text):
        return dates.read(text if text[4] != " " else f"I{text}").get("timestamp") if dates else None
    return float(sum(float(part) * 60**i for i, part in enumerate(text.replace(",", ".").split(":")[::-1])))
