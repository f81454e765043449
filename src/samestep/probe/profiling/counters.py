"""Counts the work in a trace. Unlike times, the counts are the same in every run."""

from __future__ import annotations

import collections
from typing import Any

from .operators import Operator
from .places import Place

# What a loader's workers hand over, and when, differs from run to run.
_NOT_COUNTED = ("probe", "compiling", "data")
# With these a script reads a tensor's values. `tolist` and `numpy` show as resolve_conj.
_READS = ("aten::item", "aten::is_nonzero", "aten::_local_scalar_dense", "aten::resolve_conj")
# The host must wait to learn the result of these, or its size.
_WAITS = (
    "aten::nonzero", "aten::masked_select", "aten::equal", "aten::allclose", "aten::bincount",
    "aten::_unique", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive",
)  # fmt: skip


class Counters:
    def __init__(self, on_device: bool) -> None:
        """Without a device, the operators that would wait for one count as host syncs."""
        self._on_device = on_device
        self.totals: collections.Counter[str] = collections.Counter()
        self.syncs: collections.Counter[tuple[str, int]] = collections.Counter()
        """By their place's `source` and `line`."""
        self._with_flops: set[Operator] = set()
        self._waiting: set[Operator] = set()
        self._owners: dict[int, Operator] = {}

    def see(self, operator: Operator) -> None:
        name, place = operator.name, operator.place
        if place.phase in _NOT_COUNTED:
            return
        self.totals["operators"] += operator.outermost is operator
        self.totals["collectives"] += name.startswith("c10d::")
        if (flops := operator.flops()) and not operator.is_inside(self._with_flops):
            self._with_flops.add(operator)
            self.totals["flops"] += flops
        # torch's optimizers read their count of steps, which they keep on the host.
        is_read = name in _READS and operator.outermost is operator
        is_read = is_read and not (place.phase == "optimizer" and place.is_in_library)
        if (is_read or name in _WAITS) and not (self._on_device or operator.is_inside(self._waiting)):
            self._waiting.add(operator)
            self._sync(place)

    def call_runtime(self, name: str, place: Place) -> None:
        if name.endswith("Synchronize") and place.phase not in _NOT_COUNTED:
            self._sync(place)

    def allocate(self, change: dict[str, Any], inside: Operator | None) -> None:
        """What an operator frees again is its workspace, whose size depends on the processor."""
        size, owner = change["Bytes"], inside and (inside.outermost or inside)
        if size > 0 and owner and owner.place.phase not in _NOT_COUNTED:
            self._owners[change["Addr"]] = owner
            self.totals["bytes_allocated"] += size
        elif size < 0 and self._owners.pop(change["Addr"], None) is owner and owner and owner.is_operator:
            self.totals["bytes_allocated"] += size

    def _sync(self, place: Place) -> None:
        self.totals["host_syncs"] += 1
        self.syncs[place.source, place.line] += 1
