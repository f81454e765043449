"""Chooses how one kernel is computed: by its mathematics, or else in the widest dtypes that are right.

The lack of an error proves nothing. So each choice is checked against the kernel in its ordinary dtypes.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from ..modes.width import WIDE
from ..precision import FP32, bits_of
from .calls import Application, Call, Outcome, Prepare, is_dense, is_quantized
from .known import Known, guesses

_MOST_CHECKS = 8
"""A kernel's first calls with other shapes are tried in each dtype."""
_AGREES_UNITS, _AGREES = 8, 1e-4
"""A wider dtype is right if its results are this close to the ordinary one's. Garbage is far off."""
_RESEMBLES = 0.1
_ROOM = 2
"""flash-attention's own tests allow twice the error of plain torch in the same dtype."""
_LEAST_ERROR = 4e-6
"""Fast exponentials and long sums in float32 reach this."""


class Kernel:
    def __init__(self, name: str, own: list[Any] | None) -> None:
        """`own` are the dtypes that the ordinary run gives it, if that was seen."""
        self.name, self._own, self._rung = name, own, 0
        self._checked: set[Any] = set()
        self._known: dict[Any, Known | None] = {}
        self.bits = FP32
        """Of the coarsest dtype that it has computed in here."""
        self.own_bits = min(map(bits_of, own or [torch.float32]))
        self.has_floor = self.is_quantized = False
        """Whether a result of its own was used, and whether it holds numbers in 8 bits or fewer."""
        self._resembles: str | None = None
        self._errors: dict[str, dict[str, Any]] = {}

    def describe(self) -> dict[str, Any]:
        facts = {
            name: getattr(self, name) for name in ("name", "bits", "own_bits", "has_floor", "is_quantized")
        }
        return {**facts, "resembles": self._resembles, "errors": [*self._errors.values()]}

    def compute(self, call: Call, dithers: bool, known: Known | None = None) -> tuple[Outcome, Known | None]:
        """The outcome, and the mathematics if that gave it. For a backward, `known` is its forward's.

        With `dithers`, the inputs move by about a rounding unit. That shows how much their rounding matters.
        """
        ladder, ordinary = self._ladder(call), None
        self.is_quantized |= any(map(is_quantized, call.values))
        shapes = tuple(each.shape for each in call.values if is_dense(each))
        if self._own and shapes not in self._checked and len(self._checked) < _MOST_CHECKS:
            self._checked.add(shapes)
            ordinary = self._check(call, ladder)
        prepare = functools.partial(_dithered, self.bits) if dithers else _as_it_is
        outcome, dtypes = self._first_that_runs(call, ladder, prepare)
        self.bits = min(self.bits, outcome.bits(), *map(bits_of, dtypes))
        if isinstance(call, Application) and call.gradients is None and not self.is_quantized:
            known = self._recognise(call, outcome, dtypes)
        if known and isinstance(call, Application) and set(call.gradients or [0]) == {0}:
            self._resembles = known.name
            with _tried():
                exact = call.run(ladder[0], _as_it_is, known.compute)
                fits = self._fits(call, outcome, exact, dtypes, prepare, known)
                if ordinary or (self._own and not (fits or self.has_floor)):
                    ordinary = ordinary or call.run(ladder[-1], _as_it_is)
                    self._measure(call, ordinary, ladder[-1], known, fits and dtypes != ladder[-1])
                if fits:
                    return Outcome(outcome.tensors | exact.tensors, outcome.finish), known
        self.has_floor = True
        return outcome, None

    def _ladder(self, call: Call) -> list[list[Any]]:
        """The dtypes to try, from the widest. None is narrower than the ordinary run's, which could crash."""
        own = self._own or [torch.bfloat16] * len(call.slots)
        rungs = [
            call.wide_dtypes,
            [torch.promote_types(each, torch.float32) for each in own],
            # float16 has three more bits. Only a function's gradients can be scaled into its range.
            [
                torch.float16 if each == torch.bfloat16 and (call.is_function or not self._own) else each
                for each in own
            ],
            own,
        ]
        return [*map(list, dict.fromkeys(map(tuple, rungs)))]

    def _check(self, call: Call, ladder: list[list[Any]]) -> Outcome:
        """Moves down to the first rung that agrees with the last, and returns the outcome of that one."""
        own = ladder[-1]
        ordinary = call.run(own, _as_it_is)
        self.own_bits, last = min(self.own_bits, ordinary.bits()), len(ladder) - 1
        if any(map(is_quantized, ordinary.results().values())):  # Its codes must be the ordinary run's.
            self.is_quantized, self._rung = True, last
        limit = max(_AGREES, _AGREES_UNITS * 2.0**-self.own_bits)
        while self._rung < last:
            with _tried():
                wider = call.run(ladder[self._rung], _rounded(own, _as_it_is))
                if max(wider.errors(ordinary).values(), default=0) <= limit:
                    self.bits = min(self.bits, wider.bits(), *map(bits_of, ladder[self._rung]))
                    return ordinary
            self._rung += 1
        self.bits = self.own_bits
        return ordinary

    def _first_that_runs(self, call: Call, ladder: list[list[Any]], prepare: Prepare) -> tuple[Outcome, Any]:
        for dtypes in ladder[self._rung : -1]:
            with _tried():
                outcome = call.run(dtypes, prepare)
                halves = [each for each in outcome.results().values() if each.dtype == torch.float16]
                if torch.float16 not in dtypes or all(each.isfinite().all() for each in halves):
                    return outcome, dtypes
                continue  # It has overflowed in this call.
            self._rung += 1
        return call.run(ladder[-1], prepare), ladder[-1]

    def _recognise(self, call: Application, outcome: Outcome, dtypes: list[Any]) -> Known | None:
        options = repr([each for each in call.values if isinstance(each, (bool, float)) or each is None])
        if options not in self._known and len(self._known) < _MOST_CHECKS and "output" in outcome.tensors:
            found: list[tuple[float, Known | None]] = [(_RESEMBLES, None)]
            for guess in guesses(call.values):
                with _tried():
                    exact = call.run(call.wide_dtypes, _rounded(dtypes, _as_it_is), guess.compute)
                    found.append((outcome.errors(exact)["output"], guess))
            self._known[options] = min(found, key=lambda each: each[0])[1]
        return self._known.get(options)

    def _fits(
        self, call: Application, outcome: Outcome, exact: Outcome, dtypes: Any, prepare: Prepare, known: Known
    ) -> bool:
        """Whether the kernel is as close to the mathematics as plain torch is. Each call must show that."""
        unit = max(_LEAST_ERROR, 2.0**-self.bits)
        if not outcome.tensors.keys() <= exact.tensors.keys() and call.gradients:
            return False
        if max(outcome.errors(exact).values()) <= unit and max(_biases(outcome, exact).values()) <= unit / 2:
            return True
        truth = call.run(call.wide_dtypes, _rounded(dtypes, prepare), known.compute)
        plain = call.run(dtypes, prepare, known.compute)
        chances = _chances(plain, truth)
        for measure, least in ((Outcome.errors, unit), (_biases, unit / 2)):
            own, usual = measure(outcome, truth), measure(plain, truth)
            # A sum of few terms that cancel can have any bias, but never more than its error.
            if any(own[name] > max(least, _ROOM * usual[name], chances[name]) for name in own):
                return False
        return True

    def _measure(self, call: Application, own: Outcome, dtypes: Any, known: Known, is_sure: bool) -> None:
        """Keeps each tensor's worst error in the ordinary dtypes, beside plain torch's."""
        truth = call.run(call.wide_dtypes, _rounded(dtypes, _as_it_is), known.compute)
        plain = call.run(dtypes, _as_it_is, known.compute)
        plain.tensors = {
            name: each.to(own.tensors.get(name, each).dtype) for name, each in plain.tensors.items()
        }
        usual = plain.errors(truth)
        for name, error in own.errors(truth).items():
            found = {"tensor": name, "error": error, "plain": usual[name], "is_sure": is_sure}
            self._errors[name] = max(self._errors.get(name, found), found, key=_excess)


