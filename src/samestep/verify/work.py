"""Compares two runs by their counts of work, which have no noise."""

from collections.abc import Iterable

from samestep.records.work import COUNTERS, Work
from samestep.verify.models import Finding, diverged, equivalent, identical, unknown
from samestep.verify.speed.work_phrases import change, name_of

_NEEDS = (
    "That needs a script of at least 4 steps, and `snakemake update_baselines` adds the counts to a baseline."
)


def compare_work(old: Work | None, new: Work | None, gated: Iterable[str], other: str) -> Finding:
    """It has diverged if one of the `gated` counters has grown."""
    if not (old and new):
        who = "its own" if old else f"that of {other}"
        return unknown("work_uncounted", f"cannot be judged by its work: {who} was not counted", _NEEDS)
    seen = f"{other}, in the {new.steps} steps that were counted"
    changed = [name for name in COUNTERS if old.counts.get(name) != new.counts.get(name)]
    if not changed:
        return identical("same_work", f"does the same work as {seen}")
    details = [change(name, old, new) for name in changed]
    if grown := [name for name in changed if name in gated and new.counts[name] > old.counts.get(name, 0)]:
        return diverged("more_work", f"has more {', '.join(map(name_of, grown))} than {other}", *details)
    return equivalent("same_work", f"does no more of the gated work than {seen}", *details)
