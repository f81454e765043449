"""The output of mmengine and mmcv. Their JSON logs are JSON Lines."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines
from samestep.logs.parsing import matched, pairs, with_loss


def _parse(line: str, out: Collector) -> None:
    pattern = r"(?:Epoch|Iter)(?:\((\w+)\))? *(?:\[(\d+)\])?\[ *(\d+)(?:/\d+)?\](.*)"
    mode, epoch, step, rest = matched(pattern, line).groups()
    values = with_loss(pairs(re.sub(r"eta: \d+ day", "", rest)), rest)
    if mode in (None, "train"):
        out.training({"epoch": epoch, "step": step, "step_time": values.pop("time"), **values})
    else:
        out.validation({"epoch": epoch, "batch": step, **values})


FORMATS = [
    Lines(
        "openmmlab",
        r"(?:Epoch|Iter)(?:\((?:train|val|test)\) {0,9}\[| \[(?=\d+\]\[\d+/\d+\]\s+\w*lr|\d+/\d+\]\s+\w*lr))",
        _parse,
        words=("Epoch", "Iter"),
        signature=" - mmengine - ",
    )
]
