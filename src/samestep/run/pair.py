"""The step times of one fresh process of each side. Pairs are independent samples; their steps are not."""

import itertools
import math
from dataclasses import dataclass, field

# A leading turn that is this much slower than the later ones is still warm-up.
_UNSETTLED = 1.1


@dataclass
class Series:
    startup_seconds: float = 0.0
    turns: list[list[float]] = field(default_factory=list)
    """Each step's seconds, on the rank that took longest for the turn."""
    last_compiled: int = -1
    """The last turn in which torch.compile made a graph."""
    samples: int | None = None
    """In the first batch or forward, over all ranks."""
    waits: list[float] | None = None
    """The seconds of each turn in which others had the core. Absent if it has other threads or processes."""
    times_each_step: bool = False
    """Whether a step's time is its own. With a GPU, workers or ranks, only that of a whole turn is."""
    peak_bytes: int | None = None
    import_seconds: float = 0.0
    """What importing torch took, if that was done before the process began."""
    held: list[float] = field(default_factory=list)
    """The seconds of each turn that protection spent on the side's file calls."""

    @property
    def first_step_seconds(self) -> float:
        """From the launch to the end of the first step. Zero if the times are from a log."""
        return self.startup_seconds and self.import_seconds + self.startup_seconds + sum(self.turns[0])


@dataclass
class Pair:
    sides: list[Series]
    """The reference's and the candidate's. Their turns of the same number have the same steps."""
    warmup: int = 0
    """How many turns are left out."""
    neighbours: int = 0
    """The most processes of others that were seen on its GPUs."""

    @classmethod
    def of_means(cls, sides: list[tuple[int, float]]) -> "Pair":
        """A pair of one turn, from each side's number of steps and their total seconds."""
        steps = min(100_000, *(count for count, _ in sides))
        return cls([Series(turns=[[seconds / max(count, 1)] * steps]) for count, seconds in sides])

    @property
    def rounds(self) -> int:
        return min(len(side.turns) for side in self.sides)

    def steps(self, start: int = 0, stop: int | None = None) -> int:
        return sum(map(len, self.sides[0].turns[: self.rounds][start:stop]))

    def seconds(self, side: int, start: int = 0, stop: int | None = None) -> float:
        """Without the waits for a core, if those of both sides are known."""
        turns, waits = self.sides[side].turns[: self.rounds], self._waits(side)
        return sum(map(sum, turns[start:stop])) - sum(waits[start:stop])

    def _waits(self, side: int) -> list[float]:
        waits = self.sides[side].waits
        return (
            waits[: self.rounds] if waits and all(each.waits for each in self.sides) else [0.0] * self.rounds
        )

    def timed_step_seconds(self, side: int) -> list[float]:
        turns = [*zip(self.sides[side].turns, self._waits(side), strict=False)][self.warmup :]
        return [
            step * left for turn, wait in turns for left in [1 - wait / (sum(turn) or 1)] for step in turn
        ]

    @property
    def timed_steps(self) -> int:
        return self.steps(self.warmup)

    def timed_seconds(self, side: int) -> float:
        return self.seconds(side, self.warmup)

    def held_seconds(self, side: int) -> float:
        return sum(self.sides[side].held[self.warmup : self.rounds])

    def find_warmup(self, least_steps: int, usual_steps: float = math.inf) -> int:
        """Counts the warm-up turns: up to the last compilation, and while either side is slower than later.

        Only a leading run is ever left out, so a cost that comes back now and then is counted.
        Slow turns after `usual_steps` are taken for a stall, and not for warm-up.
        """
        done = itertools.accumulate(map(len, self.sides[0].turns[: self.rounds]), initial=0)
        start = next((turn for turn, steps in enumerate(done) if steps >= least_steps), self.rounds)
        start = max(start, *(side.last_compiled + 1 for side in self.sides))
        if start >= self.rounds:
            return self.rounds
        later = (start + self.rounds) // 2
        levels = [self.seconds(side, later) / self.steps(later) for side in range(len(self.sides))]
        while (
            start < later
            and self.steps(0, start) < usual_steps
            and any(
                self.seconds(side, start, start + 1) > _UNSETTLED * level * self.steps(start, start + 1)
                for side, level in enumerate(levels)
            )
        ):
            start += 1
        return start
