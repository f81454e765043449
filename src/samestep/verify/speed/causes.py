"""Splits the difference between two sides' steps among phases, operators and modules."""

import collections
import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

from samestep.records.work import Cost, Profile
from samestep.verify.speed.models import Cause, Explanation, StepPhase
from samestep.verify.speed.naming import as_causes

PHASES: tuple[StepPhase, ...] = ("data", "forward", "backward", "optimizer", "communication", "rest")
# Something that ran equally often on both sides must differ by this share of its time, or it may be noise.
_STANDS_OUT = 0.2
# A profile that shows less than this share of the measured difference has not seen its cause.
_LEAST_SHOWN = 0.3
# Beyond this, what the profile shows would get the blame for a cost that fell outside it.
_MOST_SCALED = 1.25
# A profile whose operators all took this many times as long as the other's may have been disturbed.
_DISTURBED_PACE = 1.5
_LEAST_SHARE, _MOST_LISTED = 0.05, 5
Key = TypeVar("Key", bound=Hashable)


def explain(old: Profile, new: Profile, added: float | None) -> Explanation | None:
    """`added` is what the candidate was measured to add to a step. The phases are scaled to add up to it."""
    before, after = as_causes(old, new)
    pace = _pace(before, after)
    after = [each._replace(seconds=each.seconds / pace) for each in after]
    by_name = [_grouped(costs, _name) for costs in (before, after)]
    differences = {key: _difference(by_name[0][key], by_name[1][key]) for key in {*by_name[0], *by_name[1]}}
    if not (shown := sum(differences.values())) or (added and shown / added < _LEAST_SHOWN):
        return None
    scale = min(added / shown, _MOST_SCALED) if added else 1.0

    def cause(name: str, old: list[Cost], new: list[Cost], phase: StepPhase | None = None) -> Cause:
        seconds = _difference(old, new)
        return Cause(name=name, phase=phase, seconds=seconds * scale, source=_source(old, new, seconds))

    causes = [cause(key[1], by_name[0][key], by_name[1][key], _phase(key[0])) for key in sorted(differences)]
    if added and added / shown > _MOST_SCALED:
        causes.append(Cause(name="not seen in the profile", phase="rest", seconds=added - shown * scale))
    phases = {phase: sum(each.seconds for each in causes if each.phase == phase) for phase in PHASES}
    # Noise in the operators that did not change is left out of the modules too.
    by_module = [
        _grouped((each for each in costs if each.module and differences[_name(each)]), lambda c: c.module)
        for costs in (before, after)
    ]
    modules = [
        cause(name, by_module[0][name], by_module[1][name]) for name in sorted({*by_module[0], *by_module[1]})
    ]
    return Explanation(
        phases=phases, causes=_largest(causes, added or shown), modules=_largest(modules, added or shown)
    )


def disturbed_side(old: Profile, new: Profile) -> int | None:
    """0 or 1, if the machine seems to have been much slower for that side's profile."""
    pace = _pace(old.costs, new.costs)
    return 1 if pace > _DISTURBED_PACE else 0 if pace < 1 / _DISTURBED_PACE else None


def _name(cost: Cost) -> tuple[str, str]:
    return cost.phase, cost.name


def _phase(name: str) -> StepPhase:
    return next((each for each in PHASES if each == name), "rest")


def _grouped(costs: Iterable[Cost], key: Callable[[Cost], Key]) -> dict[Key, list[Cost]]:
    groups = collections.defaultdict(list)
    for each in costs:
        groups[key(each)].append(each)
    return groups


def _seconds(costs: list[Cost]) -> float:
    return sum(each.seconds for each in costs)


def _is_as_often(old: list[Cost], new: list[Cost]) -> bool:
    return math.isclose(*(sum(each.calls for each in costs) for costs in (old, new)))


def _pace(before: list[Cost], after: list[Cost]) -> float:
    """How much slower the machine was for the candidate's profile: the median of what ran equally often."""
    old, new = (_grouped(costs, _name) for costs in (before, after))
    alike = [key for key in old if "::" in key[1] and _is_as_often(old[key], new[key]) and _seconds(old[key])]
    ratios = [_seconds(new[key]) / _seconds(old[key]) for key in alike]
    # Not by time alone, or one large operator that did get slower would set the pace.
    weights = [math.sqrt(_seconds(old[key])) for key in alike]
    order = np.argsort(ratios)
    shares = np.cumsum(np.array(weights)[order])
    return float(np.clip(ratios[order[np.searchsorted(shares, shares[-1] / 2)]], 0.5, 2)) if alike else 1.0


def _difference(old: list[Cost], new: list[Cost]) -> float:
    seconds = _seconds(new) - _seconds(old)
    return seconds if not _is_as_often(old, new) or abs(seconds) > _STANDS_OUT * _seconds(old) else 0.0


def _source(old: list[Cost], new: list[Cost], seconds: float) -> str | None:
    """The line that gained most, or if time was saved, the one that lost most."""
    less, more = (
        _grouped(costs, lambda each: each.line) for costs in ((old, new) if seconds > 0 else (new, old))
    )
    line = max(more, key=lambda each: _seconds(more[each]) - _seconds(less[each]), default=None)
    return None if line is None else max(more[line], key=lambda each: each.seconds).source or None


def _largest(causes: list[Cause], total: float) -> list[Cause]:
    """Those that go the way of the total come first."""
    large = sorted((each for each in causes if abs(each.seconds / total) >= _LEAST_SHARE), key=_size)
    return sorted(large[:_MOST_LISTED], key=lambda each: (each.seconds / total < 0, _size(each)))


def _size(cause: Cause) -> float:
    return -abs(cause.seconds)
