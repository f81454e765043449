"""Turns the steps of a followed run's ranks into series, with a value for each step or block of steps."""

import array
import collections
import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from samestep.probe.whole_run import blocks
from samestep.records.double import Array
from samestep.records.journal import Event, Step
from samestep.records.sums import exact_sum, total
from samestep.run.spec import Plan

_ADDED = ("samples", "integers", "floats", "labels", "loss", "edits", "limit", "count", "held", "settings")


def in_blocks(steps: Iterable[Step], plan: Plan) -> Iterator[Step]:
    """Each block as one step. The probe has taken means already, but may have cut a block into several."""
    block: list[Step] = []
    for step in steps:
        if block and step.is_computed:
            yield _mean(block)
            block = []
        block.append(step)
        if step.is_computed or blocks.ends_a_block(step.last, plan.single_steps, plan.singly):
            yield _mean(block)
            block = []
    if block:
        yield _mean(block)


def _mean(parts: list[Step]) -> Step:
    """It has the events of all the parts, each with its share."""
    if not parts[1:]:
        return parts[0]
    weights = [blocks.weight(np.arange(each.last - each.count, each.last) + 1).sum() for each in parts]
    found = Step(parts[-1].last, sum(each.count for each in parts))
    for part, share in zip(parts, np.divide(weights, sum(weights)).tolist(), strict=True):
        for name in ("forwards", "backwards", "updates"):
            getattr(found, name).extend(_share_of(each, share) for each in getattr(part, name))
        found.dropped += part.dropped * part.count
    return found


def _share_of(event: Event, share: float) -> Event:
    def scaled(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: scaled(each) for key, each in value.items()}
        return [*map(scaled, value)] if isinstance(value, list) else value and value * share

    return event | {name: scaled(event[name]) for name in _ADDED if name in event} | {"share": share}


class Series:
    def __init__(self) -> None:
        self.words: dict[str, list[str]] = {}
        self._ends = array.array("d")
        self._columns: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))

    def add(self, ranks: list[Step]) -> None:
        values: dict[str, float] = {}
        for name, value in self._of_step(ranks):
            values[name] = values[name] + value if name in values else value
        for name, value in values.items():
            self._padded(name).append(value)
        self._ends.append(min(each.last for each in ranks))

    def _padded(self, name: str) -> "array.array[float]":
        if lacking := len(self._ends) - len(column := self._columns[name]):
            column.frombytes(bytes(8 * lacking))
        return column

    def columns(self) -> dict[str, Array]:
        return {name: np.frombuffer(self._padded(name)) for name in [*self._columns] or ["computed"]}

    def edges(self) -> Array | None:
        """None if each step has its own values."""
        return np.frombuffer(self._ends) if self._ends and self._ends[-1] > len(self._ends) else None

    def _of_step(self, ranks: list[Step]) -> Iterator[tuple[str, float]]:
        forwards, first = [each for rank in ranks for each in rank.forwards], ranks[0]
        updates = [each for rank in ranks for each in rank.updates]
        is_computed = all(each.is_computed for each in ranks)
        yield "computed", is_computed
        yield "damped", all(each.get("damped", False) for each in updates)
        yield "updates", sum(each.get("share", 1) for each in first.updates)
        yield "samples", sum(each["samples"] for each in forwards)
        yield "held", sum(each["held"] for each in updates)
        if dropped := sum(each.dropped for each in ranks):
            yield "dropped", dropped
        for name in ("integers", "floats", "outputs"):
            count, weighted, squares = total(forwards, name)
            if count:
                yield from ((f"{name} count", count), (f"{name} squares", squares))
                yield f"{name} pattern", weighted / (math.sqrt(squares) or 1)
        if labels := [each["labels"] for rank in ranks for each in rank.backwards if "labels" in each]:
            yield from zip(("labels sum", "labels squares"), map(sum, zip(*labels, strict=True)), strict=True)
        yield from self._modes(first.forwards)
        losses = [each["loss"] for each in updates if each["loss"] is not None]
        yield "loss" if is_computed else "stand-in loss", exact_sum(losses) / len(ranks)
        yield from _norms(updates, len(ranks)) if is_computed else ()
        if any("scaler" in each and not math.isfinite(each.get("gradients", math.nan)) for each in updates):
            yield "overflows", 1
        yield from [("clock", first.updates[-1]["clock"])] if "clock" in first.updates[-1] else ()
        yield "edits", sum(each.get("edits", 0) for each in first.updates)
        yield "used weights", math.sqrt(exact_sum([each.get("weights", 0) for each in first.forwards]))
        yield "limit", sum(each.get("limit", 0) for each in first.updates)
        for update in first.updates:
            owner = f" of optimizer {update['optimizer'] + 1}" if update["optimizer"] else ""
            yield from [(f"count{owner}", update["count"])] if "count" in update else ()
            for name, (largest, mean) in update["settings"].items():
                yield from ((f"setting {name}{owner}", largest), (f"mean {name}{owner}", mean))

    def _modes(self, forwards: list[Event]) -> Iterator[tuple[str, float]]:
        lists = {name: [each["state"][name] for each in forwards] for name in ("evaluating", "frozen")}
        for name, own in (lists | {"dropout": [each.get("dropout", []) for each in forwards]}).items():
            if names := sorted(set().union(*own)):
                self.words[str(code := zlib.crc32(repr(names).encode()))] = names
                yield name, code


def _norms(updates: list[Event], ranks: int) -> Iterator[tuple[str, float]]:
    def added(name: str) -> float:
        return exact_sum([each.get(name, 0) for each in updates])

    yield from ((name, math.sqrt(added(name) / ranks)) for name in ("gradients", "update", "weights"))
    yield "gradients pattern", added("slope") / (math.sqrt(added("gradients") * added("start")) or 1)
