"""Counts of work in words."""

import collections

from samestep.records.work import COUNTERS, Work

_MOST_SITES = 3


def name_of(counter: str) -> str:
    return {"flops": "FLOPs"}.get(counter, counter.replace("_", " "))


def growth_by_line(counter: str, old: Work, new: Work) -> collections.defaultdict[int, float]:
    """By how much the counter has grown at each line."""
    growth = collections.defaultdict[int, float](float)
    for work, sign in ((old, -1), (new, 1)):
        for site in work.sites.get(counter, []):
            growth[site.line] += sign * site.count
    return growth


def new_sites(counter: str, old: Work, new: Work) -> list[str]:
    """The lines at which the counter has grown."""
    growth = growth_by_line(counter, old, new)
    grown = (site.source for site in new.sites.get(counter, []) if growth[site.line] > 1e-9 and site.source)
    return list(dict.fromkeys(grown))[:_MOST_SITES]


def change(counter: str, old: Work, new: Work) -> str:
    name, sites = name_of(counter), new_sites(counter, old, new)
    each = "" if counter in ("graph_breaks", "recompiles") else " a step"
    now, before = (amount(work.counts.get(counter, 0)) for work in (new, old))
    where = f" New at {', '.join(sites)}." if sites else ""
    return f"{name[0].upper()}{name[1:]}{each}: {now} against {before}.{where}"


def changes(old: Work, new: Work) -> list[str]:
    return [change(name, old, new) for name in COUNTERS if old.counts.get(name) != new.counts.get(name)]


def amount(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")
