"""Finds what only Python's own lines show: a generator's first draw, a set's order, and a NaN in an array."""

from __future__ import annotations

import collections
import contextlib
import functools
import linecache
import re
import sys
import threading
from typing import Any

from ..tracing import shown
from .chance import Chance, Site
from .hashing import lines_that_iterate_sets

_VISITS, _LARGEST = 4, 1 << 24


class FirstUses:
    def __init__(self, chance: Chance) -> None:
        self._chance, self._states = chance, dict[str, Any]()
        self._visits: collections.Counter[Any] = collections.Counter()
        self._last: Site | None = None
        self._thread = 0

    def __call__(self, frame: Any, event: str) -> None:
        file, number = frame.f_code.co_filename, frame.f_lineno
        self._visits[file, number] += 1
        if (visits := self._visits[file, number]) == 1 and number in _set_lines(file):
            self._chance.note("hash", "set", (shown(file), number))
        if self._thread != threading.get_ident():  # Either thread may have drawn since.
            self._thread, self._last = threading.get_ident(), None
            self._note_draws()
        # To read each generator after each line would take too long in a loop.
        if (
            visits <= _VISITS
            or not visits & (visits - 1)
            or (self._last and self._visits[self._last] <= _VISITS)
        ):
            self._note_draws()
        caller = frame.f_back if event == "return" else frame
        self._last = (caller.f_code.co_filename, caller.f_lineno) if caller and caller.f_trace else self._last

    def _note_draws(self) -> None:
        for source, state in [*self._chance.generators.items()]:
            if (before := self._states.get(source, ())) is None:
                continue
            self._states[source] = now = state()
            if before != () and now != before and self._last:
                self._states[source] = None
                self._chance.note(source, "draw", (shown(self._last[0]), self._last[1]))


@functools.cache
def _set_lines(file: str) -> set[int]:
    with contextlib.suppress(SyntaxError, ValueError):
        return lines_that_iterate_sets("".join(linecache.getlines(file)))
    return set()


class NansInData:
    """Notes each line after which an array that it names has a NaN, and had none before."""

    def __init__(self, chance: Chance) -> None:
        self._chance, self._last = chance, dict[Any, tuple[int, set[int]]]()

    def __call__(self, frame: Any, event: str) -> None:
        if last := self._last.pop(key := (threading.get_ident(), id(frame)), None):
            for count, size in _nans(frame, last[0]).values() if not last[1] else ():
                site = shown(frame.f_code.co_filename), last[0]
                self._chance.note(f"{count} of {size}", "nan", site, value=count, size=size)
        if event == "line":
            self._last[key] = frame.f_lineno, set(_nans(frame, frame.f_lineno))


def _nans(frame: Any, number: int) -> dict[int, tuple[int, int]]:
    """By the id of each array on that line that has any: the count of NaNs, and its size."""
    torch: Any = sys.modules.get("torch")
    numpy: Any = sys.modules.get("numpy")
    found: dict[int, tuple[int, int]] = {}
    for name in re.findall(r"[A-Za-z_]\w*(?:\.\w+)?", linecache.getline(frame.f_code.co_filename, number)):
        first, _, attribute = name.partition(".")
        value = frame.f_locals.get(first, frame.f_globals.get(first))
        value = getattr(value, "__dict__", {}).get(attribute, value) if first == "self" else value
        is_tensor = (
            torch
            and type(value) is getattr(torch, "Tensor", None)
            and not value.is_meta
            and value.layout == torch.strided
        )
        if is_tensor and value.is_floating_point():
            with torch.utils._python_dispatch._disable_current_modes():
                size, count = value.numel(), int(value.isnan().sum()) if value.numel() <= _LARGEST else 0
        elif numpy and type(value) is getattr(numpy, "ndarray", None) and value.dtype.kind == "f":
            size, count = value.size, int(numpy.isnan(value).sum()) if value.size <= _LARGEST else 0
        else:
            continue
        found |= {id(value): (count, size)} if count else {}
    return found
