"""Finds the epochs of a followed run."""

import itertools
from dataclasses import dataclass

import numpy as np

from samestep.records.course import Pause
from samestep.records.journal import Step


@dataclass
class _Pass:
    """Through one DataLoader."""

    dataset: int
    first: int
    last: int


class Epochs:
    def __init__(self) -> None:
        self._passes: dict[int, _Pass] = {}
        self._again: list[int] = []
        """The steps that have the first sample."""

    def add(self, step: Step) -> None:
        for number, dataset, _ in (batch for each in step.forwards for batch in each.get("batches", ())):
            self._passes.setdefault(number, _Pass(dataset, step.last - step.count + 1, 0)).last = step.last
        if any(each.get("has_first") for each in step.forwards):
            self._again += range(step.last - step.count + 1, step.last + 1)

    def found(self, steps: int, pauses: list[Pause]) -> tuple[list[int], bool]:
        """A step of each epoch, and whether those are their first steps."""
        if self._passes:
            return sorted({1, *self._one_after_another()}), True
        again = self._again
        starts = [1, *(each.after + 1 for each in pauses if each.validation and 0 < each.after < steps)]
        if again[1:] and np.searchsorted(starts, again, "right").tolist() == list(range(1, len(starts) + 1)):
            return starts, True  # It validates once an epoch.
        # Samples that are drawn at random come again too, but not once in each of several equal stretches.
        shortest = max(step / n for n, step in enumerate([*again, steps], 1))
        longest = min(((step - 1) / n for n, step in enumerate(again[1:], 1)), default=0)
        return again if shortest <= longest else [], False

    def _one_after_another(self) -> list[int]:
        """The first steps of passes that do not overlap. Each epoch may have a loader of its own."""
        chain: list[_Pass] = []
        for first, own in itertools.groupby(self._passes.values(), lambda each: each.first):
            if not chain or first >= chain[-1].last:
                dataset = chain[-1].dataset if chain else None
                chain.append(max(own, key=lambda each: (each.last > first, each.dataset == dataset)))
        return [each.first for each in chain]
