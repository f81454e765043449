"""Scaling tables as DLPerf's JSON, and sweeps as the iterator timers' CSV."""

from collections import defaultdict
from typing import Any

from samestep.common.files import to_json
from samestep.common.timers import totals_csv, training_csv
from samestep.judge.report import Report


def dlperf_entry(average: float, median: float, batch: float, speedup: float | None) -> dict[str, Any]:
    return {
        "average_speed": round(average, 2),
        "median_speed": round(median, 2),
        "batch_size_per_device": int(batch) if batch % 1 == 0 else batch,
        "speedup": speedup and round(speedup, 2),
    }


def scaling_files(report: Report) -> dict[str, str]:
    suites: dict[str, dict[str, Any]] = defaultdict(dict)
    for series in report.scaling:
        entries = suites[series.suite][series.name] = {}
        for point in series.points:
            if (average := point.average_speed) and (median := point.median_speed) and not point.note:
                batch = point.batch_size_per_device
                entries[point.topology] = dlperf_entry(average, median, batch, point.speedup)
    return {f"scaling/{suite}_result.json": to_json(models) for suite, models in suites.items()}


def sweep_files(report: Report) -> dict[str, str]:
    files = {}
    for series in report.sweeps:
        ran = [point for point in series.points if point.speeds and not point.note]
        totals = [point.total_seconds or 0 for point in ran]
        epochs, sizes = [point.epoch_seconds for point in ran], [point.size for point in ran]
        files[f"sweeps/{series.name}/training.csv"] = training_csv(epochs, sizes, totals)
        files[f"sweeps/{series.name}/test.csv"] = totals_csv(totals)
    return files
