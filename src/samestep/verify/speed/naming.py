"""Names the costs of two profiles in the user's terms, where comparing them shows what they are."""

import collections

from samestep.records.work import Cost, Profile
from samestep.verify.speed.work_phrases import growth_by_line, new_sites

SYNCHRONISATION = "synchronisation"
# On CPU a read waits for nothing, and costs only where a line makes many.
_MANY_READS = 8
_OF_A_READ = (
    "Python",
    "aten::item",
    "aten::_local_scalar_dense",
    "aten::is_nonzero",
    "aten::select",
    "aten::as_strided",
)


def as_causes(old: Profile, new: Profile) -> tuple[list[Cost], list[Cost]]:
    sides = [old.costs, new.costs]
    for more, (own, other) in ((1, (new, old)), (0, (old, new))):
        if _has_more("graph_breaks", own, other) and any(
            each.name == "compiled code" for each in other.costs
        ):
            source = next(iter(new_sites("graph_breaks", other.work, own.work)), "")
            sides = [_with_breaks(each, source) for each in sides]
        if _has_more("host_syncs", own, other) and own.gpu:
            source = next(iter(new_sites("host_syncs", other.work, own.work)), "")
            sides = [_with_idling(each, source) for each in sides]
        elif _has_more("host_syncs", own, other):
            sides[more] = _with_reads(sides[more], own, other)
    return _by_new_lines(sides[0], sides[1]), _by_new_lines(sides[1], sides[0])


def _has_more(counter: str, own: Profile, other: Profile) -> bool:
    return own.work.counts[counter] > other.work.counts[counter]


def _with_breaks(costs: list[Cost], source: str) -> list[Cost]:
    """More graph breaks show as time in compiled code, in autograd, and in the Python between graphs."""
    return [
        each._replace(name="graph breaks", phase="forward", source=source, line=0)
        if each.name in ("compiled code", "autograd") or (each.phase, each.name) == ("forward", "Python")
        else each
        for each in costs
    ]


def _with_idling(costs: list[Cost], source: str) -> list[Cost]:
    """After a wait the device's queue is empty. So it idles while the host issues whatever comes next."""
    own = [each for each in costs if each.phase not in ("data", "compiling", "communication")]
    phase = next((each.phase for each in own if each.source == source), "rest")
    idle = sum(each.seconds * each.idle for each in own)
    busy = (each._replace(seconds=each.seconds * (1 - each.idle)) if each in own else each for each in costs)
    return [
        *busy,
        Cost(SYNCHRONISATION, phase, "", source, 0, idle, float(any(each.source == source for each in own))),
    ]


def _with_reads(costs: list[Cost], own: Profile, other: Profile) -> list[Cost]:
    growth = growth_by_line("host_syncs", other.work, own.work)
    return [
        each._replace(name=SYNCHRONISATION)
        if growth[each.line] >= _MANY_READS and each.name in _OF_A_READ
        else each
        for each in costs
    ]


def _by_new_lines(costs: list[Cost], others: list[Cost]) -> list[Cost]:
    """A line that only one side runs is one cause, under the name of what takes longest in it."""
    known = {(each.line, each.phase) for each in others}
    lines = collections.defaultdict[tuple[int, str], dict[str, float]](lambda: collections.defaultdict(float))
    for each in (each for each in costs if each.line and (each.line, each.phase) not in known):
        lines[each.line, each.phase][each.name] += each.seconds

    def name_of(seconds: dict[str, float]) -> str:
        """The profiler lengthens the Python between operators, which counts only if it outweighs them."""
        named = {name: own for name, own in seconds.items() if name not in ("Python", "autograd")}
        among = named if 2 * sum(named.values()) > sum(seconds.values()) else seconds
        return max(among, key=among.__getitem__)

    names = {line: name_of(seconds) for line, seconds in lines.items()}
    return [each._replace(name=names.get((each.line, each.phase), each.name)) for each in costs]
