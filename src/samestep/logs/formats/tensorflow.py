"""The TimeHistory callback of TensorFlow's official models."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines
from samestep.logs.parsing import NUMBER, matched


def _parse(line: str, out: Collector) -> None:
    if line.startswith("{"):
        stats = dict(re.findall(rf"'(\w+)': ({NUMBER})[,}}]", line))
        out.summarise(stats if "loss" in stats else {})
        return
    pattern = r"TimeHistory: (#) seconds, (#) examples/second between steps (\d+) and (\d+)"
    seconds, rate, first, last = matched(pattern, line).groups()
    out.training({"step": last, "throughput": rate, "step_time": float(seconds) / (int(last) - int(first))})


FORMATS = [
    Lines("tensorflow", r"TimeHistory: |\{'accuracy_top_1': ", _parse, words=("TimeHistory", "_top_1"))
]
