"""A format that the user gives as a regular expression."""

import re

from samestep.common.errors import UserError
from samestep.logs.collector import Collector
from samestep.logs.kinds import LONGEST_PREFIX, Document, lines_of
from samestep.logs.prefix import Prefixes
from samestep.logs.source import Source


def format_of(pattern: str) -> Document:
    try:
        expression = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UserError(f"The pattern is no regular expression: {error}.") from None
    if not expression.groupindex:
        raise UserError(r"The pattern names no value. Use groups such as (?P<step>\d+) and (?P<loss>\S+).")
    # A line that has the pattern's opening words, and then a digit, was meant to be a record.
    opening = re.match(r"\^?([\w :=]{4,})\(\?P<", pattern)
    resembles = re.compile(rf"{re.escape(opening[1])}\d" if opening else "(?!)")

    def read(source: Source, out: Collector) -> None:
        prefixes = Prefixes()
        for line in lines_of(source.chunks(), out):
            if found := expression.search(line):
                out.context |= prefixes.read(line[: found.start()][-LONGEST_PREFIX:])
                with out.attempt(line):
                    out.by_names({name: text.strip() for name, text in found.groupdict("").items()})
            elif resembles.search(line):
                out.reject(line)

    return Document("pattern", lambda _: False, read)
