"""NVIDIA's DLLogger: its text, its JSON, and the text of its Transformer example."""

import re
from typing import Any

from samestep.logs.collector import Collector
from samestep.logs.dllogger_bulk import PAIR, STAMP, in_bulk
from samestep.logs.kinds import Lines
from samestep.logs.parsing import Unparsed, Values, from_json, is_number, matched
from samestep.logs.prefix import seconds_of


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
    stamp, rest = matched(rf"{STAMP}?(.*)", line).groups()
    out.context["timestamp"] = seconds_of(stamp)
    if rest.startswith("PARAMETER"):
        return
    if not (first := PAIR.search(rest)):
        raise Unparsed
    label, values = rest[: first.start()], dict(PAIR.findall(rest))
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
        if not isinstance(step, list):
            step = [None, step] if is_number(step) else []
        _add(step, entry["data"], out)


def _bars(line: str, out: Collector) -> None:
    epoch, step, rest = matched(r"\| epoch (\d+) \| step (\d+|\(\)) \|(.*)\| *$", line).groups()
    values = dict(cell.strip().rsplit(" ", 1) for cell in rest.split("|"))
    part = "averages" if step == "()" else "training"
    out.by_names({"epoch": epoch, "step": step.strip("()")} | values, part)


FORMATS = [
    Lines("dllogger", r"DLL \d{4}-", _text, signature=" - PARAMETER ", bulk=in_bulk),
    Lines("dllogger-json", r"DLLL \{", _json, signature="DLLL {"),
    Lines("dllogger-bars", r"\| epoch \d+ \| step [\d(]", _bars),
]
