"""Follows each NaN and infinity back to the operator that made it."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from .listing import Listing, readable

_BIRTH = "_samestep_birth"
# A mask is meant to hold infinities.
_FILLING = re.compile(r"fill|full|where|scalar_tensor|lift_fresh|\.tri[ul]|pad")
_MEANT = {"is_meant": True}
_RESULTS = ("loss", "gradient", "weight", "output")


class Births(Listing):
    """Lists only the results that are not finite, each as the operator where that began."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: dict[str, Any] | None = None

    def run(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        inputs = [each for each in readable([args, kwargs]) if each.is_floating_point()]
        # An operator in place overwrites what would show its cause.
        before = [each.clone() for each in inputs] if op._schema.is_mutable else inputs
        result, place = op(*args, **kwargs), self.place_of_operator()
        written = readable(args[:1] if result is None else result)
        # A worker's batch is laid over its shared memory.
        for tensor in () if "empty" in name or name == "aten.set_" else written:
            if tensor.is_floating_point() and not bool(tensor.isfinite().all()):
                birth = self._birth(name, place, tensor, [*zip(inputs, before)], args)
                setattr(tensor.untyped_storage(), _BIRTH, birth)
        return result

    def _birth(self, name: str, place: Any, result: Any, inputs: list[Any], args: Any) -> dict[str, Any]:
        is_nan, known = bool(result.isnan().any()), []
        for tensor, values in (each for each in inputs if not bool(each[1].isfinite().all())):
            known.append(
                getattr(tensor.untyped_storage(), _BIRTH, None) or self._from_outside(tensor, values, place)
            )
        if real := [each for each in known if each is not _MEANT]:
            return min(real, key=lambda each: (each["is_nan"] != is_nan, each["number"]))
        is_given = any(isinstance(each, float) and math.isinf(each) for each in args)
        if not is_nan and (known or is_given or _FILLING.search(name)):
            return _MEANT
        words = _cause(name, [values for _, values in inputs], result, args)
        self._latest = self._entry(name, place, words, is_nan, result)
        return self._latest

    def _from_outside(self, tensor: Any, values: Any, place: Any) -> dict[str, Any]:
        """It was made by NumPy, by a worker, by another rank, or long ago."""
        count = int(values.isnan().sum())
        if not count and (not values.isposinf().any() and values.isneginf().float().mean() > 0.1):
            return _MEANT
        rows = (~values.isfinite()).reshape(len(values) if values.dim() else 1, -1).any(1)
        what = f"{count:,} NaN" if count else f"{int(values.isinf().sum()):,} infinite"
        words = (
            f"A tensor of shape {tuple(values.shape)} has {what}, in {int(rows.sum())} of {len(rows)} rows."
        )
        birth = self._entry("", place, words, bool(count), values) | {"count": count}
        setattr(tensor.untyped_storage(), _BIRTH, birth)
        return birth

    def _entry(self, name: str, place: Any, words: str, is_nan: bool, tensor: Any) -> dict[str, Any]:
        return {**self.entry("birth", name, place), "note": words, "is_nan": is_nan, "size": tensor.numel()}

    def add(self, kind: str, name: str, tensors: Any, sources: Any = None, place: Any = None) -> int | None:
        for tensor in readable(tensors) if kind in _RESULTS else ():
            is_sound = ~tensor.isnan() if kind == "output" and tensor.dim() else tensor.isfinite()
            if not bool(is_sound.all()):
                birth = getattr(tensor.untyped_storage(), _BIRTH, None) or self._from_outside(
                    tensor, tensor, {}
                )
                if birth is _MEANT:
                    birth = self._entry(
                        "", self.place(), "A value that a mask has set to infinity gets there.", False, tensor
                    )
                self.entries.append({**birth, "reaches": kind})
        return None

    def last_words(self) -> list[dict[str, Any]]:
        """A script may stop, or print a NaN, without a backward."""
        return [{**self._latest, "reaches": "nothing"}] if self._latest else []


def _cause(name: str, inputs: list[Any], result: Any, args: Any) -> str:
    """What in the inputs made the result so."""
    bad, short = ~result.isfinite(), name.rpartition(".")[2].removeprefix("_foreach_").strip("_")
    alike = [each for each in inputs if _fits(each, result)]
    if short in ("div", "addcdiv", "reciprocal", "remainder", "fmod"):
        divisor = (
            args[1] if short == "div" and isinstance(args[1], (int, float)) else alike[-1] if alike else 1
        )
        if (zeros := torch.as_tensor(divisor == 0)).any():
            return f"The divisor is 0{_share(zeros)}."
    first = alike[0] if alike else inputs[0] if inputs else result
    if not first.numel():
        return "Its input is empty."
    if short.startswith(("std", "var")) and first.numel() == result.numel():
        return "It gets a single value, whose deviation is not defined."
    if "softmax" in short and "backward" not in short and (rows := first.isneginf().all(args[1])).any():
        return f"A mask hides all of {int(rows.sum()):,} of the {rows.numel():,} rows of its input."
    if "nll_loss" in short and "backward" not in short and bool((args[1] == args[4]).all()):
        return f"All {args[1].numel():,} labels are ignored, so it takes the mean of nothing."
    for pattern, words, is_outside in _DOMAINS if first.shape == bad.shape else ():
        # A negative number's square can only overflow.
        outside = is_outside(first) & (result.isnan() if words == "negative" else bad)
        if re.fullmatch(pattern, short) and outside.any():
            return f"Its input is {words}{_share(outside)}."
    if any(each.isinf().any() for each in inputs):
        return f"It meets the infinities of a mask, and its result is NaN{_share(bad)}."
    largest = max((float(each.abs().max()) for each in inputs if each.numel()), default=0)
    if result.isinf().any():
        limit = f"{str(result.dtype).removeprefix('torch.')} ends at {torch.finfo(result.dtype).max:.5g}"
        return f"It overflows{_share(bad)}: its inputs reach {largest:.3g}, and {limit}."
    return f"Its inputs are finite and reach {largest:.3g}. Its result is NaN{_share(bad)}."


_DOMAINS: list[tuple[str, str, Any]] = [
    (r"log(2|10)?|sqrt|rsqrt|pow", "negative", lambda values: values < 0),
    (r"log(2|10)?|rsqrt|pow", "0", lambda values: values == 0),
    (r"log1p", "-1 or less", lambda values: values <= -1),
    (r"acos|asin|atanh", "not between -1 and 1", lambda values: values.abs() >= 1),
]


def _fits(tensor: Any, result: Any) -> bool:
    pairs = zip(tensor.shape[::-1], result.shape[::-1])
    return tensor.dim() <= result.dim() and all(own in (1, other) for own, other in pairs)


def _share(chosen: Any) -> str:
    if chosen.numel() == 1:
        return ""
    rows = chosen.reshape(len(chosen), -1).any(1)
    return f" in {int(rows.sum()):,} of {len(rows):,} rows"
