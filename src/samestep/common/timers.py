"""Iterators that time the body of a `for` loop. They need only the standard library."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from samestep.common.files import to_csv, write_atomically


@dataclass
class _Run:
    began: float
    seconds: float | None = None
    epochs: list[float] = field(default_factory=list)


class _Timer:
    def __init__(self, runs: int) -> None:
        if runs < 1:
            raise ValueError(f"runs must be at least 1, not {runs}")
        self._count = runs
        self._runs: list[_Run] = []

    def __len__(self) -> int:
        return self._count

    @property
    def totals(self) -> list[float]:
        """Each run's seconds. One that is under way counts up to now."""
        return [_now() - run.began if run.seconds is None else run.seconds for run in self._runs]

    def _numbers(self) -> Iterator[int]:
        self._runs = []
        for number in range(self._count):
            self._runs.append(run := _Run(_now()))
            try:
                yield number
            finally:  # Also when the loop is left early.
                run.seconds = _now() - run.began
                print(f"run {number}: {run.seconds:.3f} s")


class RunTimer(_Timer):
    """Yields the number of each run, from 0, and prints its seconds."""

    def __iter__(self) -> Iterator[int]:
        return self._numbers()

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        write_atomically(Path(path), totals_csv(self.totals))


class TrainingTimer(_Timer):
    """Yields the number and the batch size of each run, and prints its seconds."""

    def __init__(self, runs: int, batch_size: int, *, double: bool = False) -> None:
        super().__init__(runs)
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._first, self._double = batch_size, double

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((number, self._size(number)) for number in self._numbers())

    def add_epoch(self, seconds: float) -> None:
        if not self._runs or self._runs[-1].seconds is not None:
            raise RuntimeError("an epoch belongs to a run: add it inside the loop")
        self._runs[-1].epochs.append(float(seconds))

    @contextlib.contextmanager
    def epoch(self) -> Iterator[None]:
        """Times its body as one epoch."""
        began = _now()
        yield
        self.add_epoch(_now() - began)

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        sizes = list(map(self._size, range(len(self._runs)))) if self._double else None
        write_atomically(Path(path), training_csv([run.epochs for run in self._runs], sizes, self.totals))

    def _size(self, number: int) -> int:
        return self._first * 2**number if self._double else self._first


def totals_csv(totals: Sequence[float]) -> str:
    return to_csv([["iter_total"], *([total] for total in totals)])


def training_csv(epochs: Sequence[list[float]], sizes: Sequence[int] | None, totals: Sequence[float]) -> str:
    """A run with fewer epochs than the longest has empty cells for the rest."""
    width = max(map(len, epochs), default=0)
    columns: dict[str, Sequence[object]] = {
        f"epoch_{i}": [own[i] if i < len(own) else "" for own in epochs] for i in range(width)
    }
    if sizes is not None:
        columns["batch_size"] = sizes
    columns |= {"avg": [math.fsum(own) / len(own) if own else "" for own in epochs], "iter_total": totals}
    return to_csv([columns, *zip(*columns.values(), strict=True)])


def _now() -> float:
    """The time, after the GPUs in use finish their queued work. Waiting for an unused GPU would start it."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        for device in range(torch.cuda.device_count()):
            if device == torch.cuda.current_device() or torch.cuda.memory_reserved(device):
                torch.cuda.synchronize(device)
    return time.perf_counter()
