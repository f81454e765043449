"""The progress lines of image classifiers: the PyTorch and apex ImageNet examples, MetricLogger and timm.

Most values are followed by a running average in brackets, which is taken only of the time.
"""

import re
from collections.abc import Callable

from samestep.logs.collector import Collector
from samestep.logs.kinds import Lines
from samestep.logs.parsing import NUMBER, Unparsed, Values, matched, pairs, with_loss

_VALIDATION = r"|Test(?: \(EMA\))?: [^\[\n]{0,12}\[ {0,9}\d+/|\* {1,3}(?:Acc|Prec)@1 "


def _format(name: str, marker: str, word: str, training: Callable[[str, Collector], None]) -> Lines:
    """The programs differ in their training lines, and print validation alike."""

    def parse(line: str, out: Collector) -> None:
        if line.startswith("*"):
            values = pairs(line, " +")
            out.validation({re.sub(r"(Acc|Prec)@", "top", name): value for name, value in values.items()})
        elif line.startswith("Test"):
            batch, rest = matched(r"[^\[]*\[ *(\d+)/ *\d+\](.*)", line).groups()
            out.validation(pairs(rest, ":? +") | {"batch": batch})
        else:
            training(line, out)

    return Lines(name, marker + _VALIDATION, parse, words=(word, "Test", "@1 "))


def _add(epoch: str, step: str, values: Values, rest: str, out: Collector) -> None:
    values.pop("eta", None)
    seconds = values.pop("Time", None) or values.pop("time", None)
    mean = re.search(rf"(?<!\S)(?i:time):? +{NUMBER}s?(?:, *{NUMBER}/s)? +\( *({NUMBER})", rest)
    out.training(
        {"epoch": epoch, "step": step, "step_time": seconds, **values, "mean_step_time": mean and mean[1]}
    )


def _example(line: str, out: Collector) -> None:
    epoch, step, rest = matched(r"\w+: \[ *(\d+)(?:/\d+)?\]\[ *(\d+)/ *\d+\](.*)", line).groups()
    # A value that its average follows was not cut off.
    if not (values := dict(re.findall(rf"(?<!\S)(\S+?):? +({NUMBER})s? \(", rest))):
        raise Unparsed
    _add(epoch, step, with_loss(pairs(rest, ":? +") | values, rest), rest, out)


def _metric_logger(line: str, out: Collector) -> None:
    epoch, step, rest = matched(r"Epoch: \[(\d+)[^\]]*\]\s+\[ *(\d+)/\d+\](.* time: .*)", line).groups()
    _add(epoch, step, with_loss(pairs(rest), rest), rest, out)


def _timm(line: str, out: Collector) -> None:
    epoch, step, rest = matched(r"Train: (\d+) \[ *(\d+)/\d+[^\]]*\](.*)", line).groups()
    rate = matched(r".*?Time: *#s, *(#)/s", rest)[1]
    _add(epoch, step, with_loss(pairs(rest), rest) | {"throughput": rate}, rest, out)


FORMATS = [
    _format("imagenet-example", r"(?:Epoch|Train): \[ {0,4}\d+(?:/\d+)?\]\[", ": [", _example),
    _format("metric-logger", r"Epoch: \[\d+(?:/\d+)?\]\s{1,4}\[", ": [", _metric_logger),
    _format("timm", r"Train: \d+ \[", "Train: ", _timm),
]
