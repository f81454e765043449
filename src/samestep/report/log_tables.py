"""What `samestep read` prints."""

import dataclasses
from typing import Any

from samestep.logs.model import Log, Table
from samestep.logs.throughput import Throughput
from samestep.report.text import aligned, paragraphs, plural

_ENDS = 10
_MOST_COLUMNS = 9


def as_json(log: Log, measured: Throughput | None) -> dict[str, Any]:
    return {
        "format_version": 1,
        "format": log.format,
        "loss_name": log.loss_name,
        "reading": log.reading,
        "runs": log.runs,
        "records": list(log.training.shown().records()),
        "validation": list(log.validation.shown().records()),
        "averages": list(log.averages.shown().records()),
        "rows": log.rows,
        "summary": log.summary,
        "throughput": measured and dataclasses.asdict(measured),
        "unparsed": log.unparsed,
        "warnings": log.warnings,
    }


def as_text(log: Log, measured: Throughput | None, whole: bool) -> str:
    counts = [plural(len(log.rows), "row")] if log.rows else [plural(len(log.training), "training record")]
    counts += [plural(len(log.validation), "validation record")] if len(log.validation) else []
    counts += [plural(len(log.averages), "average")] if len(log.averages) else []
    blocks = [
        [f"{log.name}: {log.format}, {', '.join(counts)}", *log.reading],
        _records(log.training.shown(), whole, _ENDS),
    ]
    if len(log.validation):
        blocks.append(["Validation:", *_records(log.validation.shown(), whole, 2)])
    if log.rows:
        names = list(dict.fromkeys(name for row in log.rows for name in row))
        blocks.append(aligned([names, *([_cell(row.get(name)) for name in names] for row in log.rows)]))
    if log.summary:
        summary = [[f"  {name}", _cell(value)] for name, value in log.summary.items()]
        blocks.append(["Summary:", *aligned(summary)])
    blocks += [[_throughput(measured)]] if measured else []
    blocks.append([f"Warning: {warning}" for warning in log.warnings])
    return paragraphs(blocks)


def _records(table: Table, whole: bool, ends: int) -> list[str]:
    names = [name for name in ("epoch", "step", "loss", "step_time", "throughput") if table.has(name)]
    hidden = 0 if whole else max(0, len(table) - 2 * ends)
    shown = table.take([*range(ends), *range(-ends, 0)]) if hidden else table
    columns = {name: shown[name].tolist() for name in names}
    for name in shown.columns:
        values, is_own = shown[name].tolist(), name not in ("line", "timestamp", "rank")
        # The core columns are there twice, once under the log's own name.
        is_new = repr(values) not in map(repr, columns.values())
        if is_own and is_new and (whole or len(columns) < _MOST_COLUMNS):
            columns[name] = values
    lines = aligned([list(columns), *(list(map(_cell, row)) for row in zip(*columns.values(), strict=True))])
    if hidden:
        lines.insert(1 + ends, f"... {hidden:,} more, which --all prints")
    return lines if len(table) else []


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.7g}"
    return "-" if value is None else str(value)


def _throughput(measured: Throughput) -> str:
    window = f"step {measured.first_step} to {measured.last_step}"
    if measured.first_step is None or measured.last_step is None or measured.steps > measured.last_step:
        window = f"line {measured.first_line} to {measured.last_line}"
    rate = f", {measured.samples_per_second:,.2f} samples/s" if measured.samples_per_second else ""
    return (
        f"From {window}, by its {measured.basis}: {plural(measured.steps, 'step')} "
        f"in {measured.seconds:,.2f} s, {measured.step_time * 1000:,.2f} ms a step{rate}."
    )
