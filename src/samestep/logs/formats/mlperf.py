"""MLPerf Training's :::MLLOG events, and the scaling.json beside a set of them."""

import math
import re

from samestep.logs import names
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines, head_matches
from samestep.logs.parsing import from_json, is_number


def _parse(line: str, out: Collector) -> None:
    event = from_json(line.removeprefix(":::MLLOG"))
    key, value, about = event["key"], event["value"], event.get("metadata") or {}
    out.context["timestamp"] = event["time_ms"] / 1000
    step = about.get("step_num", about.get("step"))
    place = {"epoch": about.get("epoch_num"), "samples_count": about.get("samples_count")}
    place["step"] = step[-1] if isinstance(step, list) and step else step if is_number(step) else None
    out.summary["events"] = float(out.summary.get("events", 0)) + 1
    if key == "run_start":
        out.state.setdefault("start", event["time_ms"])
        out.summary["time_to_train"] = math.inf
    elif key == "run_stop":
        seconds = (event["time_ms"] - out.state["start"]) / 1000
        out.summary |= {"status": str(about.get("status")), "run_seconds": seconds}
        # A run that missed its target counts as the slowest.
        out.summary["time_to_train"] = seconds if about.get("status") == "success" else math.inf
    elif key in ("eval_accuracy", "eval_error"):
        out.validation(place | (value if isinstance(value, dict) else {key: value}))
    elif key == "train_loss":
        out.training(place | {key: value})
    elif key == "tracked_stats":
        out.by_names(place | value, "training" if names.losses(value) else "averages")
    elif is_number(value) and not re.search("_st(art|op)$", key):
        out.summarise({key: value})


FORMATS = [
    Lines("mlperf", ":::MLLOG ", _parse),
    Document(
        "mlperf-scaling",
        head_matches(r'\s*\{\s*"scaling_factor"'),
        lambda source, out: out.summarise(from_json(source.text(), whole=True)),
    ),
]
