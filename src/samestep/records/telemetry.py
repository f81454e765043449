"""From a run's samples to its telemetry."""

import statistics
from typing import Any

from samestep.records.models import Telemetry
from samestep.run.result import Run

# The kernel counts CPU time in hundredths of a second. NVML averages use and power over up to a second.
_CPU_SECONDS = 0.15
_GPU_SECONDS = 1.0

Sample = dict[str, Any]


def summary(
    runs: list[Run], window: tuple[float, float] | None, samples_per_second: float | None
) -> Telemetry:
    """The figures are from the first run's window. Other processes on the GPU count at any time."""
    everything = [sample for run in runs for sample in run["samples"]]
    neighbours = max(_known(everything, "neighbours"), default=None)
    if not window:
        return Telemetry(neighbours=neighbours)
    inside = [sample for sample in runs[0]["samples"] if window[0] <= sample["at"] <= window[1]]
    cpu, energy = _rate(inside, "cpu_seconds", _CPU_SECONDS), _rate(inside, "millijoules", _GPU_SECONDS)
    settled = [sample for sample in inside if sample["at"] >= window[0] + _GPU_SECONDS]
    milliwatts = energy or _mean(_known(settled, "milliwatts"))
    watts = milliwatts / 1000 if milliwatts else None
    throttles = _known(inside, "throttles")
    return Telemetry(
        cpu_percent=None if cpu is None else 100 * cpu,
        resident_bytes=max(_known(inside, "resident_bytes"), default=None) or None,
        gpu_percent=_mean(_known(settled, "gpu_utilisation")),
        gpu_bytes=max(_known(inside, "gpu_bytes"), default=None),
        watts=watts,
        joules_per_sample=watts / samples_per_second if watts and samples_per_second else None,
        throttled_by=sorted({name for names in throttles for name in names}) if throttles else None,
        neighbours=neighbours,
    )


def _known(samples: list[Sample], name: str) -> list[Any]:
    return [sample[name] for sample in samples if sample[name] is not None]


def _mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _rate(samples: list[Sample], counter: str, least_seconds: float) -> float | None:
    counted = [sample for sample in samples if sample[counter] is not None]
    if not counted or (seconds := counted[-1]["at"] - counted[0]["at"]) < least_seconds:
        return None
    rate: float = (counted[-1][counter] - counted[0][counter]) / seconds
    return rate if rate >= 0 else None  # The count drops when a process ends and nobody waits for it.
