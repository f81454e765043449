"""Pieces that several formats are made of."""

import functools
import json
import re
from typing import Any

import numpy as np

MAX_DEPTH = 100

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?+|\.\d+)(?:[eE][-+]?\d+)?+|(?i:nan|inf(?:inity)?+))"
_IS_NUMBER = re.compile(NUMBER)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

Values = dict[str, Any]
"""By name. A number may still be its text, which tells how precisely it was printed."""


class Unparsed(ValueError):
    """It looks like a record, and is none."""


def is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_IS_NUMBER.fullmatch(value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def matched(pattern: str, text: str) -> re.Match[str]:
    """`#` in the pattern is a number."""
    if not (found := _compiled(pattern).match(text)):
        raise Unparsed
    return found


def pairs(text: str, between: str = ": *") -> Values:
    """Each name that has a number after it. The number may have a unit, and is no part of a time of day."""
    pattern = rf"(?<![\w./@-])([A-Za-z_][\w./@-]*+){between}(#)(?:ms|s|%|[GM]i?B|/s)?(?![\w:.])"
    return dict(_compiled(pattern).findall(text))


def with_loss(values: Values, text: str) -> Values:
    """A line that speaks of a loss and gives none is damaged."""
    if "loss" in text.lower() and not any("loss" in name.lower() for name in values):
        raise Unparsed
    return values


def from_json(text: str, whole: bool = False) -> Any:
    """Unless `whole`, other text may follow."""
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
