"""The runs of one script under scrutiny, and where two of them first differ."""

import math
from dataclasses import dataclass, replace

from samestep.judge.plan.traces import Source, Traces, course_of, replay
from samestep.probe.check.chance import ALL
from samestep.records.trace import Trace
from samestep.run.spec import Plan, Scrutiny, Seeks, Spec
from samestep.verify.whole_run.search import Suspect
from samestep.verify.whole_run.tracks import tracks


@dataclass(frozen=True)
class Runs:
    traces: Traces
    side: Source
    plan: Plan
    """That of the first run. The others stop where it did."""

    def first(self) -> Trace:
        """With each source of chance held, but the seeds that the script gives."""
        return self.traces.one(self.side, Spec(scrutiny=Scrutiny(), plan=self.plan))

    def second(self) -> Trace:
        """With each source let go."""
        return self.run((ALL,))

    def run(
        self, loose: tuple[str, ...], held: tuple[str, ...] = (), seeks: Seeks = "", again: bool = False
    ) -> Trace:
        seed = next((each.value for each in self.first().uses if each.kind == "another seed"), 1)
        plan = replace(replay(course_of(self.first())), tokens=())
        return self.traces.one(
            self.side, Spec(scrutiny=Scrutiny(loose, held, seed, seeks), again=again, plan=plan)
        )

    def look(self, like: Trace, place: float, seeks: Seeks, again: bool = False) -> Trace:
        """That run once more, up to a step or the pause after one."""
        assert like.spec.scrutiny
        step = int(place) if place % 1 else int(place) - 1
        plan = replace(replay(course_of(self.first())), tokens=(), last=step + 2)
        scrutiny = replace(like.spec.scrutiny, seeks=seeks)
        return self.traces.one(self.side, Spec(scrutiny=scrutiny, focus=step, again=again, plan=plan))


def first_difference(one: Trace, other: Trace) -> Suspect | None:
    """In any bit. What a script prints may hold a time, and follows from its numbers anyway."""
    every = tracks(course_of(one), course_of(other))
    own = (each for each in every if each.kind != "reported" or each.name == "saved tensors")
    found = (Suspect(each, each.first_over(0)) for each in own)
    return min((each for each in found if each.place < math.inf), key=lambda each: each.place, default=None)
