"""The summary that a server's command prints: one line of JSON, described in docs/suites.md."""

import math
import statistics
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from samestep.records import telemetry
from samestep.records.models import Served
from samestep.run.result import Run

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ServingSummary(BaseModel):
    batch_size: int = Field(ge=1)
    compile: bool = False
    rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    warmup_latency: Seconds
    latencies: list[Seconds] = Field(min_length=1)
    began: Seconds
    ended: Seconds
    torch_load_time: Seconds | None = None
    m_compile_time: Seconds | None = None
    output_error: float | None = None
    output_rounding: float | None = None
    output_sample: list[float] = Field([], max_length=1000)


class _Line(BaseModel):
    serving: ServingSummary


def flaw(run: Run) -> str | None:
    if not run["served"]:
        return 'it printed no line that starts with {"serving": (see docs/suites.md)'
    try:
        summary = _summary(run)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][1:])) or "line"
        return f"its summary line has a bad {key}: {problem['msg']}"
    if summary.ended <= summary.began:
        return "its summary line has `ended` no later than `began`"
    if max(summary.latencies) > 1.01 * (summary.ended - summary.began):
        return "its summary line has `latencies` longer than from `began` to `ended`. All are in seconds"
    return "its summary line has a negative `output_error`" if (summary.output_error or 0) < 0 else None


def window(run: Run) -> tuple[float, float]:
    summary = _summary(run)
    return summary.began, summary.ended


def extract(run: Run) -> Served:
    summary = _summary(run)
    latencies = sorted(summary.latencies)
    return Served(
        **summary.model_dump(exclude={"latencies", "began", "ended"}),
        requests=len(latencies),
        average_latency=statistics.fmean(latencies),
        min_latency=latencies[0],
        max_latency=latencies[-1],
        p50_latency=percentile(latencies, 50),
        p95_latency=percentile(latencies, 95),
        p99_latency=percentile(latencies, 99),
        throughput=len(latencies) * summary.batch_size / (summary.ended - summary.began),
        gpu_util=telemetry.summary([run], window(run), None).gpu_percent,
    )


def percentile(ordered: list[float], percent: int) -> float:
    """By nearest rank, so that it is a latency that occurred."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def _summary(run: Run) -> ServingSummary:
    return _Line.model_validate_json(run["served"] or "").serving
