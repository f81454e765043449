"""Profiles the sides of a speed comparison, in runs of their own so that no timed step is touched."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from samestep.config.cases import Speed
from samestep.judge.speed import compare_speed
from samestep.records.measurement import Measurement
from samestep.records.work import Profile, extract_profile
from samestep.run.job import Job, Profiling
from samestep.run.launcher import launch
from samestep.run.timed_jobs import as_forks, as_timed
from samestep.verify.speed.causes import disturbed_side
from samestep.verify.speed.phrases import keeps_compiling

# As many as it takes to see a cost that is paid every tenth step.
_STEPS = 10
_MOST_STEPS = 100


def counting(skipped: int = Profiling.skipped, keep_as: Path | None = None, until: int = 0) -> dict[str, Any]:
    """The fields of a job that change when it is profiled. It goes on up to step `until`, within limits."""
    return {
        "profiling": Profiling(skipped, str(keep_as) if keep_as else None),
        "steps": skipped + min(max(_STEPS, until - skipped), _MOST_STEPS),
    }


def with_profiles(
    measured: Measurement,
    demands: Speed,
    jobs: Sequence[Job],
    root: Path,
    logs: Sequence[Path],
    traces: Sequence[Path],
) -> Measurement:
    """If the sides differ, the files `traces` are kept for Perfetto. A profile that fails changes nothing."""
    if measured.is_spoilt or measured.profiles or measured.step_is in (None, "process"):
        return measured
    differs = compare_speed(measured, demands).verdict in ("faster", "slower") or keeps_compiling(measured)
    jobs = as_forks(jobs, root) if measured.has_forked else jobs
    kept = traces if differs else [None, None]
    profiles: list[Profile | None] = [None]
    if _fit_side_by_side(measured):
        pool = ThreadPoolExecutor(2)
        profiles = list(pool.map(functools.partial(_profile, measured, root, False), jobs, logs, kept))
        pool.shutdown()
    if not all(profiles):  # Side by side, they may have wanted the same port.
        profiles = list(map(functools.partial(_profile, measured, root, True), jobs, logs, kept))
    old, new = profiles
    if not old or not new:
        return measured
    if differs and (side := disturbed_side(old, new)) is not None:
        profiles[side] = _profile(measured, root, True, jobs[side], logs[side], kept[side]) or profiles[side]
    return measured.model_copy(update={"profiles": profiles})


def _profile(
    measured: Measurement, root: Path, is_alone: bool, job: Job, log: Path, trace: Path | None
) -> Profile | None:
    own = as_timed(job, measured.steady_allocator)
    fields = dict[str, Any](counting(_skipped(measured), trace), step=measured.step_is, repeats=1, kept=[])
    own = dataclasses.replace(own, timed=is_alone, share_import=measured.has_forked, **fields)
    profile = extract_profile(launch(own, root, log))
    return profile and profile.model_copy(update={"trace": trace and str(trace)})


def _fit_side_by_side(measured: Measurement) -> bool:
    """Whether each side is one thread on CPU, can have a core, and has run beside the other."""
    is_one_thread = all(side.waits for side in measured.pairs[-1].sides)
    return is_one_thread and measured.method == "turns" and len(os.sched_getaffinity(0)) > 1


def _skipped(measured: Measurement) -> int:
    """Up to the last compilation, if there is a last."""
    pair = measured.pairs[-1]
    compiled = 1 + max(side.last_compiled for side in pair.sides)
    return max(Profiling.skipped, pair.steps(0, compiled) if pair.timed_steps > _STEPS / 2 else 0)
