"""Finds a file's format from its content."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from samestep.common.errors import UserError
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document, Format, Lines, known
from samestep.logs.source import Source

_LINES_TRIED = 200
_ENOUGH_RECORDS = 20
# How many chunks to go on for after the first record, in case it is a stray one.
_FURTHER_CHUNKS = 64
_LOSS = re.compile(r"oss\w{0,20}\W{1,4}\d")


@dataclass(frozen=True)
class Detected:
    format: Format | None
    rivals: list[str] = field(default_factory=list)
    """The names of other formats that have training records in the file too."""
    doubtful: bool = False
    """Whether the general reader may do better, as where a format matches only a few stray lines."""
    unparsed: dict[str, str] = field(default_factory=dict)
    """A line that looks like each of these formats."""


def detect(source: Source) -> Detected:
    documents = [each for each in known().values() if isinstance(each, Document)]
    documents.sort(key=lambda each: each.generic)
    if sure := next((each for each in documents if not each.last_resort and each.recognises(source)), None):
        return Detected(sure)
    training, others, unparsed = _try_lines(source)
    if training or others:
        best = max(training | others, key=lambda name: (training[name], others[name]))
        rivals = [name for name, count in training.items() if count >= 3 and name != best]
        rivals += [name for name in others if name == "mlperf" != best]
        return Detected(known()[best], rivals, doubtful=best != "mlperf")
    if not source.head.strip():
        raise source.error("is empty.")
    last = next((each for each in documents if each.last_resort and each.recognises(source)), None)
    return Detected(last, doubtful=True, unparsed=unparsed)


def misses_epochs(found: Format | None, source: Source) -> bool:
    """Whether an epoch stands before the format's records, where it does not look."""
    if not isinstance(found, Lines):
        return False
    starts = (each.start() for each in itertools.islice(re.finditer(found.marker, source.head), 20))
    before = [source.head[max(0, start - 80) : start].rpartition("\n")[2] for start in starts]
    return 2 * sum(bool(re.search(r"(?i)epoch\W{0,3}\d[^%]*$", text)) for text in before) > len(before)


def refusal(source: Source, unparsed: dict[str, str]) -> UserError:
    return source.error(
        "is in no format that samestep knows (docs/logs.md lists them), and no line with a loss repeats "
        "in it. If its lines hold records, describe "
        r"one: --pattern 'step (?P<step>\d+).* loss (?P<loss>\S+)', or `log_pattern` in a suite. "
        "A table needs a row of column names, and an archive must be unpacked unless it is gzip."
        + "".join(f" This looks like {name}, and does not parse: {line}." for name, line in unparsed.items())
    )


def _try_lines(source: Source) -> tuple[Counter[str], Counter[str], dict[str, str]]:
    """Tries each line format. Gives, by format: its training records, its other matches, an unparsed line."""
    unparsed: dict[str, str] = {}
    candidates = [each for each in known().values() if isinstance(each, Lines)]
    training, others, waited, unclaimed = Counter[str](), Counter[str](), 0, 0
    for _, chunk in source.chunks():
        for each in candidates:
            trial = Collector()
            each.read_chunks([(1, _marked_lines(each, chunk))], trial)
            if trial.examples:
                unparsed.setdefault(each.name, trial.examples[0].partition(": ")[2])
            counts = [table.count for table in trial.tables.values()]
            signs = sum(counts[1:]) + len(trial.summary) + bool(each.signature and each.signature in chunk)
            training += Counter({each.name: counts[0]})
            others += Counter({each.name: signs})
        waited += bool(training or others)
        # Losses fill these chunks, and no format takes them: the rest is for the general reader too.
        unclaimed += not waited and len(_LOSS.findall(chunk)) >= _LINES_TRIED
        if unclaimed > 1:
            break
        if max(training.values(), default=0) >= _ENOUGH_RECORDS or waited > _FURTHER_CHUNKS:
            break
    return training, others, unparsed


def _marked_lines(candidate: Lines, chunk: str) -> str:
    if not any(word in chunk for word in candidate.words):
        return ""
    starts = (found.start() for found in itertools.islice(re.finditer(candidate.marker, chunk), _LINES_TRIED))
    return "".join(chunk[start : start + (1 << 16)].partition("\n")[0] + "\n" for start in starts)
