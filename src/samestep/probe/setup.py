"""Turns a spec into the modes that alter the run, and the observers that watch it. See run/spec.py."""

from __future__ import annotations

import functools
from typing import Any

from . import taps
from .first_steps.sketches import Sketches
from .first_steps.totals import Totals
from .modes import signal
from .modes.choosing import Chooser
from .modes.jitter import Jitter
from .modes.widening import Widening
from .observer import Observer, give_up
from .whole_run.follower import Follower
from .whole_run.journal import Journal


def set_up(
    folder: str, steps: int, spec: dict[str, Any], keep_in: str | None, trails: bool
) -> list[Observer]:
    """`steps` are the first steps. The observers come in the order in which they must act."""
    plan, observers = spec["plan"], list[Observer]()
    widening = Widening(functools.partial(give_up, folder)) if spec["wide"] else None
    if not plan or plan["leading"] >= steps:
        observers += [Totals(folder, widening, spec["focus"])] if widening else []
        observers.append(Sketches(spec["driven"], dict(spec["names"])))
    if spec["driven"]:
        signal.install()
    if widening:
        widening.install()
    # The least that is altered can also be replayed from a CUDA graph, which the follower cannot see into.
    if not (plan or widening or spec["driven"] or spec["jitter"]):
        return observers
    chooser = Chooser(folder, steps, plan, journal := Journal(folder), trails)
    follower = Follower(folder, journal, chooser, spec, keep_in)
    observers = [*([Jitter(spec["jitter"])] if spec["jitter"] else []), follower, *observers]
    follower.install(observers)
    taps.watch_clipping(functools.partial(_clipped, observers), lambda: not follower.computes())
    return observers


def _clipped(observers: list[Observer], norm: Any, limit: float) -> None:
    for observer in observers:
        observer.clipped(norm, limit)
