"""Turns a spec into the modes that alter the run, and the observers that watch it. See run/spec.py."""

from __future__ import annotations

import functools
from typing import Any

from . import graphs, taps
from .first_steps.sketches import Sketches
from .first_steps.totals import Totals
from .islands.survey import Survey
from .look.births import Births
from .look.listing import Listing
from .look.observer import Look
from .look.repeats import UnwrittenMemory, VaryingOperators
from .modes import signal
from .modes.choosing import Chooser
from .modes.jitter import Jitter
from .modes.widening import Widening
from .observer import Observer, give_up
from .stash import stash_saved_tensors
from .whole_run.follower import Follower
from .whole_run.journal import Journal


def set_up(
    folder: str, steps: int, spec: dict[str, Any], keep_in: str | None, trails: bool
) -> list[Observer]:
    """`steps` are the first steps. The observers come in the order in which they must act."""
    plan, observers, journal = spec["plan"], list[Observer](), Journal(folder)
    floor = lambda bits: journal.write("floor", bits=bits)  # noqa: E731
    widening = Widening(functools.partial(give_up, folder), spec, floor) if spec["wide"] else None
    is_altered = bool(widening or spec["driven"] or spec["jitter"])
    if not spec["scrutiny"] and (not plan or plan["leading"] >= steps):
        observers += [Totals(folder, widening)] if widening else []
        observers.append(Sketches(spec["driven"], dict(spec["names"])))
        observers += [] if is_altered else [Survey()]
    if is_altered:
        graphs.turn_off()
    if spec["lean"]:
        stash_saved_tensors()
    if spec["driven"]:
        signal.install()
    if widening:
        widening.install()
    # The least that is altered can also be replayed from a CUDA graph, which the follower cannot see into.
    if not (plan or is_altered):
        return observers
    chooser = Chooser(folder, steps, plan, journal, trails)
    # A run that skips steps needs all that a computed step shows.
    chooser.watches_lightly = bool(spec["scrutiny"]) and plan["leading"] > plan["last"]
    look = None if spec["focus"] is None else Look(folder, spec["focus"], spec["token"], _listing(spec))
    follower = Follower(folder, journal, chooser, spec, keep_in)
    if look:
        look.install(is_wide=bool(widening))
        look.calls, follower.on_save = lambda: follower.forwards.count, look.saved
        observers.append(look)
    if look and widening:
        widening.islands.on_result = look.operator
    observers = [*([Jitter(spec["jitter"])] if spec["jitter"] else []), follower, *observers]
    follower.install(observers)
    taps.watch_clipping(functools.partial(_clipped, observers), lambda: not follower.computes())
    return observers


def _listing(spec: dict[str, Any]) -> Listing:
    kinds = {"birth": Births, "data": Births, "operator": VaryingOperators, "memory": UnwrittenMemory}
    return kinds.get(spec["scrutiny"] and spec["scrutiny"]["seeks"], Listing)()


def _clipped(observers: list[Observer], norm: Any, limit: float) -> None:
    for observer in observers:
        observer.clipped(norm, limit)
