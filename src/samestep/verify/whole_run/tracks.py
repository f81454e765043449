"""Sets two courses side by side. A track is one thing that they should share, and its errors."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from samestep.records.course import Course, Figure, Pause, Sums, Validation
from samestep.records.double import Array
from samestep.verify.double.mathematics import CLEAR
from samestep.verify.models import Phase

Kind = Literal["told", "computed", "reported"]
"""What the script tells the arithmetic, what that computes, or what the script prints or saves of it."""
Words = Callable[[float, float], str]
"""Gets the expected value and the actual one."""

LENGTH = "length"
# A pause comes between its step and the next. The end of a run comes before its last pause.
_AT_THE_END, _IN_THE_PAUSE = 0.25, 0.5
_MOST_NAMES = 3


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

    def first_over(self, limit: float) -> float:
        """The place of the first error beyond the limit, or infinity."""
        return float(self.places[self.errors > limit].min(initial=math.inf))

    def before(self, place: float) -> "Track":
        count = int(np.searchsorted(self.places, place))
        return dataclasses.replace(self, places=self.places[:count], errors=self.errors[:count])


def common_steps(expected: Course, actual: Course) -> Array:
    """The last step of each block that both reached."""
    edges = actual.last_steps if expected.edges is None else expected.edges
    return edges[edges <= min(expected.steps, actual.steps)]


def tracks(expected: Course, actual: Course) -> list[Track]:
    """In the order in which things happen in a step."""
    sides = _Sides(expected, actual)
    return [*sides.of_steps(), sides.length(), *sides.of_pauses()]


def _relative(old: Array, new: Array, floor: float) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        errors = np.abs(new - old) / np.fmax(np.fmax(np.abs(old), np.abs(new)), floor)
    is_same = (old == new) | (np.isnan(old) & np.isnan(new))
    return np.where(is_same, 0.0, np.nan_to_num(errors, nan=1.0))


def apart(old: Sums, new: Sums) -> float:
    """The relative distance of the tensors behind two sums."""
    size = math.sqrt(max(old[2], new[2])) or 1.0
    values = np.array([[own[1] / size, own[2] / size**2] for own in (old, new)])
    return float(_relative(values[0], values[1], 1.0).max())


def _is(subject: str, digits: int = 9) -> Words:
    return lambda old, new: f"{subject} is {new:.{digits}g}, not {old:.{digits}g}."


def _says(text: str) -> Words:
    return lambda _, __: text


class _Sides:
    def __init__(self, expected: Course, actual: Course) -> None:
        self._expected, self._actual, self._edges = expected, actual, common_steps(expected, actual)
        self._is_cut_alike = expected.shapes == actual.shapes

    def _both(self, name: str) -> tuple[Array, Array]:
        return self._expected.values(name, self._edges), self._actual.values(name, self._edges)

    def _series(self, name: str, kind: Kind, phase: Phase, words: Words, where: Array | None = None) -> Track:
        old, new = self._both(name)
        sizes = np.abs(old[np.isfinite(old) & (old != 0)])
        floor = 1.0 if name.endswith("pattern") else 1e-3 * float(np.median(sizes)) if sizes.size else 0.0
        errors = _relative(old, new, floor) * (1 if where is None else where)
        return Track(name, kind, phase, self._edges, errors, lambda i: [words(old[i], new[i])])

    def of_steps(self) -> Iterator[Track]:
        words = _says("Its forward uses other weights or buffers, although the last update agreed.")
        yield self._series("used weights", "computed", "optimizer", words)
        yield self._series("samples", "told", "data", _is("The count of samples that lead to the update"))
        for name, kind in (("whole", "told"), ("real", "computed")):
            # Other micro-batches are padded to other lengths.
            is_padded_alike = np.equal(*self._both(f"{name} count")) | self._is_cut_alike
            words = _says("The model gets other samples, or gets them in another order.")
            for part in ("squares", "pattern"):
                yield self._series(f"{name} {part}", kind, "data", words, is_padded_alike.astype(float))  # type: ignore[arg-type]
        yield self._series("evaluating", "told", "forward", self._lists("has {} in evaluation mode"))
        yield self._series("dropout", "told", "forward", self._lists("has dropout at the rate {}"))
        is_same_size = np.equal(*self._both("outputs count")).astype(float)
        yield self._series("loss", "computed", "forward", _is("The loss"))
        for part in ("squares", "pattern"):
            words = _says("The model's output differs.")
            yield self._series(f"outputs {part}", "computed", "forward", words, is_same_size)
        if self._is_cut_alike:
            words = _says("The loss differs for the same outputs, so its targets or its formula do.")
            yield self._series("stand-in loss", "computed", "forward", words)
        yield self._series("frozen", "told", "backward", self._lists("has frozen {}"))
        yield self._series("limit", "told", "backward", _is("The limit that the gradients are clipped to"))
        yield self._series("gradients", "computed", "backward", _is("The norm of the gradients"))
        yield self._series("updates", "told", "optimizer", _is("The count of optimizers that update"))
        for name in (each for each in self._expected.series if each in self._actual.series):
            kind, _, setting = name.partition(" ")
            if kind in ("setting", "mean"):
                subject = setting if kind == "setting" else f"Averaged over the weights, {setting}"
                yield self._series(name, "told", "optimizer", _is(subject))
        yield self._series("update", "computed", "optimizer", _is("The norm of the update"))
        yield self._series("weights", "computed", "optimizer", _is("The norm of the weights", 12))

    def _lists(self, template: str) -> Words:
        known = self._expected.words | self._actual.words

        def words(*codes: float) -> str:
            old, new = (set(known.get(f"{code:.0f}", [])) for code in codes)
            sides = [(who, names) for who, names in (("this", new - old), ("the other", old - new)) if names]
            said = [f"Only {who} side {template.format(_listed(sorted(names)))}." for who, names in sides]
            return " ".join(said) or f"At other steps it {template.format('some')}."

        return words

    def length(self) -> Track:
        old, new = self._expected, self._actual
        shorter = min(old, new, key=lambda each: (each.steps, each.end == "finished"))
        differs = old.steps != new.steps and shorter.end == "finished"
        here, there = (
            f"{'' if each.end == 'finished' else 'at least '}{each.steps:,}" for each in (new, old)
        )
        text = f"It takes {here} steps, and the other side takes {there}."
        places, errors = np.array([shorter.steps + _AT_THE_END]), np.array([float(differs)])
        return Track(LENGTH, "told", None, places, errors, lambda _: [text])

    def of_pauses(self) -> Iterator[Track]:
        found: dict[tuple[str, Kind, Phase], list[tuple[float, float, list[str]]]] = {}
        actual = {each.after: each for each in self._actual.pauses}
        for old in (each for each in self._expected.pauses if each.after in actual):
            for name, kind, error, words in self._in_pause(old, actual[old.after]):
                phase: Phase = "optimizer" if name.startswith("saved") else "validation"
                found.setdefault((name, kind, phase), []).append((old.after + _IN_THE_PAUSE, error, words))
        for key, rows in found.items():
            places, errors, texts = zip(*rows, strict=True)
            yield Track(*key, np.array(places), np.array(errors), texts.__getitem__)

    def _in_pause(self, old: Pause, new: Pause) -> Iterator[tuple[str, Kind, float, list[str]]]:
        is_complete = old.is_complete and new.is_complete
        if (a := old.validation) and (b := new.validation):
            words = ["It validates on other samples, or on samples that were prepared otherwise."]
            if is_complete and (a.whole[0], a.real[0]) == (b.whole[0], b.real[0]):
                yield "validation whole", "told", apart(a.whole, b.whole), words
                yield "validation real", "computed", apart(a.real, b.real), words
            yield from _outputs(a, b)
            is_computed = (a.calls, b.calls) == (a.computed_calls, b.computed_calls)
            if is_complete and (is_computed or self._is_cut_alike):
                for name in (each for each in old.figures if each in new.figures):
                    if old.figures[name].is_certain or self._is_cut_alike or not self._expected.steps:
                        yield (
                            f"figure {name}",
                            "reported",
                            *_figure(name, old.figures[name], new.figures[name]),
                        )
        for name in (each for each in old.saved if each in new.saved and is_complete):
            error = _nearest(old.saved[name], new.saved[name], 0)[0]
            part = name.rpartition(" (")[0]
            yield f"saved {name}", "reported", error, [f"It saves other values{part and f' under {part!r}'}."]


def _outputs(old: Validation, new: Validation) -> Iterator[tuple[str, Kind, float, list[str]]]:
    counts = [(each.computed_inputs[0], each.outputs[0]) for each in (old, new)]
    if (
        not old.computed_calls
        or counts[0] != counts[1]
        or apart(old.computed_inputs, new.computed_inputs) > CLEAR
    ):
        return
    has_scalars = old.scalars[0] == new.scalars[0] > 0 and old.computed_calls == new.computed_calls
    errors = [apart(old.outputs, new.outputs)] if old.outputs[0] else []
    errors += [apart(old.scalars, new.scalars)] if has_scalars else []
    words = [f"For the same inputs, the model's outputs are off by {max(errors, default=0):.1e}."]
    if len(old.weights) == len(new.weights) and not np.allclose(old.weights, new.weights, 1e-11, 0):
        words.append("It uses other weights or buffers, as with another EMA.")
    if old.evaluating != new.evaluating:
        words.append(f"In evaluation mode: {_listed(new.evaluating)}, not {_listed(old.evaluating)}.")
    if old.dropout != new.dropout:
        words.append(f"Its dropout rates there are {_listed(new.dropout)}, not {_listed(old.dropout)}.")
    if errors:
        yield "validation outputs", "computed", max(errors), words


def _figure(name: str, old: Figure, new: Figure) -> tuple[float, list[str]]:
    error, expected, actual = _nearest(old.values, new.values, max(old.unit, new.unit))
    return error, [f"It reports {name} as {actual:.9g}, not {expected:.9g}."]


def _nearest(old: list[float], new: list[float], unit: float) -> tuple[float, float, float]:
    """The error and the two values. If a side has more values, a last one must be among the other's."""

    def error(a: float, b: float) -> tuple[float, float, float]:
        is_rounded = unit < 1 and abs(a - b) < 1.01 * unit
        return 0.0 if is_rounded else float(_relative(np.array(a), np.array(b), 0)), a, b

    if len(old) == len(new):
        return max(map(error, old, new))
    return min([*(error(each, new[-1]) for each in old), *(error(old[-1], each) for each in new)])


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if names[_MOST_NAMES:] else ""
    return ", ".join(names[:_MOST_NAMES]) + more or "none"
