"""Makes pairs of processes until a speed comparison is clear, or its time is up."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from samestep.common.text import say
from samestep.config.cases import Speed
from samestep.judge.speed import is_clear
from samestep.records.measurement import SIDES, Failure, Measurement
from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.pair import Pair
from samestep.run.pairing import Pairing
from samestep.run.timed_process import SideError
from samestep.verify.speed.estimate import Estimate, work_differs

# Each pair is kept short enough that this many fit in the time allowed, unless start-up takes too long.
_PAIRS_TO_FIT = 10


def wants_more(measurement: Measurement, demands: Speed) -> bool:
    estimate = Estimate.of(measurement, demands)
    too_short = measurement.ended_early and len(measurement.pairs) >= 2
    hopeless = not estimate.pairs and (too_short or any(map(work_differs, measurement.pairs)))
    return not (measurement.is_spoilt or hopeless or estimate.time_is_up or is_clear(estimate))


def measure(
    jobs: Sequence[Job],
    root: Path,
    logs: Sequence[Path],
    demands: Speed,
    earlier: Measurement | None = None,
    on_pair: Callable[[Measurement], None] = lambda _: None,
    on_turn: Callable[[], None] = lambda: None,
    on_wait: Callable[[str], None] = say,
    from_logs: Callable[[], Pair] | None = None,
) -> Measurement:
    """`jobs` and `logs` are the reference's and the candidate's. It goes on from an `earlier` measurement.

    `from_logs` gives the times that the commands printed, to take in place of the time that they took.
    """
    so_far = earlier or Measurement()
    with machine_lock(True, on_wait) as lock:
        pairing = Pairing(jobs, root, logs, lock, demands.steady_allocator, demands.warmup)
        pairing.on_turn = on_turn
        pairing.obstacle = so_far.obstacle or ("" if demands.turns else "turns are switched off")
        pairing.forks &= not demands.needs_fresh_starts and (so_far.has_forked or not so_far.pairs)
        while wants_more(so_far, demands):
            left = demands.max_seconds - sum(so_far.pair_seconds)
            so_far = extended(so_far, pairing, left, demands.max_seconds / _PAIRS_TO_FIT)
            if from_logs and not so_far.failure:
                printed = dataclasses.replace(from_logs(), neighbours=so_far.pairs[-1].neighbours)
                so_far = so_far.model_copy(update={"pairs": [*so_far.pairs[:-1], printed], "step_is": None})
            on_pair(so_far)
    return so_far


def extended(so_far: Measurement, pairing: Pairing, seconds_left: float, share: float) -> Measurement:
    """The measurement with one more pair, or with the failure that prevented it."""
    began = time.monotonic()
    news: dict[str, Any] = {}
    try:
        news["pairs"] = [*so_far.pairs, pairing.next_pair(began + seconds_left, share)]
    except SideError as error:
        news["failure"] = Failure.model_validate({**vars(error), "side": SIDES[error.side]})
    news["pair_seconds"] = [*so_far.pair_seconds, time.monotonic() - began]
    news |= {name: getattr(pairing, name) for name in ("method", "obstacle", "steady_allocator")}
    news["has_forked"] = pairing.forks
    news["step_is"] = None if pairing.step == "auto" else pairing.step
    news["ended_early"] = [SIDES[side] for side in sorted(pairing.ended_early)] or so_far.ended_early
    return so_far.model_copy(update=news)
