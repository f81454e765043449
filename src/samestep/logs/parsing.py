"""Pieces that several formats are made of."""

import functools
import json
import re
from typing import Any

import numpy as np

MAX_DEPTH = 100
# What indexing and converting raise on malformed data. They are caught for a format, which needs no checks.
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?+|\.\d+)(?:[eE][-+]?\d+)?+|(?i:nan|inf(?:inity)?+))"
_IS_NUMBER = re.compile(NUMBER)
_DURATION = re.compile(r"(?:(\d+)d ?)?(?:(\d+)h ?)?(?:(\d+)m ?)?(?:(\d+(?:\.\d+)?)s)?")
_CLOCK = re.compile(r"(?:(\d+) days?, )?(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

Values = dict[str, Any]
"""A record's values by name. A number may still be its text, which tells how precisely it was printed."""


class Unparsed(ValueError):
    """A line looks like a record, but cannot be parsed."""


def is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_IS_NUMBER.fullmatch(value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def seconds_in(text: str) -> float | None:
    """A duration such as "1 day, 2:03:04" or "2m 5s". None if it is not one."""
    found = _DURATION.fullmatch(text) or _CLOCK.fullmatch(text)
    if not found or not any(found.groups()):
        return None
    return sum(float(part) * unit for part, unit in zip(found.groups("0"), (86400, 3600, 60, 1), strict=True))


def matched(pattern: str, text: str) -> re.Match[str]:
    """Matches at the start of the text, or raises Unparsed. `#` in the pattern stands for a number."""
    if not (found := _compiled(pattern).match(text)):
        raise Unparsed
    return found


def pairs(text: str, between: str = ": *") -> Values:
    """The `name: number` pairs in the text. A unit may follow the number. Times of day are skipped."""
    pattern = rf"(?<![\w./@-])([A-Za-z_][\w./@-]*+){between}(#)(?:ms|s|%|[GM]i?B|/s)?(?![\w:.])"
    return dict(_compiled(pattern).findall(text))


def with_loss(values: Values, text: str) -> Values:
    """Returns the values, or raises Unparsed if the text mentions a loss and they hold none."""
    if "loss" in text.lower() and not any("loss" in name.lower() for name in values):
        raise Unparsed
    return values


def from_json(text: str, whole: bool = False) -> Any:
    """Parses JSON that is at most MAX_DEPTH deep. Unless `whole`, other text may follow it."""
    if text.count("[") + text.count("{") > MAX_DEPTH:
        codes = np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8) | 0x20
        brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
        if np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0) > MAX_DEPTH:
            raise RecursionError
    return json.loads(text) if whole else json.JSONDecoder().raw_decode(text.lstrip())[0]


def flattened(data: dict[str, Any], prefix: str = "") -> Values:
    flat: Values = {}
    for name, value in data.items():
        flat |= flattened(value, f"{prefix}{name}/") if isinstance(value, dict) else {prefix + name: value}
    return flat


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("#", NUMBER))
