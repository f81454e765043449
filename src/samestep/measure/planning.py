"""Chooses which steps of a whole run are computed, from what a step costs and from where things happen."""

import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterator

import numpy as np

from samestep.records.course import Course
from samestep.run.job import Follow
from samestep.run.result import Run

MOST_STEPS = 200_000
EVERY = Follow(leading=MOST_STEPS + 1, forwards=10**9)
"""The plan that computes everything."""
IN_FLOAT64 = 4
"""About how many times as long a step takes there."""
# The shares of the time that go to the first steps, to the later ones, and to validation.
_LEADING, _CHOSEN, _VALIDATION = 1 / 12, 1 / 4, 1 / 4
_FEWEST_LEADING, _FEWEST_CHOSEN, _FEWEST_FORWARDS = 3, 8, 8
_FORWARDS_TO_A_STEP = 3
_SPACING = 1.5


def step_seconds(ordinary: Run) -> float | None:
    """None if it took no step."""
    results = [each["result"] for each in ordinary["trainers"] if each["result"]]
    seconds = results[0]["seconds"] if results else []
    return max(1e-4, statistics.median(seconds[1:] or seconds)) if seconds else None


def scouting(step: float, seconds: float) -> Follow:
    """For the first run, of which nothing is known but what a step costs."""
    # A power of two, so that the plan seldom changes with the machine's load.
    leading = max(_FEWEST_LEADING, 2 ** int(np.log2(seconds * _LEADING / step)))
    return Follow(leading=leading, forwards=max(_FEWEST_FORWARDS, leading))


def after_scouting(scout: Course, step: float, seconds: float, begin: int = 0) -> Follow:
    """What happens up to step `begin` does not matter."""
    calls = sum(each.validation.calls for each in scout.pauses if each.validation)
    if not scout.has_skipped:
        return scout.plan
    if scout.end == "finished" and (scout.steps + calls / _FORWARDS_TO_A_STEP) * step <= seconds:
        return dataclasses.replace(scout.plan, leading=EVERY.leading, forwards=EVERY.forwards)
    chosen, leading = set[int](), scout.plan.leading
    for steps in _places(scout, max(begin, leading)):
        if len(chosen) >= max(_FEWEST_CHOSEN, seconds * _CHOSEN / step):
            break
        chosen |= {each for each in steps if each > leading}
    validations = sum(
        (bool(each.validation) and each.after + 1 in chosen) or each.after < leading for each in scout.pauses
    )
    forwards = int(seconds * _VALIDATION * _FORWARDS_TO_A_STEP / step / max(1, validations))
    return dataclasses.replace(
        scout.plan, chosen=tuple(sorted(chosen)), forwards=max(_FEWEST_FORWARDS, forwards)
    )


def _places(scout: Course, begin: int) -> Iterator[range]:
    """Groups of steps, the most telling first. Each event gets the step before it and those after."""
    changes = [
        np.flatnonzero(np.diff(scout.series.get(name, []))) + 1
        for name in ("evaluating", "frozen", "updates")
    ]
    kinds = [
        [each.after for each in scout.pauses if each.validation],
        [each - 1 for each in scout.epochs],
        sorted(scout.restart.files if scout.restart else []),
        *(each.tolist() for each in changes),
    ]
    later = [[step for step in kind if step >= begin] for kind in kinds]
    yield from (range(kind[0], kind[0] + 3) for kind in later if kind)
    yield range(scout.steps - 1, scout.steps + 2)
    yield from (range(kind[1], kind[1] + 2) for kind in later if kind[1:])
    # Anything else may begin at any step, and then lasts. The latest steps have seen the most.
    spaced = (int(scout.steps / _SPACING**n) for n in itertools.count(1))
    yield from (range(step, step + 1) for step in itertools.takewhile(lambda step: step > begin, spaced))
    yield from (range(step, step + 2) for kind in later for step in kind[2:4] + kind[-2:])


def checkpoint_to_resume(scout: Course, first: list[str], second: list[str]) -> int | None:
    """The step by which each kind of file is written, of those whose paths the second command names best."""
    before, now = (set(re.split(r"[\s=/'\"]+", " ".join(argv))) for argv in (first, second))
    written = {step: files for step, files in (scout.restart.files if scout.restart else {}).items() if step}
    files = sorted((step, file) for step, own in written.items() for file in own)
    named = {file: len((now - before).intersection(file.split("/")[1:])) for _, file in files}
    most = max(named.values(), default=0)
    kinds = {re.sub(r"\d+", "", file): step for step, file in files[::-1] if named[file] == most}
    return max(kinds.values(), default=min(written, default=None))


def last_written(through: Course, resumed: Course, step: int) -> int:
    """The step of what the resumed run loaded. That is earlier, if another kind of file was waited for."""
    assert through.restart
    assert resumed.restart
    files, loaded = through.restart.files, resumed.restart.loaded.keys()
    return max((each for each in files if 0 < each <= step and loaded & files[each]), default=step)
