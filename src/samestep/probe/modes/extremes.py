"""Tells how far a batch lies beyond those of the computed steps: in its shape, padding, ids or magnitude."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch

from ..tensors import is_plain, is_small

_HUGE = 1e30
_IS_POSITIVE = (0).__lt__
_MOST_IDS = 1 << 20
# An id that no computed step had is a surprise only where such ids are this many steps apart.
_RARE_STEPS, _OF_A_RARE_ID = 8, 0.5


class _Field:
    """What the computed steps had in one place of their batches."""

    def __init__(self, measures: list[float]) -> None:
        self.lows, self.highs = measures, measures
        self._known: Any = None
        """For each id, whether it has come."""
        self._complete, self._last_unknown = -1, 0
        """All ids up to this one have come, and the last step that had a new one."""

    def surprise(self, measures: list[float]) -> float:
        most = 0.0
        # That the largest value is smaller than ever is no surprise, nor is a large smallest one.
        measures = [max(measures[0], self.highs[0]), min(measures[1], self.lows[1]), *measures[2:]]
        for value, low, high in zip(measures, self.lows, self.highs):
            if not low <= value <= high:
                most = max(most, max(low - value, value - high) / (high - low) if high > low else math.inf)
        return most

    def has_rare_id(self, ids: Any, largest: int, step: int) -> bool:
        if largest <= self._complete or bool(self._table(ids, largest)[ids.clamp(min=0)].all()):
            return False
        last, self._last_unknown = self._last_unknown, step
        return step - last >= _RARE_STEPS

    def add(self, measures: list[float], ids: Any, largest: int) -> None:
        self.lows, self.highs = [*map(min, self.lows, measures)], [*map(max, self.highs, measures)]
        if ids is not None and largest > self._complete:
            self._table(ids, largest)[ids.clamp(min=0)] = True
            self._complete = int(self._known.cumprod(0).sum()) - 1

    def _table(self, ids: Any, largest: int) -> Any:
        known = ids.new_ones(1, dtype=torch.bool) if self._known is None else self._known.to(ids.device)
        if largest >= len(known):
            known = torch.cat([known, known.new_zeros(largest + 1 - len(known))])
        self._known = known
        return known


class Extremes:
    def __init__(self) -> None:
        self._fields: dict[Any, _Field] = {}
        self._noted: dict[int, Any] = {}
        """This step's tensors. One that a loader has handed over need not be measured again at the model."""

    def note(self, name: Any, tensor: Any, step: int, takes: Any) -> None:
        """`takes` gets the surprise, and says whether the step is computed.

        That is the distance from the range so far, as a share of the range. It is NaN for a tensor with one.
        """
        if id(tensor) in self._noted or not (is_plain(tensor) and tensor.dim() and tensor.numel()):
            return
        if (
            tensor.is_meta
            or tensor.is_quantized
            or (tensor.element_size() == 1 and tensor.is_floating_point())
        ):
            return
        self._noted[id(tensor)] = tensor
        measures = _measures(tensor)
        place = name, len(measures), tensor.dtype
        if math.isnan(largest := measures[0]):
            takes(math.nan)
            return
        ids = tensor if tensor.dtype in (torch.int64, torch.int32) and 0 <= largest < _MOST_IDS else None
        field = self._fields.get(place) or self._fields.setdefault(place, _Field(measures))
        surprise = field.surprise(measures)
        if ids is not None and field.has_rare_id(ids, int(largest), step):
            surprise = max(surprise, _OF_A_RARE_ID)
        if takes(surprise):
            field.add(measures, ids, int(largest))

    def step_ends(self) -> None:
        self._noted.clear()


def _measures(tensor: Any) -> list[float]:
    """The largest and the smallest value, the shape, and the fullest and the emptiest sample."""
    shape, is_float = tensor.shape, tensor.is_floating_point()
    rows = tensor if len(shape) == 2 else tensor.reshape(shape[0] if shape[1:] else 1, -1)
    # Padding and ignored labels are mostly zero or negative, or else move the sum.
    if is_small(rows):
        own = rows.tolist()
        sizes = [[*itertools.starmap(math.hypot, own)] if is_float else [*map(sum, own)]]
        high, low = max(map(max, own)), min(map(min, own))
        high = math.nan if is_float and any(map(math.isnan, map(sum, own))) else high
        sizes += [] if is_float else [[sum(map(_IS_POSITIVE, each)) for each in own]]
    else:
        rows = rows if is_float or rows.dtype in (torch.int64, torch.int32, torch.uint8) else rows.long()
        sums = [torch.linalg.vector_norm(rows, dim=1)] if is_float else [rows.sum(1), (rows > 0).sum(1)]
        sizes, (low, high) = [each.tolist() for each in sums], map(float, torch.aminmax(rows))
    found = [high, low, *shape]
    for each in sizes:
        found += min(each), max(each), sum(each)
    # A mask holds infinities.
    return found if math.isfinite(sum(found)) else [max(min(each, _HUGE), -_HUGE) for each in found]
