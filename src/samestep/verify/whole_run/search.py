"""Finds the first place at which two courses differ by more than rounding."""

import math
from dataclasses import dataclass

import numpy as np

from samestep.records.course import Course
from samestep.verify.double.mathematics import CLEAR, EXACT
from samestep.verify.models import Finding, diverged
from samestep.verify.whole_run.differences import OTHER_SAMPLES
from samestep.verify.whole_run.tracks import LENGTH, Track, common_steps, tracks

# An error that is this many times all before it was not amplified from them.
_JUMP = 1e4
# What a constant in float32 stays below, while training is damped.
_AFTER_A_SMALL_JUMP = 1e-3
# These matter only through the numbers. Where those were computed and agree, they made no difference.
_MODES = ("evaluating", "frozen", "dropout")
_DEPENDS_ON = {
    "validation whole": "whole squares",
    "validation real": "real squares",
    "validation outputs": "outputs squares",
    "validation weights": "used weights",
    "validation dropout": "dropout",
    "saved": "gradients",
}


@dataclass(frozen=True)
class Suspect:
    track: Track
    place: float
    is_clear: bool = True
    """Otherwise it may be rounding."""

    @property
    def error(self) -> float:
        return float(self.track.errors[self._index])

    @property
    def _index(self) -> int:
        return int(np.searchsorted(self.track.places, self.place))

    def when(self, shift: int = 0) -> str:
        step = int(self.place) + shift
        if self.place % 1:
            return f"after step {step}" if step else "before step 1"
        first = int(self.track.places[self._index - 1]) + 1 + shift if self._index else step
        return f"at step {step}" if first == step else f"between steps {first} and {step}"

    def finding(self, other: str, shift: int = 0) -> Finding:
        track, is_length = self.track, self.track.name == LENGTH
        summary = f"diverged from {other} in {track.phase or 'its length'} {self.when(shift)}"
        kind, _, name = track.name.partition(" ")
        return diverged(
            "length_differs" if is_length else "differs_later",
            summary,
            *track.describe(self._index),
            step=int(self.place) + shift,
            phase=track.phase,
            tensor=name if kind in ("setting", "mean", "figure") else None,
            error=self.error if track.kind != "told" else None,
            method="followed",
        )


class Search:
    def __init__(self, expected: Course, actual: Course, proven: int, has_same_bits: bool) -> None:
        """The first `proven` steps are known to be equivalent, and with `has_same_bits` identical."""
        self._is_wide, self._proven, self._has_same_bits = actual.plan.wide, proven, has_same_bits
        edges = common_steps(expected, actual)
        self._computed = actual.values("computed", edges) > 0
        self.is_damped = bool(actual.plan.damped and actual.values("damped", edges).any())
        self.tracks = self._comparable(tracks(expected, actual))

    @property
    def compares_numbers(self) -> bool:
        return any(each.name in ("loss", "update") for each in self.tracks)

    def _comparable(self, found: list[Track]) -> list[Track]:
        """What differs within the proven steps is only put in another way, such as a loss that is scaled."""
        has_numbers = self._is_wide or self._has_same_bits

        def agrees(track: Track) -> bool:
            if track.kind != "told" and track.phase != "data" and not has_numbers:
                return False
            if not track.is_of_steps:
                return True
            errors = track.before(self._proven + 0.5).errors
            if track.kind == "told" or not self._is_wide:
                return not np.any(errors > (CLEAR if track.kind == "told" else 0))
            earlier = np.maximum.accumulate(np.concatenate([[EXACT / _JUMP], errors[:-1]]))[: len(errors)]
            return not np.any((errors > CLEAR) & (errors > _JUMP * earlier))

        lost = {each.name for each in found if not agrees(each)}
        lost |= {name.replace("squares", "pattern") for name in lost}
        needs = {
            each.name: _DEPENDS_ON.get(each.name) or _DEPENDS_ON.get(each.name.split()[0]) for each in found
        }
        return [each for each in found if each.name not in lost and needs[each.name] not in lost]

    def drop(self, name: str) -> None:
        self.tracks = [each for each in self.tracks if each.name != name]

    def cut(self, place: float, only_numbers: bool) -> None:
        """Nothing from that place on is compared."""
        self.tracks = [
            each if only_numbers and each.kind == "told" else each.before(place) for each in self.tracks
        ]

    def first(self) -> Suspect | None:
        told = [self._told(each) for each in self.tracks if each.kind == "told"]
        numbers = self._in_float64() if self._is_wide else self._in_own_precision()
        found = [each for each in (*told, *numbers) if each.place < math.inf]
        if not found:
            return None
        order = [each.name for each in self.tracks]
        first = min(found, key=lambda each: (each.place, not each.is_clear, order.index(each.track.name)))
        # A schedule can part so slowly that the numbers show it first.
        causes = [each for each in told if each.place < math.inf and each.track.first_over(0) <= first.place]
        return min(causes, key=lambda each: each.place) if causes and not first.is_clear else first

    def _told(self, track: Track) -> Suspect:
        if track.name in _MODES and self.compares_numbers:
            numbers = [each for each in self.tracks if each.kind == "computed" and each.is_of_steps]
            count = min(len(each.errors) for each in (track, *numbers))
            largest = np.max([each.errors[:count] for each in numbers], axis=0)
            seen = largest[(track.errors[:count] > CLEAR) & self._computed[:count]]
            if seen.size and seen.max() <= (CLEAR if self._is_wide else 0):
                return Suspect(track, math.inf)
        if (place := track.first_over(CLEAR)) < math.inf:
            # Back to where it began, if it has grown since.
            calm = np.flatnonzero(track.before(place).errors <= EXACT)
            place = float(track.places[calm[-1] + 1]) if calm.size else place
        return Suspect(track, place)

    def _in_own_precision(self) -> list[Suspect]:
        numbers = [each for each in self.tracks if each.kind != "told"]
        found = [Suspect(each, each.first_over(OTHER_SAMPLES)) for each in numbers if each.phase == "data"]
        return found + [Suspect(each, each.first_over(0), False) for each in numbers if self._has_same_bits]

    def _in_float64(self) -> list[Suspect]:
        """Rounding grows step by step. A fault comes at once."""
        numbers = [each for each in self.tracks if each.kind != "told"]
        training = [each for each in numbers if each.is_of_steps]
        onset = min((each.first_over(EXACT) for each in training), default=math.inf)
        before, at = (
            max((each.before(place).errors.max(initial=0) for each in training), default=0)
            for place in (onset, onset + 0.1)
        )
        is_jump = at > _JUMP * before
        found = [Suspect(each, each.first_over(CLEAR)) for each in numbers]
        if clear := [each for each in found if each.place < onset or (each.place == onset and is_jump)]:
            return clear
        if is_jump and self.is_damped:
            return [Suspect(each, each.first_over(_AFTER_A_SMALL_JUMP)) for each in numbers]
        return [Suspect(each.track, each.place, False) for each in found]
