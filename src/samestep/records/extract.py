"""Turns what the launcher saw of a run into a record."""

import itertools
import math
from typing import Any, cast

from samestep.records import serving, telemetry
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Digests, Record, Timing, relative_difference
from samestep.records.status import diagnose
from samestep.run.job import StepKind
from samestep.run.result import Run


def extract(run: Run, steps: int, timed: bool, warmup: int, samples_per_step: int | None) -> Record:
    results = _results(run)
    status, cause = diagnose(run, steps)
    trained = results if run["step"] == "optimizer" else []
    rank_losses = _rank_losses(trained)
    runs = [run, *run.get("repeats", [])] if status == "ok" else []
    served = [serving.extract(each) for each in runs if each["served"]]
    timing = _timing(runs, warmup, samples_per_step) if timed and results and runs else None
    used = telemetry.summary([run], None, None) if run["samples"] else None
    if timing:
        used = telemetry.summary(runs, _timed_window(results[0], warmup), timing.samples_per_second)
    elif served and timed:
        used = telemetry.summary(runs, serving.window(run), served[0].throughput)
    digests = {name: sorted({result[name] for result in trained} - {None}) for name in Digests.model_fields}
    fewest = min((result.get("fewest_updates", steps) for result in trained), default=steps)
    return Record(
        command=run["command"],
        status=status,
        cause=cause,
        log_tail=run["log_tail"],
        started_at=run["started_at"],
        steps=steps,
        step_is=cast(StepKind, run["step"]),
        ranks=len(run["trainers"]),
        losses=[mean(step) for step in zip(*rank_losses, strict=False)],
        rank_losses=rank_losses if len(rank_losses) > 1 else [],
        digests=Digests(**digests),
        fewest_updates=fewest if fewest < steps else None,
        seeded=any(result.get("seeded") for result in trained),
        repeat_difference=_repeat_difference(runs) if trained else None,
        timing=timing,
        telemetry=used,
        served=served,
        peak_resident_bytes=_peak(results, "resident_bytes") or run["resident_bytes"],
        peak_cuda_bytes=_peak(results, "cuda_bytes"),
        fingerprint=Fingerprint.model_validate(run["fingerprint"]) if run["fingerprint"] else None,
    )


def _results(run: Run) -> list[Any]:
    return [trainer["result"] for trainer in run["trainers"] if trainer["result"]]


def _rank_losses(results: list[Any]) -> list[list[float]]:
    """Up to the first step without one. A rank that has none, as in a pipeline, gets the others' mean."""
    curves = [result["losses"] for result in results]
    shared = [
        mean(tuple(float(loss) for loss in step if loss is not None))
        for step in itertools.takewhile(lambda step: set(step) != {None}, zip(*curves, strict=False))
    ]
    return [
        [float(each if own is None else own) for own, each in zip(curve, shared, strict=False)]
        for curve in curves
    ]


def mean(values: tuple[float, ...]) -> float:
    if len(set(values)) == 1:
        return values[0]
    shares = [value / len(values) for value in values]
    return math.fsum(shares) if all(map(math.isfinite, shares)) else sum(shares)


def _repeat_difference(runs: list[Run]) -> float | None:
    differences = [
        max(map(relative_difference, *_rank_losses([first, again])), default=0)
        for run in runs[1:]
        for first, again in zip(_results(runs[0]), _results(run), strict=False)
        if any(first[name] != again[name] for name in ("losses", *Digests.model_fields))
    ]
    return max(differences, default=None)


def _peak(results: list[Any], name: str) -> int | None:
    return max(filter(None, (result["memory"][name] for result in results)), default=None)


def _timing(runs: list[Run], warmup: int, samples_per_step: int | None) -> Timing:
    # One rank's steps, not each step's slowest: ranks take turns being late, which would count twice.
    by_rank = ([result["seconds"] for result in _results(run)] for run in runs)
    slowest = [max(ranks, key=lambda seconds: sum(seconds[warmup:])) for ranks in by_rank]
    means = [math.fsum(seconds[warmup:]) / len(seconds[warmup:]) for seconds in slowest]
    return Timing(
        startup_seconds=runs[0]["startup_seconds"],
        warmup_seconds=slowest[0][:warmup],
        step_seconds=slowest[0][warmup:],
        mean_step_seconds=means[0],
        samples_per_second=samples_per_step / means[0] if samples_per_step else None,
        repeat_step_seconds=means if means[1:] else [],
    )


def _timed_window(result: Any, warmup: int) -> tuple[float, float]:
    return result["last_step_at"] - sum(result["seconds"][warmup:]), result["last_step_at"]
