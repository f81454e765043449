"""The report's figures, for `dvc metrics diff` and `dvc plots diff`."""

from typing import Any

from samestep.common.files import to_csv
from samestep.judge.report import Report


def summary(report: Report) -> dict[str, Any]:
    runs: dict[str, dict[str, Any]] = {}
    for run_id, side in report.sides():
        figures = runs[run_id] = {"outcome": side.outcome}
        if side.record.status == "ok" and side.record.losses:
            figures["last_loss"] = side.record.losses[-1]
        if timing := side.record.timing:
            figures["step_ms"] = round(timing.mean_step_seconds * 1000, 3)
        if timing and timing.samples_per_second:
            figures["samples_per_second"] = round(timing.samples_per_second, 2)
        if side.speed and side.speed.relative and side.speed.reason != "numerics_diverged":
            figures["relative_speed"] = round(side.speed.relative, 3)
    return {"format_version": 1, "outcome": report.outcome, "counts": report.counts, "runs": runs}


def losses(report: Report) -> str:
    # A run's name starts with a letter or digit, so no spreadsheet takes it for a formula.
    rows: list[list[object]] = [["run", "step", "loss"]]
    for run_id, side in report.sides():
        steps = [int(step) if step % 1 == 0 else step for step in side.record.loss_steps()]
        rows += [[run_id, *point] for point in zip(steps, side.record.losses, strict=True)]
    return to_csv(rows)
