"""NVIDIA's DLLogger: its text, its JSON, and the text of its Transformer example."""

import itertools
import re
from typing import Any

import numpy as np

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines, Numbered
from samestep.logs.parsing import Unparsed, Values, from_json, is_number, matched
from samestep.logs.prefix import seconds_of

_PAIR = re.compile(r"(?<!\S)(\S++) : (\S+)")
_STAMP = r"DLL (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?) - "
_TRAINING = re.compile(
    rf"(?m)^{_STAMP}((?:Training )?Epoch: \d+ (?:Training )?Iteration: \d+)((?: +\S+){{3,200}} *)$"
)


def _add(step: list[Any], values: Values, out: Collector) -> None:
    """A step is () for the run, (epoch), (epoch, iteration), or those and a validation iteration."""
    place = dict(zip(("epoch", "step", "validation_step"), step, strict=False))
    if not step or "final_loss" in values:
        out.summarise(values)
    elif step[2:]:
        out.validation(values | place)
    else:
        out.by_names(values | place, "training" if step[1:] else "averages")


def _text(line: str, out: Collector) -> None:
    stamp, rest = matched(rf"{_STAMP}?(.*)", line).groups()
    out.context["timestamp"] = seconds_of(stamp)
    if rest.startswith("PARAMETER"):
        return
    if not (first := _PAIR.search(rest)):
        raise Unparsed
    label, values = rest[: first.start()], dict(_PAIR.findall(rest))
    step: list[Any] = re.findall(r"\d+(?:\.\d+)?", label)
    if len(step) == 1 and "epoch" not in label.lower() and not re.match(r"[(\[]", label):
        step = [None, *step]
    if step and re.search("(?i)val|test", label):
        step = [*step, None, None][:3]
    _add(step, values, out)


def _json(line: str, out: Collector) -> None:
    entry = from_json(line.removeprefix("DLLL"))
    if entry["type"] == "LOG" and (step := entry["step"]) != "PARAMETER":
        out.context["timestamp"] = float(entry["timestamp"])
        _add(step if isinstance(step, list) else [None, step] * is_number(step), entry["data"], out)


def _bars(line: str, out: Collector) -> None:
    epoch, step, rest = matched(r"\| epoch (\d+) \| step (\d+|\(\)) \|(.*)\| *$", line).groups()
    values = dict(cell.strip().rsplit(" ", 1) for cell in rest.split("|"))
    out.by_names(
        {"epoch": epoch, "step": step.strip("()")} | values, "averages" if step == "()" else "training"
    )


def _in_bulk(first: int, chunk: str, out: Collector) -> Numbered:
    """One expression, made from a training line, takes all lines of the same layout."""
    # The first records go the slow way, which notes how they are printed.
    if out.tables["training"].count < 50 or not (sample := _TRAINING.search(chunk)):
        return []
    given = _PAIR.findall(sample[3])
    keys = [name for name, value in given if is_number(value)]
    special = (*names.STEP, *names.EPOCH, *names.RANK, *names.TIMESTAMP, *names.SPLIT, "final_loss", "line")
    if len(set(keys)) < len(given) or names.find(keys, special) or any(map(names.is_validation, keys)):
        return []
    words = _PAIR.split(sample[3])
    values = "".join(
        rf"{re.escape(gap + name)} : ([-+.\deEnaif]++)" for gap, name in zip(words[::3], keys, strict=False)
    )
    place = re.sub(r"\d+", r"(\\d{1,15}+)", sample[2])
    layout = rf"DLL (.{{26}}) - {place}{values}{re.escape(words[-1])}\n|(.*\n)"
    stamps, *columns, others = zip(*re.findall(layout, chunk, re.ASCII), strict=True)
    lines = np.arange(first, first + len(others), dtype=float)
    left = list(itertools.compress(enumerate(others, first), others))
    try:
        numbers = [np.array(list(map(float, filter(None, column)))) for column in columns]
        microseconds = np.array(list(filter(None, stamps)), "datetime64[us]").astype(np.int64)
    except ValueError:
        return []
    lines = np.delete(lines, [number - first for number, _ in left])
    found = dict(zip(("epoch", "step", *keys), numbers, strict=True))
    out.tables["training"].extend({"line": lines, "timestamp": microseconds / 1e6, **found})
    return [(number, line[:-1]) for number, line in left] or [(first, "")]


FORMATS = [
    Lines("dllogger", r"DLL \d{4}-", _text, signature=" - PARAMETER ", bulk=_in_bulk),
    Lines("dllogger-json", r"DLLL \{", _json, signature="DLLL {"),
    Lines("dllogger-bars", r"\| epoch \d+ \| step [\d(]", _bars),
]
