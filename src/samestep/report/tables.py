"""The report's tables as plain text, for the terminal, the markdown and the page alike."""

import dataclasses
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from samestep.judge.report import Report
from samestep.records.models import Telemetry
from samestep.records.status import STATUS_WORDS
from samestep.report import names, wording
from samestep.report.text import MISSING, changed, figure, label, mebibytes, plural
from samestep.verify.history import History
from samestep.verify.models import SideVerdict
from samestep.verify.outcome import Outcome
from samestep.verify.series import Point, Scaling, Sweep
from samestep.verify.speed import phrases


@dataclass(frozen=True)
class Row:
    cells: list[str]
    run: str | None = None
    """The id of the run that its numbers come from."""
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Table:
    header: list[str]
    """A name that starts with > heads a column of figures, which is aligned to the right."""
    rows: list[Row]
    title: str = ""
    note: str = ""
    suite: str = ""
    """The suite whose result it is, if it is that of one."""

    @property
    def columns(self) -> list[tuple[str, bool]]:
        return [(name.removeprefix(">"), name.startswith(">")) for name in self.header]


def runs(report: Report) -> Table:
    header = ["Run", "Against the reference", "Against the baseline", ">Last loss", ">ms/step", "Speed"]
    return _table(
        header, [Row([name, *_run_cells(s)], run, s.outcome) for run, name, s in names.runs(report)]
    )


def _run_cells(side: SideVerdict) -> list[str]:
    record = side.record
    if record.status != "ok":
        status = STATUS_WORDS[record.status] + (", which ends the sweep" if side.ends_sweep else "")
        return [status, "", "", "", ""]
    checks = (
        ("", side.against_reference),
        ("against eager: ", side.against_eager),
        ("resumed: ", side.other_checks.get("resume")),
        ("check: ", side.other_checks.get("check")),
        ("work: ", side.other_checks.get("work")),
    )
    return [
        "; ".join(lead + wording.brief(check) for lead, check in checks if check),
        wording.brief(side.against_baseline) if side.against_baseline else "",
        f"{record.losses[-1]:.9g}" if record.losses else "",
        figure(record.timing.mean_step_seconds * 1000) + _disturbed(side) if record.timing else "",
        wording.speed_brief(side.speed) if side.speed else "",
    ]


def coverage(report: Report) -> list[Table]:
    """A row for each pass. The checks of one run that covered the same share it."""
    rows = []
    for run, name, side in names.runs(report):
        lines = {check.coverage.line: kind for kind, check in wording.named_checks(side) if check.coverage}
        for line, kind in lines.items():
            rows.append(Row([name + (f" ({kind})" if len(lines) > 1 or kind == "resume" else ""), line], run))
    return if_any(["Run", "What its pass covered"], rows, "")


def speed(report: Report) -> list[Table]:
    header = ["Candidate", "Relative speed", "Verdict", "Gate", ">ms/step", ">The reference's ms/step"]
    header += [">Pairs", ">Warm-up, s", ">The reference's warm-up", ">Pays off after"]
    rows, confidence = [], ""
    for run, name, side in names.runs(report):
        if not (check := side.speed):
            continue
        cells, confidence = ["", "not timed", *[""] * 7], phrases.confidence(check)
        if (new := check.candidate) and (old := check.reference):
            cells = [phrases.figure(check), wording.speed_verdict(check), wording.speed_floor(check)]
            cells += [phrases.milliseconds(each.step_seconds) for each in (new, old)]
            how = ", as whole processes" if check.method == "processes" else ""
            cells.append(f"{len(check.pair_relatives)}{how}")
            cells += [figure(each.warmup_seconds, 2) for each in (new, old)]
            cells.append(plural(check.payoff_steps, "step") if check.payoff_steps else "")
        rows.append(Row([name, *cells], run, check.outcome))
    note = f"Relative speed is the reference's time over the candidate's, with its {confidence} interval."
    return if_any(header, rows, note)


