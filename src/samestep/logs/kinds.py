"""The two kinds of format. A file in formats/ defines FORMATS, a list of them, and is found by itself."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from samestep.logs import formats
from samestep.logs.bulk import Parse, in_bulk
from samestep.logs.collector import Collector
from samestep.logs.prefix import Prefixes
from samestep.logs.source import Source

Numbered = Iterable[tuple[int, str]]
Bulk = Callable[[int, str, Collector], Numbered]

_LONGEST_RECORD = 1 << 16
LONGEST_PREFIX = 400


@dataclass(frozen=True)
class Document:
    """A format that is known by the start of the file."""

    name: str
    recognises: Callable[[Source], object]
    read: Callable[[Source, Collector], None]
    generic: bool = False
    """Particular programs' formats are tried before it."""
    last_resort: bool = False
    """It is tried only if no line of the file is a record."""


@dataclass(frozen=True)
class Lines:
    """A format whose records stand among any other output."""

    name: str
    marker: str
    """Matches where a record begins, even a damaged one. It must not backtrack far."""
    parse: Callable[[str, Collector], None]
    """Gets the line from the marker on. An error counts the line as unparsed."""
    signature: str = ""
    """Text that identifies the program even in a log without records."""
    words: tuple[str, ...] = ("",)
    """Every record holds one of these. Detection skips text without any, which is quicker than a search."""
    bulk: Bulk | None = None
    """Takes many like lines of a chunk at once, and returns the others. By default, `in_bulk` does."""

    def read(self, source: Source, out: Collector) -> None:
        self.read_chunks(source.chunks(), out, self.bulk or functools.partial(in_bulk, self._parser()))

    def read_chunks(self, chunks: Numbered, out: Collector, bulk: Bulk | None = None) -> None:
        parse = self._parser()
        for line in lines_of(chunks, out, bulk):
            parse(line, out)

    def _parser(self) -> Parse:
        marker, prefixes = re.compile(self.marker), Prefixes()

        def parse(line: str, out: Collector) -> None:
            starts = [found.start() for found in marker.finditer(line)]
            own = out.context
            # Two processes may have written to one line.
            for start, end in zip(starts, [*starts[1:], len(line)], strict=False):
                prefix = line[max(0, start - LONGEST_PREFIX) : start]
                out.context = own | (prefixes.read(prefix) if prefix else {})
                with out.attempt(line[start:end]):
                    if end - start > _LONGEST_RECORD:
                        raise ValueError
                    self.parse(line[start:end], out)

        return parse


Format = Document | Lines


def head_matches(pattern: str) -> Callable[[Source], object]:
    return lambda source: re.match(pattern, source.head)


def lines_of(chunks: Numbered, out: Collector, bulk: Bulk | None = None) -> Iterator[str]:
    """Yields the lines, and tells the collector each one's number and whether it lacks a line end."""
    for first, chunk in chunks:
        out.unterminated = "" if chunk.endswith("\n") else chunk
        others = bulk and not out.unterminated and bulk(first, chunk, out)
        for number, line in others or enumerate(chunk.removesuffix("\n").split("\n"), first):
            out.context = {"line": number}
            yield line


@functools.cache
def known() -> dict[str, Format]:
    modules = (module.name for module in pkgutil.iter_modules(formats.__path__))
    found = (importlib.import_module(f"{formats.__name__}.{name}").FORMATS for name in sorted(modules))
    return {each.name: each for listed in found for each in listed}
