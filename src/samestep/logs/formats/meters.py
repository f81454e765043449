"""The progress lines of image classifiers: the PyTorch and apex ImageNet examples, MetricLogger and timm.

Most values are followed by a running average in brackets, which is not taken.
"""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines
from samestep.logs.parsing import NUMBER, Unparsed, Values, matched, pairs, with_loss

_VALIDATION = r"|Test(?: \(EMA\))?: [^\[\n]{0,12}\[ {0,9}\d+/|\* {1,3}(?:Acc|Prec)@1 "
_WORDS = ("Test", "@1 ")


def _validation(line: str, out: Collector) -> bool:
    if line.startswith("*"):
        values = pairs(line, " +")
        out.validation({re.sub(r"(Acc|Prec)@", "top", name): value for name, value in values.items()})
    elif line.startswith("Test"):
        batch, rest = matched(r"[^\[]*\[ *(\d+)/ *\d+\](.*)", line).groups()
        out.validation(pairs(rest, ":? +") | {"batch": batch})
    return line.startswith(("*", "Test"))


def _add(epoch: str, step: str, values: Values, time: str, out: Collector) -> None:
    values.pop("eta", None)
    out.training(
        {
            "epoch": epoch,
            "step": step,
            "step_time": values.pop(time, None) or values.pop("time", None),
            **values,
        }
    )


def _example(line: str, out: Collector) -> None:
    if not _validation(line, out):
        epoch, step, rest = matched(r"\w+: \[ *(\d+)(?:/\d+)?\]\[ *(\d+)/ *\d+\](.*)", line).groups()
        # Only with its average is a value known to be whole.
        values = dict(re.findall(rf"(?<!\S)(\S+?):? +({NUMBER})s? \(", rest))
        if not values:
            raise Unparsed
        _add(epoch, step, with_loss(pairs(rest, ":? +") | values, rest), "Time", out)


def _metric_logger(line: str, out: Collector) -> None:
    if not _validation(line, out):
        epoch, step, rest = matched(r"Epoch: \[(\d+)[^\]]*\]\s+\[ *(\d+)/\d+\](.* time: .*)", line).groups()
        _add(epoch, step, with_loss(pairs(rest), rest), "time", out)


def _timm(line: str, out: Collector) -> None:
    if not _validation(line, out):
        epoch, step, rest = matched(r"Train: (\d+) \[ *(\d+)/\d+[^\]]*\](.*)", line).groups()
        rate = matched(r".*?Time: *#s, *(#)/s", rest)[1]
        _add(epoch, step, with_loss(pairs(rest), rest) | {"throughput": rate}, "Time", out)


FORMATS = [
    Lines(
        "imagenet-example",
        r"(?:Epoch|Train): \[ {0,4}\d+(?:/\d+)?\]\[" + _VALIDATION,
        _example,
        words=(": [", *_WORDS),
    ),
    Lines(
        "metric-logger",
        r"Epoch: \[\d+(?:/\d+)?\]\s{1,4}\[" + _VALIDATION,
        _metric_logger,
        words=(": [", *_WORDS),
    ),
    Lines("timm", r"Train: \d+ \[" + _VALIDATION, _timm, words=("Train: ", *_WORDS)),
]