def serving(report: Report) -> list[Table]:
    header = [
        "Run",
        ">Requests/s",
        ">Warm-up, ms",
        ">Mean, ms",
        ">p50",
        ">p95",
        ">p99",
        ">Samples/s",
        ">GPU, %",
    ]
    suites: dict[str, list[Row]] = {}
    for run, name, side in names.runs(report):
        if served := side.record.served:
            cells = [f"{served[0].rate:g}" if served[0].rate else "all at once"]
            for part in ("warmup", "average", "p50", "p95", "p99"):
                cells.append(_spread([1000 * getattr(each, f"{part}_latency") for each in served]))
            cells += [_spread([each.throughput for each in served]), _spread([s.gpu_util for s in served])]
            row = Row([name + _disturbed(side), *cells], run, side.outcome)
            suites.setdefault(run.partition("/")[0], []).append(row)
    note = "Latency counts from the planned send time. Each figure is the mean ± deviation over the repeats."
    return [
        dataclasses.replace(_table(header, rows, note=note), suite=suite) for suite, rows in suites.items()
    ]


def scaling(series: Scaling) -> Table:
    header = ["Topology", ">Samples/s, average", ">Median", ">Range", ">Speedup", ">Efficiency", "Note"]
    rows = []
    for point in series.points:
        speeds = [figure(point.average_speed), figure(point.median_speed), _range(point)]
        gain = [figure(point.speedup, 2), MISSING if point.efficiency is None else f"{point.efficiency:.0%}"]
        rows.append(Row([point.topology, *speeds, *gain, point.note], point.run))
    based = any(point.speedup for point in series.points)
    note = "" if based else "Speedup needs an undisturbed run of 1n1g."
    return dataclasses.replace(_table(header, rows, series.name, note), suite=series.suite)


def sweep(series: Sweep) -> Table:
    header = [series.variable, ">Samples/s", ">Range", ">Epoch, s", ">Total, s", ">Peak MiB", "Note"]
    rows = []
    for point in series.points:
        epoch = statistics.fmean(point.epoch_seconds) if point.epoch_seconds else None
        speeds = [figure(point.median_speed), _range(point)]
        costs = [figure(epoch, 3), figure(point.total_seconds, 3), mebibytes(point.peak_bytes)]
        rows.append(Row([str(point.size), *speeds, *costs, point.note], point.run))
    if not series.largest:
        note = "No size ran."
    elif series.out_of_memory_at:
        note = f"The largest that fits is {series.largest}: {series.out_of_memory_at} ran out of memory."
    else:
        note = f"Memory did not run out. The largest that ran is {series.largest}."
    return dataclasses.replace(_table(header, rows, series.name, note), suite=series.suite)


def resolution(report: Report) -> list[Table]:
    rows = []
    for run, _, title, check in wording.traced(report):
        if check.verdict == "equivalent":
            found = {phase: profile.resolution for phase, profile in check.phases.items()}
            cells = [f"{each.typical:.1e}" if (each := found.get("forward")) else ""]
            for phase in ("backward", "optimizer"):
                cells.append(f"{each.typical:.1e}, {each.worst:.1e}" if (each := found.get(phase)) else "")
            notes = check.details[1 : -1 if check.coverage else None]
            rows.append(Row([title, *cells, " ".join(notes)], run))
    note = "The smallest relative error that would have shown, in the typical tensor and in the worst."
    return if_any(["Check", ">Loss", ">Gradient", ">Update", "Notes"], rows, note)


def timings(report: Report) -> list[Table]:
    header = ["Run", ">ms/step", ">Samples/s", ">Warm-up, ms", ">Start-up, s"]
    header += [">Peak RAM, MiB", ">Peak GPU, MiB"]
    rows = []
    for run, name, side in names.runs(report):
        if (timing := side.record.timing) and not side.record.log:
            warmup = timing.warmup_seconds
            speed = [figure(timing.mean_step_seconds * 1000), figure(timing.samples_per_second)]
            start = [f"{figure(sum(warmup) * 1000)} in {plural(len(warmup), 'step')}"]
            start.append(figure(timing.startup_seconds))
            memory = map(mebibytes, (side.record.peak_resident_bytes, side.record.peak_cuda_bytes))
            rows.append(Row([name + _disturbed(side), *speed, *start, *memory], run))
    note = (
        "Each run had the machine to itself, one after another. Identical runs can measure a quarter apart "
        "that way, so these figures are context. The first two leave out the warm-up."
    )
    return if_any(header, rows, note)


