"""Runs two jobs, and traces them if they differ."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from samestep.measure.tracing import Named, Tracing, trace_label
from samestep.records.extract import extract
from samestep.records.models import STATUS_WORDS, Record
from samestep.run import memory
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.verify.models import Check
from samestep.verify.numerics import decide, needs_traces
from samestep.verify.openloop.verdict import MIN_TRACED_STEPS, judge_traces

OTHER = "the reference"


def compare_numerics(
    reference: Job, candidate: Job, root: Path, logs: Path, may_shorten: bool, say: Callable[[str], None]
) -> tuple[Check, Record, Record]:
    """With `may_shorten`, scripts that both end by themselves after fewer steps are compared over those."""
    runner = _Runner(root, logs, say)
    jobs = {"reference": reference, "candidate": candidate}
    runs = runner.launch_all([*jobs.items()])
    steps = reference.steps
    done = {min((trainer["steps"] for trainer in run["trainers"]), default=0) for run in runs}
    if (
        may_shorten
        and len(done) == 1
        and MIN_TRACED_STEPS <= min(done) < steps
        and all(map(_completed, runs))
    ):
        steps = min(done)
        say(f"Both commands end after {steps} steps, so those are compared.")
    old, new = (extract(run, steps, timed=False, warmup=0, samples_per_step=None) for run in runs)
    runner.parallel = _fit_together(old, new)
    sides = [(name, dataclasses.replace(job, steps=steps)) for name, job in jobs.items()]
    check = judge_runs(old, new, sides, Tracing(runner.launch_all))
    return check, old, new


def judge_runs(old: Record, new: Record, sides: list[Named], tracing: Tracing) -> Check:
    if old.status != "ok":
        return _failed("cannot be judged: the reference", old)
    if new.status in ("nonfinite", "untrained"):
        return _went_wrong(judge_traces(tracing.between(*sides), (old, old), OTHER), new)
    if new.status != "ok":
        return _failed("", new)
    return decide(old, new, OTHER, tracing.between(*sides) if needs_traces(old, new) else None, "equivalent")


def _completed(run: dict[str, Any]) -> bool:
    return bool(run["status"] == "completed")


def _failed(subject: str, record: Record) -> Check:
    return Check(
        verdict="inconclusive",
        outcome="inconclusive",
        reason="reference_failed" if subject else "run_failed",
        summary=f"{subject} {STATUS_WORDS[record.status]}: {record.cause}".lstrip(),
        details=[f"| {line}" for line in record.log_tail[-10:]],
    )


def _went_wrong(traced: Check, record: Record) -> Check:
    """The reference trained and the candidate did not. That is a divergence, wherever the traces put it."""
    if traced.verdict == "diverged":
        return traced.model_copy(update={"details": [*traced.details, f"In real training, {record.cause}."]})
    if traced.reason in ("unseeded", "nondeterministic"):
        return traced
    step = next((i for i, loss in enumerate(record.losses, 1) if not math.isfinite(loss)), None)
    summary = f"diverged from {OTHER}: {record.cause}"
    return Check(verdict="diverged", outcome="fail", reason="run_failed", step=step, summary=summary)


def _fit_together(*records: Record) -> bool:
    """Ranks would fight over a port, and jobs on a GPU over its memory."""
    alone = all(r.ranks == 1 and r.fingerprint and r.fingerprint.device == "cpu" for r in records)
    free = memory.available_bytes()
    largest = max(record.peak_resident_bytes or free for record in records)
    return alone and len(os.sched_getaffinity(0)) > 1 and 4 * largest < free


class _Runner:
    def __init__(self, root: Path, logs: Path, say: Callable[[str], None]) -> None:
        self._root, self._logs, self._say = root, logs, say
        self._numbers = itertools.count()
        self.parallel = False

    def launch_all(self, jobs: list[Named]) -> list[dict[str, Any]]:
        if not self.parallel:
            return [self._launch(*job) for job in jobs]
        # Idle OpenMP threads would otherwise spin on the cores that the other job needs.
        calm = [dataclasses.replace(job, env={"OMP_WAIT_POLICY": "PASSIVE", **job.env}) for _, job in jobs]
        pool = ThreadPoolExecutor(2)
        try:
            return list(pool.map(self._launch, [name for name, _ in jobs], calm))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _launch(self, name: str, job: Job) -> dict[str, Any]:
        self._say(f"running the {name}{trace_label(job)}")
        log = self._logs / f"{next(self._numbers)}.log"
        return launch(
            job, self._root, log, on_wait=lambda: self._say("waiting for a timed job on this machine")
        )
