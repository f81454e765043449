"""Turns torch's profiler on after the first steps, and puts a summary of its trace in the run's result."""

from __future__ import annotations

import collections
import gc
import json
import os
import sys
from typing import Any

import torch

from .. import PROFILE, output_path, process
from ..observer import Observer
from ..prefetch import Queues
from .inputs import Inputs
from .places import OWN_LOADER, Places, is_users, line_at, mark, mark_recomputation
from .timeline import STEP, Timeline


class Profiler(Observer):
    needs_every_step = False

    def __init__(self, folder: str, skipped: int, trains: bool) -> None:
        """It begins after `skipped` steps, which must be two or more."""
        self._folder, self._skipped, self._inputs = folder, skipped, Inputs(trains)
        self._places, self._queues = Places(self._inputs), Queues()
        self._steps = 0
        self._profiler: Any = None
        self._inputs_of_whole_steps: dict[str, int] = {}

    def after_update(self, optimizer: Any, step: int, losses: list[Any]) -> None:
        if step < self._steps:  # Another optimizer in the same step.
            return
        self._steps = step + 1
        if self._steps == 1:
            self._first_graphs = process.compiled_graphs()
            self._profiler = torch.profiler.profile(record_shapes=True, profile_memory=True)
            self._profiler.prepare_trace()
        if self._steps == self._skipped - 1:
            self._queues.empty()
        if self._steps == self._skipped:
            gc.freeze()  # The marks would set off a long collection, which would be blamed on some line.
            self._profiler.start_trace()
            mark_recomputation()
            self._places.start()
            self._inputs.clear()  # Of the call that is just ending.
        if self._steps >= self._skipped:
            self._inputs_of_whole_steps = self._inputs.counts()
            mark(STEP)

    def result(self) -> dict[str, Any]:
        self._places.stop()
        if self._steps < self._skipped:
            return {}
        self._profiler.stop_trace()
        if process.rank()["rank"]:
            return {"profile": self._inputs_of_whole_steps}
        self._profiler.export_chrome_trace(file := output_path(self._folder, PROFILE))
        with open(file, errors="replace") as trace:
            events = json.load(trace, strict=False)["traceEvents"]
        timeline = Timeline(events, {name: place for place, name in self._places.marks.items()})
        breaks = _graph_breaks()
        counts = {
            "graph_breaks": sum(process.compiler_counts("graph_break").values()),
            "recompiles": process.compiled_graphs() - self._first_graphs,
        }
        costs = [
            [name, "data" if place.phase == OWN_LOADER else place.phase, *place[1:4], *amounts]
            for name, place, *amounts in timeline.costs()
            if place.phase != "probe"
        ]
        sites = {"host_syncs": timeline.counters.syncs, "graph_breaks": breaks}
        summary = {
            "steps": timeline.steps,
            "costs": costs,
            "in_steps": timeline.counters.totals,
            "in_run": counts,
            "sites": {name: [[*site, count] for site, count in own.items()] for name, own in sites.items()},
        }
        return {"profile": {**summary, **self._inputs_of_whole_steps}}


def _graph_breaks() -> collections.Counter[tuple[str, int]]:
    found: collections.Counter[tuple[str, int]] = collections.Counter()
    for reason in getattr(sys.modules.get("torch._dynamo.utils"), "graph_break_reasons", ()):
        frames = [each for each in reason.user_stack if is_users(os.path.abspath(each.filename))]
        found.update(line_at(each.filename, each.lineno) for each in frames[-1:])
    return found
