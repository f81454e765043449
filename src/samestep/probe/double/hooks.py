"""Starts a run in float64."""

from __future__ import annotations

import functools
from typing import Any

from .. import hooks
from ..gradients import aside
from ..observer import Observer, give_up, guarded
from ..rounding import Rounding
from .tracer import Tracer
from .widening import Widening


def install(folder: str, steps: int, rounding: Rounding, watch: dict[str, Any]) -> Observer:
    widening, guard = Widening(functools.partial(give_up, folder)), functools.partial(guarded, folder)
    tracer = Tracer(widening, rounding, steps, watch)
    tracer.forward.install(guard)
    hooks.watch_construction(tracer.optimizer_built)
    hooks.watch_clipping(aside(tracer.clipped))
    widening.install()
    return tracer