def _excess(found: dict[str, Any]) -> float:
    return float(found["error"] / max(found["plain"], _LEAST_ERROR))


def _biases(outcome: Outcome, truth: Outcome) -> dict[str, float]:
    """The part of each error that is a wrong factor. Rounding averages out of it, so it shows a small one."""
    found = {}
    for name, right in truth.tensors.items():
        error = outcome.tensors.get(name, right * 0).to(right.dtype) - right
        found[name] = float(((error * right).sum() / right.square().sum()).abs().nan_to_num(0))
    return found


def _chances(plain: Outcome, truth: Outcome) -> dict[str, float]:
    errors = plain.errors(truth).items()
    return {name: 4 * error / math.sqrt(max(1, truth.tensors[name].numel())) for name, error in errors}


@contextlib.contextmanager
def _tried() -> Iterator[None]:
    """Ignores a refusal. A lack of memory is none: it must reach the launcher."""
    try:
        yield
    except Exception as error:
        if lacks_memory(error):
            raise


def lacks_memory(error: BaseException) -> bool:
    return isinstance(error, (MemoryError, torch.cuda.OutOfMemoryError)) or "allocate memory" in str(error)


def _as_it_is(tensor: Any, slot: int) -> Any:
    return tensor


def _rounded(dtypes: list[Any], prepare: Prepare) -> Prepare:
    """A gradient has no slot, and takes the coarsest of the dtypes."""
    coarsest = min(dtypes, key=bits_of)
    return lambda tensor, slot: (
        prepare(tensor, slot).to(dtypes[slot] if slot >= 0 else coarsest).to(WIDE.dtype)
    )


def _dithered(bits: int, tensor: Any, slot: int) -> Any:
    """By each value and not at random, so that replicas stay equal. A mask's lowest number stays."""
    moved = tensor * (1 + 2.0 ** -min(bits + 1, FP32 - 1) * (7919 * tensor.frexp().mantissa).sin())
    return moved.where(tensor.abs() < 1e30, tensor)
