"""Compared runs all have one hash seed. That must not hide a change which makes a script depend on it."""

from dataclasses import replace

from samestep.judge.check.runs import Runs, first_difference
from samestep.judge.plan.traces import Source, Traces, course_of, replay
from samestep.verify.models import Finding, Origin, unknown
from samestep.verify.whole_run.changed_lines import new_uses_of_sets


def unless_by_luck(found: Finding, traces: Traces, other: str) -> Finding:
    """The finding, unless it is a pass that another order of a set would have undone."""
    read = [
        next((each for each in side.traces if each.sources and each.course), None) for side in traces.sides
    ]
    old, new = read
    if not (found.agrees and old and new and (lines := new_uses_of_sets(old.sources, new.sources))):
        return found
    plan = replace(replay(course_of(old)), tokens=())

    def depends_on_order(side: Source) -> bool:
        runs = Runs(traces, side, plan)
        return not side.is_stored and bool(first_difference(runs.first(), runs.run(("hash",))))

    if not depends_on_order(traces.sides[1]) or depends_on_order(traces.sides[0]):
        return found
    file, line = lines[0]
    return unknown(
        "nondeterministic",
        f"does not repeat itself, and {other} does: its numbers depend on the order of a set",
        f"{file}:{line} goes through a set, whose order differs from run to run. Sort it.",
    ).model_copy(update={"origin": Origin(file=file, line=line)})
