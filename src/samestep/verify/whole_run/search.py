"""Finds the first place at which two courses differ by more than rounding."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from samestep.records.course import STEP_COUNT, Course
from samestep.run.spec import Spec
from samestep.verify.models import Finding, diverged
from samestep.verify.thresholds import (
    AFTER_A_SMALL_JUMP,
    AFTER_SAME_BITS,
    AMID_ROUNDING,
    CLEAR,
    DRIVEN_ROOM,
    DRIVEN_ROUNDING,
    EXACT,
    FP16_BITS,
    FP32_BITS,
    HARMLESS,
    JUMP,
    KERNEL_UNITS,
    MIN_STEPS,
    MUST_SEE,
    OTHER_SAMPLES,
    STAYS_SMALL,
    SUDDEN,
    SUDDEN_UNITS,
)
from samestep.verify.whole_run.tracks import LENGTH, TOKENS, Track, common_steps, tracks

# These matter only through the numbers. Where those were computed and agree, they made no difference.
_MODES = ("evaluating", "frozen", "dropout", "count", "held")
_DEPENDS_ON = {
    "validation integers": {"integers squares"},
    "validation floats": {"floats squares"},
    "validation outputs": {"outputs squares"},
    "validation weights": {"used weights"},
    "validation dropout": {"dropout"},
    "stand-in loss": {"loss", "outputs squares"},
    "saved": {"gradients"},
}


@dataclass(frozen=True)
class Suspect:
    track: Track
    place: float
    is_clear: bool = True
    """Otherwise it may be rounding."""
    since: int | None = None
    """The skipped step at which it began, if that is known."""

    @property
    def error(self) -> float:
        return float(self.track.errors[self._index])

    @property
    def _index(self) -> int:
        return int(np.searchsorted(self.track.places, self.place))

    @property
    def steps(self) -> tuple[int, int]:
        """The first and the last of those that it may be in."""
        step, is_known = self.since or int(self.place), self.since or self.place % 1 or not self._index
        return step if is_known else int(self.track.places[self._index - 1]) + 1, step

    def when(self, shift: int = 0) -> str:
        first, step = (each + shift for each in self.steps)
        if self.place % 1:
            return f"after step {step}" if step else "before step 1"
        return f"at step {step}" if first == step else f"between steps {first} and {step}"

    def finding(self, other: str, shift: int = 0) -> Finding:
        track, is_length = self.track, self.track.name == LENGTH
        summary = f"diverged from {other} in {track.phase or 'its length'} {self.when(shift)}"
        kind, _, name = track.name.partition(" ")
        return diverged(
            "length_differs" if is_length else "differs_later",
            summary,
            *track.describe(self._index),
            step=(self.since or int(self.place)) + shift,
            phase=track.phase,
            tensor=name if kind in ("setting", "mean", "figure") else kind if kind == "labels" else None,
            error=self.error if track.kind != "exact" else None,
            method="followed",
        )


def floor_of(expected: Course, actual: Course, spec: Spec) -> float:
    """How far the rounding that is left in two wide runs can set their results apart at once."""
    bits = [each.kernel_bits for each in (expected, actual) if each.kernel_bits]
    if not (spec.wide and (bits or spec.width < 64)):
        return 0
    return max(HARMLESS, KERNEL_UNITS * 2.0 ** -min([FP32_BITS, *bits]))


class Search:
    def __init__(self, expected: Course, actual: Course, proven: int, spec: Spec) -> None:
        """The first `proven` steps are known to be equivalent. Both sides were run by `spec`."""
        self._spec, self._proven, self._bits = spec, proven, min(expected.bits, actual.bits)
        edges = common_steps(expected, actual)
        self._computed = actual.values("computed", edges) > 0
        self.is_damped = bool(spec.damped and actual.values("damped", edges).any())
        self._floor = floor_of(expected, actual, spec)
        self._is_exact = spec.wide and not spec.driven
        if self._is_exact:
            self._rounding = CLEAR
        elif spec.wide:  # The first steps have shown that the floor is under this.
            self._bits, self._rounding = FP32_BITS, max(DRIVEN_ROUNDING, min(MUST_SEE, self._floor))
        else:
            self._rounding = max(DRIVEN_ROUNDING, SUDDEN_UNITS * 2.0**-self._bits) if spec.driven else 0
        self._all = tracks(expected, actual, proven)
        self.tracks = self._comparable(self._all)

    @property
    def compares_numbers(self) -> bool:
        return any(each.name in ("loss", "update") for each in self.tracks)

    def _comparable(self, found: list[Track]) -> list[Track]:
        """What differs within the proven steps is only put in another way, such as a loss that is scaled."""

        def agrees(track: Track) -> bool:
            if not track.is_of_steps:
                return True
            # An optimizer that updates rarely may do so in the last of them, after it was recorded.
            errors = track.before(self._proven).errors
            if track.kind == "exact" or not self._is_exact:
                return not np.any(errors > (CLEAR if track.kind == "exact" else self._rounding))
            earlier = np.maximum.accumulate(np.concatenate([[EXACT / JUMP], errors[:-1]]))[: len(errors)]
            return not np.any((errors > CLEAR) & (errors > JUMP * earlier))

        lost = {each.name for each in found if not agrees(each)}
        lost |= {name.replace("squares", "pattern") for name in lost}
        needs = (_DEPENDS_ON.get(each.name) or _DEPENDS_ON.get(each.name.split()[0], ()) for each in found)
        return [each for each, own in zip(found, needs, strict=True) if lost.isdisjoint({each.name, *own})]

    def has_lost(self, name: str) -> bool:
        """Whether that track differs, and is left out since the same differs in the proven steps."""
        is_kept = any(each.name == name for each in self.tracks)
        return not is_kept and any(
            each.name == name and each.first_over(self._rounding) < math.inf for each in self._all
        )

    def drop(self, name: str) -> None:
        self.tracks = [each for each in self.tracks if each.name != name]

    def first(self) -> Suspect | None:
        exact = [self._exact(each) for each in self.tracks if each.kind == "exact"]
        numbers = self._in_float64() if self._is_exact else self._in_own_precision()
        found = [each for each in (*exact, *numbers) if each.place < math.inf]
        if not found:
            return None
        order = [each.name for each in self.tracks]
        first = min(found, key=lambda each: (each.place, not each.is_clear, order.index(each.track.name)))
        # A schedule can part so slowly that the numbers show it first.
        causes = [each for each in exact if each.place < math.inf and each.track.first_over(0) <= first.place]
        return min(causes, key=lambda each: each.place) if causes and not first.is_clear else first

    def _exact(self, track: Track) -> Suspect:
        kind = track.name.split()[0]
        if kind == "held" and 2 * np.sum(track.errors[~self._computed] > CLEAR) > np.sum(~self._computed):
            return Suspect(track, math.inf)  # It clears them in a backward, which skipped steps lack.
        if kind in (*_MODES, "labels") and self.compares_numbers:
            numbers = [each for each in self.tracks if each.kind == "computed" and each.is_of_steps]
            largest = np.max([each.errors for each in numbers], axis=0)
            seen = largest[(track.errors > CLEAR) & self._computed]
            if kind == "labels":  # They may be put in another way in some steps only.
                is_seen = self._computed | any(each.name == "stand-in loss" for each in numbers)
                is_harmless = is_seen & (largest <= max(CLEAR, self._rounding))
                track = replace(track, errors=np.where(is_harmless, 0, track.errors))
            elif seen.size and seen.max() <= self._rounding:
                return Suspect(track, math.inf)
        if (place := track.first_over(CLEAR)) < math.inf:
            # Back to where it began, if it has grown since.
            calm = np.flatnonzero(track.before(place).errors <= EXACT)
            place = float(track.places[calm[-1] + 1]) if calm.size else place
        return Suspect(track, place)

    def _in_own_precision(self) -> list[Suspect]:
        numbers = [each for each in self.tracks if each.kind != "exact"]
        found = [Suspect(each, each.first_over(OTHER_SAMPLES)) for each in numbers if each.phase == "data"]
        found += self._jumps(numbers, self._floor if self._spec.wide else AFTER_SAME_BITS)
        unclear = [Suspect(each, each.first_over(self._rounding), False) for each in numbers]
        unclear += self._beyond_first_steps(numbers) if self._spec.wide else []
        # Other weights move their norm by little. They are the cause if the loss jumps where they part.
        onset = min((each.place for each in unclear), default=math.inf)
        if any(each.place == onset for each in found):
            found += [
                Suspect(each.track, onset)
                for each in unclear
                if each.place == onset and each.track.name == "used weights"
            ]
        return found + unclear

    def _beyond_first_steps(self, numbers: list[Track]) -> Iterator[Suspect]:
        """For wide driven runs. Their rounding does not build up, so the first steps have shown its size."""
        usual = {each.name: float(each.before(self._proven + 0.1).errors.max(initial=0)) for each in numbers}
        of_outputs = max(usual.get(name, 0) for name in ("loss", "outputs squares", "outputs pattern"))
        least = CLEAR if self._spec.width == 64 else STAYS_SMALL
        for track in numbers:
            limit = max(least, DRIVEN_ROOM * max(usual[track.name], of_outputs))
            if track.phase != "backward":
                yield Suspect(track, track.first_over(limit), False)
                continue
            # A flipped ReLU moves one step's gradients.
            computed = np.flatnonzero(self._computed[: len(track.errors)])
            lasting = np.convolve(track.errors[computed] > limit, np.ones(MIN_STEPS))[MIN_STEPS - 1 :]
            yield Suspect(
                track, float(track.places[computed[lasting == MIN_STEPS]].min(initial=math.inf)), False
            )

    def first_jump(self, agreed: Iterable[Track] = ()) -> Suspect | None:
        """For ordinary runs that round differently: where their results part at once, on the same data.

        What is saved counts only if it has `agreed` in other runs, and so is not just put in another way.
        """
        other_data = (each.first_over(OTHER_SAMPLES / 100) for each in self._all if each.phase == "data")
        end = min(other_data, default=math.inf)
        names = {each.name for each in agreed}
        numbers = [each for each in self._all if each.kind == "computed" or each.name in names]
        counts = (each for each in numbers if each.name.startswith("count") and self._bits != FP16_BITS)
        # A count in half precision is widened too. A scaler's overflows may leave out other steps.
        jumps = [
            *(Suspect(each, each.first_over(CLEAR)) for each in counts),
            *self._jumps(numbers, AMID_ROUNDING),
        ]
        return min(
            (each for each in jumps if self._proven < each.place < end),
            key=lambda each: each.place,
            default=None,
        )

    def has_jumped(self) -> bool:
        """For one side's runs in two precisions: whether anything parts as if it were drawn anew."""
        others = (each for each in self._all if each.kind == "exact" or each.phase == "data")
        limits = ((each, CLEAR if each.kind == "exact" else OTHER_SAMPLES / 100) for each in others)
        # An ordinary run does not note the rates of dropout in its first steps.
        return any(
            each.errors.max(initial=0) > limit
            for each, limit in limits
            if "dropout" not in each.name and not each.name.startswith(("count", "held"))
        ) or bool(self.first_jump())

    def drift(self) -> float:
        """The largest error of a loss."""
        return float(next(each for each in self._all if each.name == "loss").errors.max(initial=0))

    def _jumps(self, numbers: list[Track], least: float) -> Iterator[Suspect]:
        """Rounding grows step by step. Forward is continuous, so not even a flipped ReLU makes it jump."""
        forward = [
            each
            for each in numbers
            if each.name in ("loss", "validation outputs", "validation weights", TOKENS)
            or (each.name == "update" and self._spec.wide)
            # A scaler leaves out the steps that overflow.
            or (each.name.startswith("saved") and not each.name.endswith(STEP_COUNT))
        ]
        history = [each for each in numbers if each.name in ("loss", "outputs pattern", "update")]
        least = max(least, SUDDEN_UNITS * 2.0**-self._bits)
        for track in forward:
            limits = np.full(len(track.places), least)
            for each in (*history, track):
                earlier = np.concatenate([[0], np.maximum.accumulate(each.errors)])
                limits = np.fmax(limits, SUDDEN * earlier[np.searchsorted(each.places, track.places)])
            yield Suspect(track, float(track.places[track.errors > limits].min(initial=math.inf)))

    def _in_float64(self) -> list[Suspect]:
        """Rounding grows step by step. A fault comes at once."""
        numbers = [each for each in self.tracks if each.kind != "exact"]
        training = [each for each in numbers if each.is_of_steps]
        onset = min((each.first_over(EXACT) for each in training), default=math.inf)
        before, at = (
            max((each.before(place).errors.max(initial=0) for each in training), default=0)
            for place in (onset, onset + 0.1)
        )
        is_jump = at > JUMP * before
        found = [Suspect(each, each.first_over(CLEAR)) for each in numbers]
        if clear := [each for each in found if each.place < onset or (each.place == onset and is_jump)]:
            return [replace(each, is_clear=each.error > self._floor) for each in clear]
        if is_jump and self.is_damped:
            return [Suspect(each, each.first_over(max(AFTER_A_SMALL_JUMP, self._floor))) for each in numbers]
        return [Suspect(each.track, each.place, False) for each in found]
