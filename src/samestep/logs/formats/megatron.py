"""Megatron-LM and Megatron-DeepSpeed: their output, and the golden values of their tests."""

import re
from collections import defaultdict
from typing import Any

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines, head_matches
from samestep.logs.parsing import Values, from_json, matched
from samestep.logs.source import Source


def _parse(line: str, out: Collector) -> None:
    label, rest = matched(r"([^|]*)\|(.*)\| *$", line).groups()
    cells = (cell.rpartition(":") for cell in rest.split("|") if cell.strip())
    values: Values = {name.strip().removesuffix(" value"): value.strip() for name, _, value in cells}
    if step := re.search(r"iteration +(\d+)", label):
        values["step"] = step[1]
    if not label.startswith("iteration"):
        out.validation(values)
        return
    for unit, scale in (("ms", 1000), ("s", 1)):
        if time := values.get(f"elapsed time per iteration ({unit})"):
            values["step_time"] = float(time) / scale
    float(values.get("lm loss", 0))  # Raises if the loss is damaged.
    out.training(values)


def _golden(source: Source, out: Collector) -> None:
    by_step: dict[int, Values] = defaultdict(dict)
    for name, metric in from_json(source.text(), whole=True).items():
        if not isinstance(metric, dict):
            out.summarise({name: metric})
            continue
        values: Any = metric["values"] or {}
        if isinstance(values, list):
            steps = (metric["start_step"] + i * metric["step_interval"] for i in range(len(values)))
            values = dict(zip(steps, values, strict=True))
        for step, value in values.items():
            by_step[int(step)][name] = value
    for step in out.numbered(sorted(by_step)):
        out.by_names({"step": step, **by_step[step]})


_GOLDEN_START = r'\s*\{\s*(\}\s*$|[^\[]{0,300}\{\s*"(start|end)_step")'
FORMATS = [
    Lines(
        "megatron",
        r"iteration {1,9}\d+/ {0,9}\d+ \||validation (?:loss|results) at (?:iteration|the end)",
        _parse,
        words=("iteration", "validation"),
        signature="initializing megatron",
    ),
    Document("megatron-golden", head_matches(_GOLDEN_START), _golden),
]
