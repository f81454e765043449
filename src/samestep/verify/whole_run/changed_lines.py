"""Finds the lines that are new in one side's code: those that never ran, and the steps that they name."""

import difflib
import itertools
from collections.abc import Iterator, Mapping

from samestep.probe.lines import COMPILED
from samestep.records.trace import SourceFile

_RENAMED = 0.3
"""A file that shares so much with one that is gone is taken for that."""


def idle_changes(
    expected: Mapping[str, SourceFile], actual: Mapping[str, SourceFile], has_run_eagerly: bool
) -> list[str]:
    """Stretches such as `train.py:41-43`. No line is seen to run in a compiled graph."""
    if not expected or (COMPILED in actual and not has_run_eagerly):
        return []
    return [
        f"{path}:{stretch}"
        for path, own, changed in _changes(expected, actual)
        for stretch in _stretches(own, changed)
    ]


def changed_limits(expected: Mapping[str, SourceFile], actual: Mapping[str, SourceFile]) -> list[int]:
    """Such as the 400 of `if step > 400`, on a line that only one side has."""
    changes = [*_changes(expected, actual), *_changes(actual, expected)] if expected and actual else []
    return sorted({limit for _, own, changed in changes for line, limit in own.limits if line in changed})


def new_uses_of_sets(
    expected: Mapping[str, SourceFile], actual: Mapping[str, SourceFile]
) -> list[tuple[str, int]]:
    """The changed lines that go through a set, each after its file."""
    changes = _changes(expected, actual) if expected else ()
    return [(path, line) for path, own, changed in changes for line in own.sets if line in changed]


def _changes(
    expected: Mapping[str, SourceFile], actual: Mapping[str, SourceFile]
) -> Iterator[tuple[str, SourceFile, set[int]]]:
    gone = [each for path, each in expected.items() if path not in actual]
    for path, own in actual.items():
        if (old := expected.get(path) or _most_like(own, gone)) is None or old.lines != own.lines:
            yield path, own, _changed(old, own)


def _most_like(own: SourceFile, others: list[SourceFile]) -> SourceFile | None:
    def shared(other: SourceFile) -> float:
        return difflib.SequenceMatcher(None, other.lines, own.lines).quick_ratio()

    return next((each for each in sorted(others, key=shared, reverse=True) if shared(each) > _RENAMED), None)


def _changed(old: SourceFile | None, new: SourceFile) -> set[int]:
    edits = difflib.SequenceMatcher(None, old.lines if old else [], new.lines, autojunk=False).get_opcodes()
    return {i + 1 for kind, _, _, first, end in edits if kind != "equal" for i in range(first, end)}


def _stretches(own: SourceFile, changed: set[int]) -> Iterator[str]:
    idle = sorted(changed.intersection(own.idle))
    for _, group in itertools.groupby(enumerate(idle), lambda each: each[1] - each[0]):
        first, *rest = (number for _, number in group)
        yield f"{first}-{rest[-1]}" if rest else str(first)