def telemetry(report: Report) -> list[Table]:
    rows = [
        Row([name, *_usage(side.record.telemetry or Telemetry()).values()], run)
        for run, name, side in names.runs(report)
        if not side.record.log and (side.record.timing or side.record.served)
    ]
    note = f"Sampled from outside, after warm-up. {MISSING}: not to be had here, or too short to sample."
    return if_any(["Run", *_usage(Telemetry())], rows, note)


def logs(report: Report) -> list[Table]:
    rows = [
        Row([name, log.format, str(1 + len(log.repeats)), " ".join(log.warnings)], run)
        for run, name, side in names.runs(report)
        if (log := side.record.log)
    ]
    return if_any(["Run", "Format", ">Logs", "Notes"], rows)


def history(past: History, name: str | None = None) -> Table:
    header = ["Date", "Commit", "Accepted by", "Reason", ">ms/step", ">Peak MiB", ">Final loss", "Machine"]
    rows = []
    for version in past.versions:
        own, drift = version.figures, version.drift
        cells = [version.date, (version.commit or "")[:8] or "not committed", version.accepted_by or ""]
        cells.append(version.reason or "")
        cells.append(figure(own.step_seconds and own.step_seconds * 1000) + changed(drift.step_seconds))
        cells.append(mebibytes(own.peak_bytes) + changed(drift.peak_bytes))
        cells.append(f"{own.final_loss:.6g}{changed(drift.final_loss)}")
        rows.append(Row([*cells, version.machine + (" (current)" if version.current else "")]))
    notes = [f"The newest {past.against_oldest}."] if past.against_oldest else []
    return Table(header, rows, name or label(past.run), " ".join(notes + past.gaps))


def _usage(used: Telemetry) -> dict[str, str]:
    """The cells of the telemetry table, by their column."""
    return {
        ">CPU, %": figure(used.cpu_percent, 0),
        ">RAM, MiB": mebibytes(used.resident_bytes),
        ">GPU, %": figure(used.gpu_percent, 0),
        ">GPU, MiB": mebibytes(used.gpu_bytes),
        ">Power, W": figure(used.watts, 0),
        ">J/sample": MISSING if used.joules_per_sample is None else f"{used.joules_per_sample:.3g}",
        "Throttled by": MISSING if used.throttled_by is None else ", ".join(used.throttled_by) or "nothing",
        ">Others on the GPU": figure(used.neighbours, 0),
    }


def _spread(values: Sequence[float | None]) -> str:
    if len(known := [value for value in values if value is not None]) < len(values):
        return MISSING
    return figure(statistics.fmean(known)) + (f" ± {figure(statistics.stdev(known))}" if known[1:] else "")


def _range(point: Point) -> str:
    return f"{figure(min(point.speeds))} to {figure(max(point.speeds))}" if point.speeds[1:] else ""


def _disturbed(side: SideVerdict) -> str:
    return " (disturbed)" if side.record.is_disturbed else ""


def if_any(header: list[str], rows: list[Row], note: str = "") -> list[Table]:
    return [_table(header, rows, note=note)] if rows else []


def _table(header: list[str], rows: list[Row], title: str = "", note: str = "") -> Table:
    """A table without the columns that are empty in every row."""
    kept = [i for i in range(len(header)) if any(row.cells[i] for row in rows)]
    rows = [Row([row.cells[i] for i in kept], row.run, row.outcome) for row in rows]
    return Table([header[i] for i in kept], rows, title, note)
