"""Reads a chunk of DLLogger's training lines at once, with no Python code for each line."""

import contextlib
import itertools
import re
from typing import Any

import numpy as np
import orjson

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Numbered
from samestep.logs.parsing import is_number

PAIR = re.compile(r"(?<!\S)(\S++) : (\S+)")
STAMP = r"DLL (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?) - "
_TRAINING = re.compile(
    rf"\n{STAMP}((?:Training )?Epoch: \d+ (?:Training )?Iteration: \d+)((?: ++\S++){{3,200}} *)\n"
)
_SPECIAL = (*names.STEP, *names.EPOCH, *names.RANK, *names.TIMESTAMP, *names.SPLIT, "final_loss", "line")


def in_bulk(first: int, chunk: str, out: Collector) -> Numbered:
    """Adds all lines that are laid out like the first training line. Returns the rest, or [] if it cannot."""
    if not (sample := _TRAINING.search(chunk)):
        return []
    given = PAIR.findall(sample[3])
    keys = [name for name, value in given if is_number(value)]
    has_special = names.find(keys, _SPECIAL) or any(map(names.is_validation, keys))
    if has_special or not 0 < len(set(keys)) == len(given):
        return []
    words = PAIR.split(sample[3])
    # The quickest groups to match. What they took is checked when it is converted.
    values = "".join(
        f"{re.escape(gap + name)} : ([^ ]++)" for gap, name in zip(words[::3], keys, strict=False)
    )
    place = re.sub(r"\d+", "([^ ]++)", sample[2])
    layout = re.compile(rf"DLL (?<![^\n]DLL )(.{{26}}) - {place}{values}{re.escape(words[-1])}\n")
    parts = layout.split(chunk)
    between, stamps, *columns = (parts[i :: layout.groups + 1] for i in range(layout.groups + 1))
    try:
        found = dict(zip(("epoch", "step", *keys), map(_numbers, columns), strict=True))
        found["timestamp"] = np.array(stamps, "datetime64[us]").astype(np.int64) / 1e6
    except ValueError:
        return []
    if not stamps or not (np.abs([found["epoch"], found["step"]]) < 2**53).all():
        return []
    left: list[tuple[int, str]] = []
    skipped = np.zeros(len(between))
    for i, text in itertools.compress(enumerate(between), between):
        skipped[i] = text.count("\n")
        left += enumerate(text.split("\n")[:-1], first + i + len(left))
    found["line"] = (first + np.arange(len(between)) + skipped.cumsum())[:-1]
    out.tables["training"].extend(found, dict(zip(keys, columns[2:], strict=True)))
    return left or [(first, "")]


def _numbers(texts: list[str]) -> Any:
    joined = ",".join(texts).encode()
    # A JSON parser is several times as quick as float(), but cannot read NaN.
    if not joined.translate(None, b"0123456789.eE+-,") and joined.count(b",") == len(texts) - 1:
        with contextlib.suppress(ValueError):
            return np.array(orjson.loads(b"[%b]" % joined), float)
    if not all(map(is_number, texts)):
        raise ValueError
    return np.array(list(map(float, texts)))
