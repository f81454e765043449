"""Writes each event as a line of JSON. Late in a very long run, steps that are alike share their lines."""

from __future__ import annotations

import atexit
import json
import math
import operator
import os
from typing import Any

import torch

from .. import JOURNAL, output_path
from ..patching import after_import
from . import blocks

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Journal:
    """What is written reaches the file at once, so that a run can be killed at any moment."""

    def __init__(self, folder: str) -> None:
        self._folder, self._pid, self._file = folder, 0, -1
        self._held: list[tuple[str, dict[str, Any], dict[str, Any], int]] = []
        """The events of the step that is under way."""
        self._alike: list[Any] = []
        """Those of the steps before it, up to `_last`."""
        self._last, self._pattern = 0, list[Any]()
        atexit.register(self.flush)
        # A process that multiprocessing has forked ends without atexit.
        after_import("multiprocessing.util", self._flush_at_end_of_forks)
        os.register_at_fork(after_in_child=lambda: vars(self).update(_held=[], _alike=[]))

    def write(self, event: str, **fields: Any) -> None:
        self.flush()
        self._write(event, fields)

    def hold(self, event: str, fields: dict[str, Any], amounts: dict[str, Any], step: int = 0) -> None:
        """For an event of a skipped step. Steps are alike if only the amounts of their events differ."""
        self._held.append((event, fields, amounts, step))

    def step_ends(self, step: int, ends_a_block: bool) -> None:
        # Where an optimizer does not update in each step, one may end unnoticed, or seem to end twice.
        if step != self._last + 1 or any(each[3] not in (0, step) for each in self._held):
            self.flush()
        pattern = [(event, fields, amounts.keys()) for event, fields, amounts, _ in self._held]
        if pattern != self._pattern:
            self._write_alike()
        if pattern:
            self._alike.append(self._held)
        self._held, self._last, self._pattern = [], step, pattern
        if ends_a_block:
            self._write_alike()

    def flush(self) -> None:
        self._write_alike()
        held, self._held = self._held, []
        for event, fields, amounts, step in held:
            self._write(event, fields | amounts | ({"step": step} if step else {}))

    def _write_alike(self) -> None:
        if not (steps := self._alike):
            return
        self._alike, count = [], len(steps)
        weights = [*map(blocks.weight, range(self._last - count + 1, self._last + 1))]
        total = math.fsum(weights)
        shares = [each / total for each in weights]
        for events in zip(*steps):
            event, fields, _, step = events[-1]
            place = {"step": step, "steps": count} if step else {"is_mean": True}
            self._write(event, fields | _mean([each[2] for each in events], shares) | place)

    def _write(self, event: str, fields: dict[str, Any]) -> None:
        if torch.utils.data.get_worker_info():
            return
        if self._pid != os.getpid():
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            self._pid, self._file = os.getpid(), os.open(output_path(self._folder, JOURNAL), flags, 0o600)
        os.write(self._file, f"{_encode([event, fields])}\n".encode())

    def _flush_at_end_of_forks(self, util: Any) -> None:
        util.register_after_fork(self, lambda own: util.Finalize(None, own.flush, exitpriority=0))


def _mean(values: Any, shares: list[float]) -> Any:
    """Of numbers, or of lists or dicts of them."""
    if values.count(first := values[0]) == len(values):
        return first
    if isinstance(first, dict):
        return {key: _mean([each.get(key, own) for each in values], shares) for key, own in first.items()}
    if isinstance(first, list):
        return [_mean(column, shares) for column in zip(*values)]
    return sum(map(operator.mul, (each or 0 for each in values), shares))
