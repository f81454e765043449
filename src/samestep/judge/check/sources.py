"""Finds which of a script's sources of chance make it differ from run to run, by holding some at a time."""

from dataclasses import dataclass, field

from samestep.judge.check import words
from samestep.judge.check.runs import Runs, first_difference
from samestep.judge.check.words import Named
from samestep.probe.check.chance import ALL
from samestep.records.soundness import Use
from samestep.records.trace import Trace
from samestep.verify.models import Finding, Reason, diverged
from samestep.verify.origin import Looks
from samestep.verify.whole_run.search import Suspect

_MOST_STARTS = 5
# Any script may use these inside a library, where that is not seen.
_ALWAYS = ("hash", "memory")


@dataclass
class _Search:
    runs: Runs
    difference: Suspect
    suspects: list[str] = field(init=False)
    """The sources that the script was seen to use, the likeliest first."""
    seeds: tuple[str, ...] = field(init=False)
    """Those among them that are seeds of the script's own, and differ between runs."""
    made: list[Trace] = field(init=False)

    def __post_init__(self) -> None:
        self.made = [self.runs.first(), self.runs.second()]
        given = [
            {(each.source, each.process, each.size): each.value for each in run.uses if each.kind == "seeded"}
            for run in self.made
        ]
        self.seeds = tuple(
            {key[0]: None for key, value in given[0].items() if given[1].get(key, value) != value}
        )
        used = [
            each
            for kind in ("unseeded", "delivery", "listing", "memory")
            for each in self.uses()
            if each.kind == kind
        ]
        self.suspects = [*dict.fromkeys([*self.seeds, *(each.source for each in used)])]

    def uses(self) -> list[Use]:
        return [each for run in self.made for each in run.uses]

    def _kept(self, run: Trace) -> Trace:
        self.made += [] if any(each is run for each in self.made) else [run]
        return run

    def _letting_go(self, *sources: str) -> Trace:
        held = tuple(each for each in self.seeds if each not in sources)
        return self._kept(self.runs.run(sources, held))

    def found(self) -> tuple[list[Named], str]:
        """The sources, and what came of trying their remedies."""
        remedied = self._kept(self.runs.run((ALL,) * bool(self.suspects), (*self.suspects,), "lines"))
        held = self._letting_go() if self.seeds else self.made[0]
        if not first_difference(held, remedied):
            return self._among(self.suspects or [*_ALWAYS], held), words.ENOUGH
        if self.suspects and not first_difference(
            held, self._kept(self.runs.run((), self.seeds, again=True))
        ):
            others = [each for each in _ALWAYS if each not in self.suspects]
            are_guilty = bool(first_difference(remedied, self.made[1]))
            return [*self._named(self.suspects[:1] * are_guilty), *self._among(others, held)], words.ENOUGH
        left = first_difference(held, self.made[-1])
        assert left
        is_second = (
            self.difference.place < left.place
            or (self.difference.track.phase == "data" != left.track.phase)
            or self._starts_otherwise(left)
        )
        return [
            *self._named(self.suspects[:1] * is_second),
            self._in_operators(held, left),
        ], words.NOT_ENOUGH * bool(is_second and self.suspects)

    def _starts_otherwise(self, left: Suspect) -> bool:
        return self.difference.track.name == "used weights" != left.track.name

    def _among(self, sources: list[str], held: Trace) -> list[Named]:
        """One or more of these are at fault. The last is by default, and what finds no start is named too."""
        guilty: list[str] = []
        for number, source in enumerate(sources):
            rest = sources[number:]
            if (not guilty and len(rest) == 1) or len(self.made) >= _MOST_STARTS:
                return self._named([*guilty, *rest], unsure=rest if guilty or rest[1:] else [])
            if first_difference(held, run := self._letting_go(source)):
                guilty.append(source)
                if source in self.seeds or not first_difference(run, self.made[1]):
                    break
        return self._named(guilty)

    def _named(self, sources: list[str], unsure: list[str] | None = None) -> list[Named]:
        found = []
        for source in sources:
            look = []
            if source == "memory" and len(self.made) < _MOST_STARTS:
                look = self._kept(self.runs.look(self.made[1], self.difference.place, "memory")).look
            found.append(words.of_source(source, self.uses(), look, is_sure=source not in (unsure or ())))
        return found

    def _in_operators(self, held: Trace, left: Suspect) -> Named:
        """With every source held that the probe knows."""
        look = self._kept(self.runs.look(held, left.place, "operator")).look
        if varying := next((each for each in look if each.kind == "varies"), None):
            return words.of_operator(varying)
        place = None
        if len(self.made) < _MOST_STARTS and left.track.phase:
            other = self._kept(self.runs.look(held, left.place, "operator", again=True)).look
            place = Looks(look, other, 0).place(left.track.phase)
        return words.of_unknown(left, place)


def judge_sources(runs: Runs, difference: Suspect) -> Finding:
    sources, tried = _Search(runs, difference).found()
    first, phase = sources[0], difference.track.phase
    phase = "init" if difference.track.name == "used weights" and difference.place == 1 else phase
    details = [f"Two runs first differ in {phase or 'their length'} {difference.when()}.", first.remedy]
    for each in sources[1:]:
        details += [
            f"{'There is another source' if each.is_sure else 'There may be another'}: {each.cause}.",
            each.remedy,
        ]
    details += [tried] if tried else []
    summary = f"does not repeat itself: {'' if first.is_sure else 'it may be that '}{first.cause}"
    reason: Reason = "unseeded" if first.is_seed else "nondeterministic"
    return diverged(
        reason, summary, *filter(None, details), step=int(difference.place), phase=phase, origin=first.origin
    )
