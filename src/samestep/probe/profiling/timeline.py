"""Gives each moment of a trace to one operator, or to Python, so that the parts add up to the whole.

A moment belongs to the operator whose kernel runs on the device. If none does, it is the host's.
"""

from __future__ import annotations

import collections
import math
import re
import statistics
from collections.abc import Iterator
from typing import Any

from .counters import Counters
from .operators import NODE, Operator
from .places import OWN_LOADER, PREFIX, RECOMPUTATION, Place

Event = dict[str, Any]
STEP = "step"
"""The mark between two steps."""
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_OF_COMPILED_CODE = re.compile(r"Compiled|TorchDynamo|AOTDispatcher|Pregraph|^triton_")
_OF_AUTOGRAD = re.compile(r"autograd::|Backward\d")
_COMMUNICATES = re.compile(r"c10d|distributed|^gloo:|^nccl|record_param_comms")


class Timeline:
    def __init__(self, events: list[Event], places: dict[str, Place]) -> None:
        """`places` are by the names of their marks."""
        self._places = places
        self._step = -1
        self._seconds: dict[tuple[str, Place], list[float]] = collections.defaultdict(self._zeros)
        self._calls: dict[tuple[str, Place], list[float]] = collections.defaultdict(self._zeros)
        self._idle: dict[tuple[str, Place], float] = collections.defaultdict(float)
        """The seconds in which the device stood idle. All three are by the name of what ran and where."""
        self._has_device = any(each.get("cat") == "kernel" for each in events)
        self.counters = Counters(self._has_device)
        self._place = Place()
        self._open: list[Operator] = []
        self._kernels: dict[int, tuple[str, Place]] = {}
        self._waits, self._awaits_backward = 0, False
        self._by_id: dict[int, Operator] = {}
        self._origins: dict[int, Place] = {}
        """For each node of autograd's graph, the place of the forward that made it."""
        steps = [each for each in events if each.get("name") == PREFIX + STEP]
        self.steps = max(0, len(steps) - 1)
        if self.steps:
            self._walk(events, steps[0]["tid"], min(each["ts"] for each in steps))

    def costs(self) -> Iterator[tuple[str, Place, float, float, float]]:
        """The name and place of each thing that ran, with its seconds, its calls, and the share of its time
        in which the device stood idle. The first two are those of a step.

        An operator that is called equally often in each step gets its median, which leaves out stalls.
        """
        for key in sorted({*self._seconds, *self._calls}):
            seconds, calls = self._seconds[key], self._calls[key]
            is_regular = (
                ("::" in key[0] or key[1].phase == "optimizer") and len(set(calls)) == 1 and bool(calls[0])
            )
            yield (
                *key,
                (statistics.median if is_regular else statistics.fmean)(seconds),
                statistics.fmean(calls),
                self._idle[key] / (sum(seconds) or 1),
            )

    def _zeros(self) -> list[float]:
        return [0.0] * self.steps

    def _walk(self, events: list[Event], main: Any, first: float) -> None:
        nodes = [each for each in events if each.get("name", "").startswith(NODE)]
        differentiated = {each["args"].get("Sequence number") for each in nodes} - {None}
        # An operator has the number of the next node to be made. So only the last with a number made it.
        forwards = (
            each for each in events if each.get("cat") == "cpu_op" and not each["args"].get("Fwd thread id")
        )
        numbered = (
            (each["args"].get("Sequence number"), each) for each in sorted(forwards, key=lambda e: e["ts"])
        )
        self._made_at = {
            n: each["ts"] for n, each in numbered if n in differentiated and not each["name"].startswith(NODE)
        }
        now = first
        for time, _, _, handle, event in sorted(self._moments(events, {main, *(n["tid"] for n in nodes)})):
            if time > now:
                self._seconds[owner := self._owner()][self._step] += (time - now) / 1e6
                self._idle[owner] += (time - now) / 1e6 * (self._has_device and not self._kernels)
                now = time
            if self._step >= 0 or handle not in (self._begin, self._allocate, self._call_runtime):
                handle(event)
            if self._step == self.steps:
                break

    def _moments(
        self, events: list[Event], threads: set[Any]
    ) -> Iterator[tuple[float, float, int, Any, Event]]:
        """At one time, what ends comes first, and then what lasts longest."""
        for i, event in enumerate(events):
            kind, name, is_own = event.get("cat"), event.get("name", ""), event.get("tid") in threads
            handles: tuple[Any, ...] = ()
            if name.startswith(PREFIX):
                handles = (self._move,)
            elif kind in _ON_DEVICE:
                handles = self._begin_kernel, self._end_kernel
            elif name.startswith("gloo:"):
                handles = self._begin_wait, self._end_wait
            elif kind == "cpu_op" and is_own:
                handles = self._begin, self._end
            elif is_own and (name == "[memory]" or kind == "cuda_runtime"):
                handles = (self._allocate if name == "[memory]" else self._call_runtime,)
            length = max(event.get("dur", 0), 1e-3)
            for handle, moment in zip(handles, ((0, -length), (length, -1e18))):
                yield event["ts"] + moment[0], moment[1], i, handle, event

    def _owner(self) -> tuple[str, Place]:
        if self._kernels:
            return next(iter(self._kernels.values()))
        if self._open:
            return _label(self._open[-1])
        if self._waits and self._place.phase in ("backward", "communication"):
            return "collectives", self._place._replace(phase="communication")
        return _name_in(self._place.phase) or "Python", self._place

    def _move(self, event: Event) -> None:
        self._step += event["name"] == PREFIX + STEP
        self._place = self._places.get(event["name"][len(PREFIX) :], self._place)

    def _begin(self, event: Event) -> None:
        name, args, parent = event["name"], event.get("args", {}), self._open[-1] if self._open else None
        number, is_node = args.get("Sequence number"), name.startswith(NODE)
        place = parent.place if parent and parent.place.phase in ("backward", "forward") else self._place
        if parent and not parent.is_operator and parent.place.phase == "forward":
            place = self._place  # Compiled code goes back to Python.
        makes_node = self._made_at.get(number, math.inf) <= event["ts"] + event.get("dur", 0)
        if is_node:
            place = self._origins.get(number, place)._replace(phase="backward")
        elif makes_node and place.phase in ("rest", "forward"):
            self._origins[number] = place = place._replace(phase="forward")
        elif self._awaits_backward and place.phase == "rest":
            place = place._replace(phase="forward")
        self._awaits_backward = not is_node and (
            self._awaits_backward or (makes_node and place.phase == "forward")
        )
        if _COMMUNICATES.search(name) or (parent and parent.place.phase == "communication"):
            place = place._replace(phase="communication")
        self._open.append(operator := Operator(event, place, parent))
        self._by_id[args.get("External id")] = operator
        self._calls[_label(operator)][self._step] += 1
        self.counters.see(operator)

    def _end(self, event: Event) -> None:
        self._open = [each for each in self._open if each.event is not event]

    def _begin_kernel(self, event: Event) -> None:
        launcher = self._by_id.get(event.get("args", {}).get("External id", -1))
        self._kernels[id(event)] = _label(launcher) if launcher else (event["name"][:80], Place())

    def _end_kernel(self, event: Event) -> None:
        del self._kernels[id(event)]

    def _begin_wait(self, _: Event) -> None:
        self._waits += 1

    def _end_wait(self, _: Event) -> None:
        self._waits -= 1

    def _allocate(self, event: Event) -> None:
        self.counters.allocate(event["args"], self._open[-1] if self._open else None)

    def _call_runtime(self, event: Event) -> None:
        self.counters.call_runtime(event["name"], self._open[-1].place if self._open else self._place)


def _name_in(phase: str) -> str | None:
    """The phases that count as one cause, because their operators say little."""
    names = {"data": "DataLoader", "optimizer": "optimizer step", "communication": "collectives"}
    return phase if phase in ("compiling", OWN_LOADER) else names.get(phase)


def _label(operator: Operator) -> tuple[str, Place]:
    name = operator.name
    name = (
        "compiled code"
        if _OF_COMPILED_CODE.search(name)
        else "autograd"
        if _OF_AUTOGRAD.search(name)
        else name
    )
    name = RECOMPUTATION if operator.is_recomputed else name
    return _name_in(operator.place.phase) or name, operator.place
