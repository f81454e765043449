"""Sets two courses side by side. A track is one thing that they should share, and its errors."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samestep.records.course import UNNAMED, Course
from samestep.records.double import Array
from samestep.verify.models import Phase
from samestep.verify.thresholds import SAME_MEAN
from samestep.verify.whole_run.differences import Kind, listed, relative
from samestep.verify.whole_run.pauses import TOKENS as TOKENS
from samestep.verify.whole_run.pauses import differences_in

Words = Callable[[float, float], str]
"""Gets the expected value and the actual one."""

LENGTH = "length"
OTHER_LABELS = "The loss gets other labels."
_IN_BLOCKS = "Only means over these steps were kept."
# A pause comes between its step and the next. The end of a run comes before its last pause.
_AT_THE_END, _IN_THE_PAUSE = 0.25, 0.5


@dataclass(frozen=True)
class Track:
    name: str
    kind: Kind
    phase: Phase | None
    places: Array
    """The steps that the errors belong to, in order."""
    errors: Array
    describe: Callable[[int], list[str]]
    """Gets the index of an error."""

    @property
    def is_of_steps(self) -> bool:
        return not np.any(self.places % 1)

    @property
    def is_unnamed(self) -> bool:
        """Whether it is a printed number of unknown meaning. That may be a time, so it proves no fault."""
        return self.name.startswith(f"result {UNNAMED}")

    def first_over(self, limit: float) -> float:
        """The place of the first error beyond the limit, or infinity."""
        return float(self.places[self.errors > limit].min(initial=math.inf))

    def before(self, place: float) -> "Track":
        count = int(np.searchsorted(self.places, place))
        return dataclasses.replace(self, places=self.places[:count], errors=self.errors[:count])


def common_steps(expected: Course, actual: Course) -> Array:
    """The last step of each block that both reached."""
    return np.intersect1d(expected.last_steps, actual.last_steps, assume_unique=True)


def tracks(expected: Course, actual: Course, proven: int = 0) -> list[Track]:
    """In the order in which things happen in a step. The first `proven` steps are known to be equivalent."""
    sides = _Sides(expected, actual, proven)
    return [*sides.of_steps(), sides.length(), *sides.of_pauses()]


def lengths(expected: tuple[int, bool], actual: tuple[int, bool]) -> str:
    """Each side has its steps, and whether it ended with them."""
    there, here = (f"{'' if has_ended else 'at least '}{steps:,}" for steps, has_ended in (expected, actual))
    return f"It takes {here} steps, and the other side takes {there}."


def _scale(old: Array, new: Array) -> float:
    """A side that scales its loss has another rate or limit throughout. What counts is that it stays so."""
    is_set = (old != 0) & (new != 0)
    return float(np.median(new[is_set] / old[is_set])) if is_set.any() else 1.0


def _is(subject: str, digits: int = 9) -> Words:
    return lambda old, new: f"{subject} is {new:.{digits}g}, not {old:.{digits}g}."


def _says(text: str) -> Words:
    return lambda _, __: text


class _Sides:
    def __init__(self, expected: Course, actual: Course, proven: int) -> None:
        self._proven = proven
        self._expected, self._actual, self._edges = expected, actual, common_steps(expected, actual)
        self._lengths = np.diff(self._edges, prepend=0)
        self._is_cut_alike = expected.shapes == actual.shapes

    def _both(self, name: str) -> tuple[Array, Array]:
        return self._expected.values(name, self._edges), self._actual.values(name, self._edges)

    def _series(self, name: str, kind: Kind, phase: Phase, words: Words, where: Array | None = None) -> Track:
        old, new = shown = self._both(name)
        if kind == "exact" and (name == "limit" or name.startswith(("setting", "mean"))):
            new = new / _scale(old[: self._proven], new[: self._proven])
        sizes = np.abs(old[np.isfinite(old) & (old != 0)])
        floor = 1.0 if name.endswith("pattern") else 1e-3 * float(np.median(sizes)) if sizes.size else 0.0
        errors = relative(old, new, floor) * (1 if where is None else where)
        errors[(self._lengths > 1) & (errors < SAME_MEAN)] = 0
        # A mean thins out one step's error. Sums of whole numbers have no rounding that this would blow up.
        errors *= self._lengths if (kind, phase) == ("exact", "data") or name == "held" else 1

        def describe(i: int) -> list[str]:
            is_block = self._lengths[i] > 1
            return [words(shown[0][i], shown[1][i]), *([_IN_BLOCKS] if is_block else [])]

        return Track(name, kind, phase, self._edges, errors, describe)

    def of_steps(self) -> Iterator[Track]:
        words = _says("Its forward uses other weights or buffers, although the last update agreed.")
        yield self._series("used weights", "computed", "optimizer", words)
        words = _says("Only one side leaves out a batch there, when it is given a loss that spikes.")
        yield self._series("dropped", "exact", "forward", words)
        yield self._series("samples", "exact", "data", _is("The count of samples that lead to the update"))
        for name, kind in (("integers", "exact"), ("floats", "computed")):
            # Other micro-batches are padded to other lengths.
            is_padded_alike = np.equal(*self._both(f"{name} count")) | self._is_cut_alike
            words = _says("The model gets other samples, or gets them in another order.")
            for part in ("squares", "pattern"):
                yield self._series(f"{name} {part}", kind, "data", words, is_padded_alike.astype(float))  # type: ignore[arg-type]
        for name in ("labels sum", "labels squares"):
            yield from self._where_both_have(name, "data", _says(OTHER_LABELS))
        yield self._series("evaluating", "exact", "forward", self._lists("has {} in evaluation mode"))
        yield self._series("dropout", "exact", "forward", self._lists("has dropout at the rate {}"))
        is_same_size = np.equal(*self._both("outputs count")).astype(float)
        yield self._series("loss", "computed", "forward", _is("The loss"))
        for part in ("squares", "pattern"):
            words = _says("The model's output differs.")
            yield self._series(f"outputs {part}", "computed", "forward", words, is_same_size)
        if self._is_cut_alike:
            words = _says("The loss differs for the same outputs, so its targets or its formula do.")
            yield self._series("stand-in loss", "computed", "forward", words)
        yield self._series("frozen", "exact", "backward", self._lists("has frozen {}"))
        words = _is("The count of samples whose gradients have added up since they were zeroed")
        yield from self._where_both_have("held", "backward", words)
        yield self._series("limit", "exact", "backward", _is("The limit that the gradients are clipped to"))
        yield self._series("gradients", "computed", "backward", _is("The norm of the gradients"))
        if all("gradients pattern" in each.series for each in (self._expected, self._actual)):
            words = _says("The gradients have the same norm, but another direction.")
            yield self._series("gradients pattern", "computed", "backward", words)
        yield self._series("updates", "exact", "optimizer", _is("The count of optimizers that update"))
        for name in (each for each in self._expected.series if each in self._actual.series):
            kind, _, setting = name.partition(" ")
            if kind in ("setting", "mean"):
                subject = setting if kind == "setting" else f"Averaged over the weights, {setting}"
                yield self._series(name, "exact", "optimizer", _is(subject))
            elif kind == "count":
                yield from self._where_both_have(name, "optimizer", _is("The optimizer's count of steps"))
        yield self._series("update", "computed", "optimizer", _is("The norm of the update"))
        yield self._series("weights", "computed", "optimizer", _is("The norm of the weights", 12))

    def _where_both_have(self, name: str, phase: Phase, words: Words) -> Iterator[Track]:
        """For what the probe does not find in every way of writing it."""
        if name in self._expected.series and name in self._actual.series:
            yield self._series(name, "exact", phase, words, np.logical_and(*self._both(name)).astype(float))

    def _lists(self, template: str) -> Words:
        known = self._expected.words | self._actual.words

        def words(*codes: float) -> str:
            old, new = (set(known.get(f"{code:.0f}", [])) for code in codes)
            sides = [(who, names) for who, names in (("this", new - old), ("the other", old - new)) if names]
            said = [f"Only {who} side {template.format(listed(sorted(names)))}." for who, names in sides]
            return " ".join(said) or f"At other steps it {template.format('some')}."

        return words

    def length(self) -> Track:
        old, new = self._expected, self._actual
        shorter = min(old, new, key=lambda each: (each.steps, each.end == "finished"))
        differs = old.steps != new.steps and shorter.end == "finished"
        text = lengths(*((each.steps, each.end == "finished") for each in (old, new)))
        places, errors = np.array([shorter.steps + _AT_THE_END]), np.array([float(differs)])
        return Track(LENGTH, "exact", None, places, errors, lambda _: [text])

    def of_pauses(self) -> Iterator[Track]:
        found: dict[tuple[str, Kind, Phase], list[tuple[float, float, list[str]]]] = {}
        actual = {each.after: each for each in self._actual.pauses}
        for old in (each for each in self._expected.pauses if each.after in actual):
            for name, kind, error, words in differences_in(
                old, actual[old.after], self._is_cut_alike, not self._expected.steps
            ):
                phase: Phase = "saving" if name.startswith("saved") else "validation"
                found.setdefault((name, kind, phase), []).append((old.after + _IN_THE_PAUSE, error, words))
        for key, rows in found.items():
            places, errors, texts = zip(*rows, strict=True)
            yield Track(*key, np.array(places), np.array(errors), texts.__getitem__)
