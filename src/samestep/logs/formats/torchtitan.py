"""torchtitan's output, and the loss files of its tests: a step and its loss on each line."""

import re

from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Lines, lines_of
from samestep.logs.parsing import NUMBER, pairs
from samestep.logs.source import Source

_ROW = re.compile(rf"\s*\d+(?:[ \t]+{NUMBER})+\s*")


def _parse(line: str, out: Collector) -> None:
    values = pairs(re.sub(r"(?<=\d),(?=\d{3}\b)", "", line))
    # A pipeline's stages before the last have no loss, and print this.
    if float(values["loss"]) == -1:
        del values["loss"]
    (out.validation if line.startswith("validate") else out.training)(values)


def _is_loss_file(source: Source) -> bool:
    lines = source.head_lines()
    rows = [line for line in lines if not line.startswith("#")]
    if not rows or not _ROW.fullmatch(rows[0]):
        return False
    named = any(re.match(r"# *step\b", line) for line in lines)
    # Without names, only two columns are unambiguous. A tenth of the lines may be damaged.
    good = sum(bool(_ROW.fullmatch(row)) and (named or len(row.split()) == 2) for row in rows)
    return good > 0 and good >= 0.9 * len(rows) - 1


def _loss_file(source: Source, out: Collector) -> None:
    columns = ["step", "loss"]
    for line in lines_of(source.chunks(), out):
        if re.match(r"# *step\b", line):
            columns = line[1:].split()
        elif line.strip() and not line.startswith("#"):
            with out.attempt(line):
                out.training(dict(zip(columns, line.split(), strict=True)))


FORMATS = [
    Lines(
        "torchtitan",
        r"validate step: {1,9}\d+ |step: {1,9}\d+ {1,3}loss:",
        _parse,
        signature="[titan] ",
        words=("memory:",),
    ),
    Document("torchtitan-losses", _is_loss_file, _loss_file),
]
