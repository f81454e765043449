"""nanoGPT, modded-nanogpt and llm.c."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines
from samestep.logs.parsing import NUMBER, Values, matched, pairs, with_loss


def _nanogpt(line: str, out: Collector) -> None:
    if line.startswith("step"):
        step, train, val = matched(r"step (\d+): train loss (#), val loss (#)", line).groups()
        out.validation({"step": step, "train_loss": train, "loss": val})
        return
    step, loss, time, mfu = matched(r"iter (\d+): loss (#), time (#) ?ms(?:, mfu (#)%)?", line).groups()
    # -100% stands for "not yet measured".
    known = None if mfu == "-100.00" else mfu
    out.training({"step": step, "loss": loss, "step_time": float(time) / 1000, "mfu": known})


def _modded(line: str, out: Collector) -> None:
    values = with_loss(pairs(line), line) | {"step": matched(r"step:(\d+)/", line)[1]}
    # The clock stops for validation, and early versions reset it after step 10.
    time, unit = matched(r".*train_time:(#)(m?s)", line).groups()
    values["timestamp"] = float(time) / (1000 if unit == "ms" else 1)
    (out.validation if "val_loss" in values else out.training)(values)


def _llmc_log(line: str, out: Collector) -> None:
    values = pairs(line, ":")
    values["step"] = values.pop("s")
    if "trl:" in line:
        out.training({"loss": values.pop("trl"), **values})
    else:
        out.validation({"loss": values.pop("tel", None), **values})


def _llmc_output(line: str, out: Collector) -> None:
    if line.startswith("val"):
        out.validation({"loss": matched(r"val loss:? (#)", line)[1]})
        return
    step, loss = matched(r"step +(\d+)(?:/\d+)? ?[:|] (?:train )?loss (#) ", line).groups()
    values: Values = {**pairs(line.partition("loss")[2], " "), "step": step, "loss": loss}
    units = {unit: value for value, unit in re.findall(rf"(?<![\d.])({NUMBER}) (ms|tok/s)", line)}
    out.training(values | {"step_time": float(units["ms"]) / 1000, "throughput": units.get("tok/s")})


FORMATS = [
    Lines("nanogpt", r"iter \d+: loss|step \d+: train loss", _nanogpt, words=("loss",)),
    Lines("modded-nanogpt", r"step:\d+/\d+ ", _modded),
    Lines("llmc", r"s:(?<!\ws:)\d+ (?:trl|tel|eval):", _llmc_log),
    Lines(
        "llmc-output",
        r"step {1,9}\d+(?:/\d+)? ?[:|] (?:train )?loss |(?m:^)val loss:? \d",
        _llmc_output,
        words=("loss",),
    ),
]
