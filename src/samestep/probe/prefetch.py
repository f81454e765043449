"""Takes away the head start that a loader's workers get during a long first step or a compilation.

Otherwise a loader that is a little too slow would draw on its full queue for hundreds of steps, unnoticed.
"""

from __future__ import annotations

import contextlib
from typing import Any

from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter as Iterator

# Batches that are set aside take memory.
_MOST_TIMES = 3


class Queues:
    def __init__(self) -> None:
        self._times = 0
        next_data, reset = Iterator._next_data, Iterator._reset

        def _reset(iterator: Any, *args: Any, **kwargs: Any) -> None:
            iterator._samestep_times, iterator._samestep_aside = self._times, []
            reset(iterator, *args, **kwargs)

        def _next_data(iterator: Any) -> Any:
            aside = getattr(iterator, "_samestep_aside", [])
            if getattr(iterator, "_samestep_times", self._times) < self._times:
                iterator._samestep_times = self._times
                with contextlib.suppress(StopIteration):
                    for _ in range(iterator._prefetch_factor * iterator._num_workers):
                        aside.append(next_data(iterator))
            try:
                return next_data(iterator)
            except StopIteration:
                if aside:
                    return aside.pop(0)
                raise

        Iterator._reset, Iterator._next_data = _reset, _next_data

    def empty(self) -> None:
        """At its next batch, each loader sets aside what it has queued, for the end of its epoch."""
        self._times = min(self._times + 1, _MOST_TIMES)
