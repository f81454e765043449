"""A format that the user gives as a regular expression."""

import re

from samestep.common.errors import UserError
from samestep.logs.collector import Collector
from samestep.logs.kinds import LONGEST_PREFIX, Document, counting_failure, lines_of
from samestep.logs.parsing import Unparsed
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
        for number, line in lines_of(source.chunks(), out):
            if (found := expression.search(line)) or resembles.search(line):
                prefix = line[: found.start() if found else 0][-LONGEST_PREFIX:]
                out.context = {"line": number, **prefixes.read(prefix)}
                with counting_failure(line, out):
                    _add(found, out)

    return Document("pattern", lambda _: False, read)


def _add(found: re.Match[str] | None, out: Collector) -> None:
    if not found:
        raise Unparsed
    out.by_names({name: text.strip() for name, text in found.groupdict().items() if text is not None})
