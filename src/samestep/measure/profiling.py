"""Profiles the sides of a speed comparison, in runs of their own so that no timed step is touched."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from samestep.config.cases import Speed
from samestep.records.measurement import Measurement
from samestep.records.work import extract_profile
from samestep.run.job import Job, Profiling
from samestep.run.launcher import launch
from samestep.run.timed_jobs import as_fork, as_timed
from samestep.verify.speed.phrases import keeps_compiling
from samestep.verify.speed.verdict import compare_speed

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
    profiles, fields = [], dict[str, Any](step=measured.step_is, timed=True, repeats=1, kept=[])
    differs = compare_speed(measured, demands).verdict in ("faster", "slower") or keeps_compiling(measured)
    fields["share_import"] = measured.has_forked
    for job, log, trace in zip(jobs, logs, traces if differs else [None, None], strict=True):
        own = as_timed(as_fork(job) if measured.has_forked else job, measured.steady_allocator)
        own = dataclasses.replace(own, **fields, **counting(_skipped(measured), trace))
        if not (profile := extract_profile(launch(own, root, log))):
            return measured
        profiles.append(profile.model_copy(update={"trace": trace and str(trace)}))
    return measured.model_copy(update={"profiles": profiles})


def _skipped(measured: Measurement) -> int:
    """Up to the last compilation, if there is a last."""
    pair = measured.pairs[-1]
    compiled = 1 + max(side.last_compiled for side in pair.sides)
    return max(Profiling.skipped, pair.steps(0, compiled) if pair.timed_steps > _STEPS / 2 else 0)
