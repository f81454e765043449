"""Finds the validation figures in what a script printed or logged."""

import re
from collections.abc import Iterator

from samestep.records.course import UNNAMED, Figure

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf"
_NAMED = re.compile(
    rf"(?P<name>[a-z][\w/@.*-]*(?: +[a-z][\w/@.-]*){{0,2}}?)[\"'\])]* *[:= \t│|][ \t\"'(]*(?:tensor\()?"
    rf"(?P<value>{_NUMBER})(?![\w.:]*\w|/[a-z])(?P<share> ?%)?"
)
_ESCAPES = re.compile(r"\x1b\[[\d;]*\w")
_VALIDATION = re.compile(r"\b(val|valid|validation|eval|evaluation|test|dev|heldout|held|holdout|ema)\b")
_METRIC = re.compile(
    r"\b(loss|acc|accuracy|ppl|perplexity|err|error|f|auc|auroc|score|top|prec|precision|recall|bleu|rouge|map|"
    r"iou|miou|dice|mse|mae|rmse|nll|bpc|bpb|psnr|ssim|wer|cer|metric|reward)\b"
)
_NO_METRIC = re.compile(
    r"\b(train|training|running|time|runtime|elapsed|took|eta|s|ms|sec|secs|second|seconds|speed|throughput|mem|"
    r"memory|steps?|iter|iters|iteration|epochs?|lr|batch|batches|samples|size|interval|every|freq|in|at|after)$"
    r"|\b(train|training|running|time|runtime|per)\b"
)
_PROGRESS = re.compile(r"\b(train|training|steps?|iter|iteration|batch)\b")
_TRAINING_LOSS = re.compile(r"\btrain(ing)?[ _/]loss\b")
_BETWEEN_CELLS = (r"[,\t;|│┃]", r"\s\s+", r"\s+")
_COUNTING_WORDS = re.compile(r"\b(epoch|ep|step|iter|it)\b|(?<=\d)(e(?=[-+]?\d)| ?m?s\b)")
_BARE_DECIMAL = re.compile(r"(?<![\w.:])[-+]?\d+\.\d\d+(?:e[-+]?\d+)?(?![\w.:]| m?s\b)")
_LONGEST_LINE = 2000
_MOST_VALUES = 16


class Streams:
    """Puts the pieces that were written together into lines. A row of a table gets its header's names."""

    def __init__(self) -> None:
        self._open: dict[str, str] = {}
        self._headers: dict[tuple[str, int], list[str]] = {}
        """By the stream and the number of columns."""

    def lines(self, stream: str, text: str) -> Iterator[str]:
        *whole, rest = (self._open.get(stream, "") + text).split("\n")
        self._open[stream] = rest[-_LONGEST_LINE:]
        for line in (_ESCAPES.sub("", each).strip(" \r|│┃") for each in whole):
            cuts = [[cell.strip() for cell in re.split(each, line)] for each in _BETWEEN_CELLS]
            words = _words(line.lower())
            if not re.search(r"(?<![\w@-])\d", line) and (_METRIC.search(words) or _VALIDATION.search(words)):
                self._headers |= {(stream, len(cells)): cells for cells in cuts[::-1] if cells[1:]}
            for cells in filter(_is_row, cuts):
                # The column of a row's label may have no heading.
                cells = cells if (stream, len(cells)) in self._headers else cells[not _is_number(cells[0]) :]
                if header := self._headers.get((stream, len(cells))):
                    line = ", ".join(map(": ".join, zip(header, cells, strict=True)))
                    break
            yield line

    def unfinished(self) -> list[str]:
        """What files hold after their last line break, as json.dump leaves them."""
        return [self._open.pop(stream) for stream in [*self._open] if stream.startswith("file")]


def figures_in(lines: list[str], only_infers: bool) -> dict[str, Figure]:
    found, has_heading = dict[str, Figure](), False
    for line in (each[-_LONGEST_LINE:].lower() for each in lines):
        names_validation = bool(_VALIDATION.search(_words(line)))
        # "val loss 0.5 acc 0.9" has two figures of validation, and "loss 0.5 val loss 0.6" has one.
        for named in _NAMED.finditer(line):
            name, words = named["name"], _words(named["name"])
            lead = _words(line[: named.end("name")])
            is_validation = bool(_VALIDATION.search(re.split(r"\btrain(?:ing)?\b", lead)[-1]))
            if _NO_METRIC.search(words) or not (_METRIC.search(words) or _VALIDATION.search(words)):
                continue
            # What follows a "train loss" may be of validation, and so may a loss under a heading.
            is_progress = _PROGRESS.search(_words(_TRAINING_LOSS.sub("", line[: named.end("name")])))
            is_training_loss = "loss" in words and (names_validation or not has_heading)
            if not (is_validation or only_infers) and (is_progress or is_training_loss):
                continue
            scale = 0.01 if named["share"] else 1.0
            values = [*(found[name].values if name in found else []), float(named["value"]) * scale]
            found[name] = Figure(
                values=values[-_MOST_VALUES:], unit=_unit(named["value"]) * scale, is_certain=is_validation
            )
        has_heading |= names_validation and not found
    return found


def unnamed_in(lines: list[str]) -> dict[str, Figure]:
    """The decimal numbers in rows that have no header, and no words but a label or such as "epoch"."""
    found: dict[str, Figure] = {}
    for line in (each[-_LONGEST_LINE:].lower() for each in lines):
        numbers, words = _BARE_DECIMAL.findall(line), _words(_COUNTING_WORDS.sub("", line))
        is_labelled = numbers[1:] and _is_row(line.replace("|", " ").split()) and not _NO_METRIC.search(words)
        numbers = numbers if is_labelled or not words else []
        for place, number in enumerate(numbers[:_MOST_VALUES], 1):
            name = f"{UNNAMED} {place} of {len(numbers)}"
            values = [*(found[name].values if name in found else []), float(number)]
            found[name] = Figure(values=values[-_MOST_VALUES:], unit=_unit(number), is_certain=False)
    return found


def _is_row(cells: list[str]) -> bool:
    """It begins with a number, or has only numbers after its label."""
    is_labelled = len(cells) > 2 and all(map(_is_number, cells[1:]))
    return (_is_number(cells[0]) or is_labelled) and not any(": " in each for each in cells)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(rf"({_NUMBER})(/\d+| ?%|m?s)?", cell))


def _words(text: str) -> str:
    return " ".join(re.findall(r"[a-z]+", text))


def _unit(number: str) -> float:
    digits, _, exponent = number.partition("e")
    return 10.0 ** min(0, int(exponent or 0) - len(digits.partition(".")[2]))
