"""Finds where a difference began, in two sides' lists of what they computed in one step.

Tensors are matched by their values, never by names. So the sides may be written in any way: the search goes
back from a result that differs, and stops at each tensor that the other side has too.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from samestep.records.look import Entry, Kind
from samestep.verify.models import Finding, Origin, Phase

_MOVING = re.compile(r"cat$|stack|clone|copy|repeat|pad$|index_put|scatter|where|full|zeros|scalar_tensor")
_RESULTS: dict[Phase, tuple[Kind, ...]] = {
    "data": ("input", "labels"),
    "forward": ("loss", "output"),
    "backward": ("gradient",),
    "optimizer": ("weight",),
    "validation": ("input", "output"),
    "saving": ("saved",),
}


@dataclass(frozen=True)
class Place:
    phase: Phase
    origin: Origin | None = None
    tensor: str | None = None
    saved_file: str | None = None
    layer: str | None = None
    """The first whose output differs."""
    words: list[str] = field(default_factory=list)

    def added_to(self, found: Finding) -> Finding:
        """What the finding has said already is not said again."""
        says_layer = self.layer and found.tensor in (None, "loss")
        words = [f"{self.layer} is the first layer whose output differs."] if says_layer else []
        update = {"origin": self.origin or found.origin, "saved_file": self.saved_file or found.saved_file}
        tensor = self.tensor or (self.layer if says_layer else found.tensor)
        return found.with_details(*words, *self.words).model_copy(update=update | {"tensor": tensor})


class Looks:
    def __init__(self, expected: list[Entry], actual: list[Entry], limit: float) -> None:
        """Sums that are closer than `limit` are the same."""
        self._expected, self._actual, self._limit = expected, actual, limit
        known = np.array(sorted(each.moments[::-1] for each in expected)).reshape(-1, 2)
        self._squares, self._sums = known.T
        self._numbered = {each.number: each for each in actual}
        self._named: dict[tuple[Kind, str], list[Entry]] = defaultdict(list)
        for each in (own for own in expected if own.order is not None):
            self._named[each.kind, each.name].append(each)

    def _differs(self, entry: Entry) -> bool:
        (total, squares), limit = entry.moments, self._limit
        near = slice(
            *np.searchsorted(
                self._squares, [squares * (1 - limit), np.nextafter(squares * (1 + limit), np.inf)]
            )
        )
        if not np.any(np.abs(self._sums[near] - total) <= limit * math.sqrt(squares * entry.size)):
            return True
        return self._is_reordered(entry)

    def _is_reordered(self, entry: Entry) -> bool:
        """Whether the other side has tensors of this role, name and shape, and none with these values."""
        orders = [
            each.order or 0 for each in self._named[entry.kind, entry.name] if each.shape == entry.shape
        ]
        return bool(orders) and not np.isclose(orders, entry.order or 0, self._limit, 0).any()

    def _differing(self, *kinds: Kind) -> list[Entry]:
        return [each for each in self._actual if each.kind in kinds and self._differs(each)]

    def has_other_labels(self) -> bool:
        """Whether the loss gets other labels, although the models' outputs agree."""
        has_labels = any(each.kind == "labels" for each in self._expected)
        return has_labels and bool(self._differing("labels")) and not self._differing("output")

    def place(self, phase: Phase, of_one_token: bool = False) -> Place:
        """For one token, the sides may give their models quite other inputs."""
        results = self._differing("output") if of_one_token else self._differing(*_RESULTS.get(phase, ()))
        if not (results and self._expected):
            return Place(phase)
        first = results[0]
        chain = self._behind(results if phase in ("backward", "optimizer") else [first], phase)
        # A cache holds all the earlier tokens, and so looks otherwise when it is merely put together.
        computing = [each for each in chain if not (of_one_token and _MOVING.search(each.name))]
        operator = (
            self._first_of(computing or chain) if phase != "optimizer" or self._updates_alike() else None
        )
        origin, words = origin_of(operator) if operator else None, self._about(operator, chain)
        words += self._other_indices() if of_one_token else []
        if first.kind == "saved":
            file, _, name = first.name.partition("\n")
            said = f"The first tensor that differs{file and f' in {file}'} is {name}."
            return Place(phase, origin, name or None, file or None, words=[said] * bool(name) + words)
        if first.kind in ("input", "labels"):
            name, named = self._field(first)
            return Place(phase, origin, name, words=named + words)
        layer = self._first_layer(operator, chain) if phase in ("forward", "validation") else None
        return Place(phase, origin, layer=layer, words=words)

    def _behind(self, results: list[Entry], phase: Phase) -> list[Entry]:
        """The operators that differ, and that these results come from. The earliest is first."""
        begins = next((each.number for each in self._actual if each.kind == "loss"), 0)

        def belongs(entry: Entry) -> bool:
            if phase == "backward":
                return entry.part == "backward" or (entry.number > begins and not entry.module)
            return phase != "optimizer" or entry.part == "optimizer"

        found, seen, waiting = [], set[int](), [number for each in results for number in each.sources]
        while waiting:
            if (number := waiting.pop()) not in seen and (entry := self._numbered.get(number)):
                seen.add(number)
                if belongs(entry) and self._differs(entry):
                    found.append(entry)
                    waiting += entry.sources
        return sorted(found, key=lambda each: each.number)

    def _first_of(self, chain: list[Entry]) -> Entry | None:
        """One whose result is also used to no ill effect, as a mask in another form is, is not at fault."""
        numbers = {each.number for each in chain}
        users = (
            each for each in self._actual if each.kind == "operator" and numbers.intersection(each.sources)
        )
        harmless = {
            number for each in users if _varies(each) and not self._differs(each) for number in each.sources
        }
        return min(
            chain, key=lambda each: (not each.is_float, each.number in harmless, each.number), default=None
        )

    def _updates_alike(self) -> bool:
        """Between other implementations of an optimizer, every operator differs."""
        old, new = (
            {each.name for each in side if each.part == "optimizer"}
            for side in (self._expected, self._actual)
        )
        return len(old ^ new) <= 2

    def _about(self, operator: Entry | None, chain: list[Entry]) -> list[str]:
        if not operator:
            return []
        words = [f"The first operator whose result differs is {_called(operator)}."]
        # Positions and indices are whole numbers, which are often made somewhere else.
        source, own = operator, {each.number: each for each in chain if not each.is_float}
        while earlier := [own[each] for each in source.sources if each in own]:
            source = earlier[0]
        if (source.file, source.line) != (operator.file, operator.line):
            words.append(f"The whole numbers that it gets differ since {_called(source)}.")
        return words

    def _other_indices(self) -> list[str]:
        """For inputs such as a token's position. One small number is often found elsewhere by chance."""
        own = (each for each in self._actual if each.kind == "input" and not each.is_float and each.size == 1)
        if not (entry := next(filter(self._is_reordered, own), None)):
            return []
        source = next(filter(None, map(self._numbered.get, entry.sources)), None)
        lead = f"The model's input {entry.name} is {entry.moments[0]:g} there"
        return [f"{lead}, from {_called(source)}." if source else f"{lead}."]

    def _first_layer(self, operator: Entry | None, chain: list[Entry]) -> str | None:
        numbers = {each.number for each in chain if not operator or each.number >= operator.number}
        layers = self._differing("layer", "output")
        return next((each.name for each in layers if not chain or numbers.intersection(each.sources)), None)

    def _field(self, entry: Entry) -> tuple[str, list[str]]:
        """A name for an input or the labels, and the words for the field of the loader's batch."""
        fields = [*dict.fromkeys(each.name for each in self._differing("field"))]
        every = {each.name for each in self._actual if each.kind == "field"}
        name = "labels" if entry.kind == "labels" else f"input {entry.name}"
        words = [] if entry.kind == "labels" else [f"The model's {name} is the first that differs."]
        if fields and len(fields) < len(every):
            words.append(f"In the loader's batch, only {_fields(fields)}.")
        return name, words


def _fields(names: list[str]) -> str:
    own = [each if each.isdecimal() else repr(each) for each in names]
    return f"the fields {', '.join(own)} differ" if own[1:] else f"field {own[0]} differs"


def _varies(entry: Entry) -> bool:
    total, squares = entry.moments
    return entry.is_float and not math.isclose(total * total, squares * entry.size, rel_tol=1e-9)


def _called(entry: Entry) -> str:
    parts: Iterable[str | None] = (
        entry.name,
        entry.node and f" in {entry.node}",
        entry.file and f", called at {entry.file}:{entry.line}",
    )
    return "".join(filter(None, parts))


def origin_of(entry: Entry) -> Origin:
    return Origin(operator=entry.name or None, module=entry.module, file=entry.file, line=entry.line)
