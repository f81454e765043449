"""The sections of tables and plots that follow the findings in report.md and report.html."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from samestep.judge.report import Report
from samestep.records.fingerprint import Fingerprint
from samestep.report import (
    error_plots,
    loss_plots,
    schedule_plots,
    series_plots,
    speed_tables,
    tables,
    wording,
)
from samestep.report.plots import Drawing, panel
from samestep.report.tables import Row, Table
from samestep.report.text import label, plural
from samestep.verify.models import Check
from samestep.verify.outcome import gravity

# The most subjects that a section plots, so that a report of any size renders in seconds.
MOST_PLOTTED = 8
_MOST_HISTORIES = 50

Item = TypeVar("Item")


@dataclass(frozen=True)
class Plot:
    title: str
    file: str
    svg: bytes


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    note: str = ""


def sections(report: Report) -> list[Section]:
    made = [
        _speed(report),
        Section("Runs", [tables.runs(report)]),
        Section("Coverage", tables.coverage(report)),
        _serving(report),
        _section("Scaling", [*map(tables.scaling, report.scaling)], report.scaling, series_plots.scaling),
        _section("Sweeps", [*map(tables.sweep, report.sweeps)], report.sweeps, series_plots.sweep),
        _losses(report),
        _schedules(report),
        _errors(report),
        _history(report),
        Section("Timings", tables.timings(report)),
        Section("Telemetry", tables.telemetry(report)),
        Section("Logs", tables.logs(report)),
        _provenance(report),
    ]
    return [section for section in made if section.tables or section.plots]


def _section(
    title: str,
    own: list[Table],
    subjects: Sequence[Item],
    draw: Callable[[Item], list[Drawing]],
    note: str = "",
) -> Section:
    """A section with these tables, and with the plots that `draw` makes of the first subjects."""
    drawings = [drawing for subject in subjects[:MOST_PLOTTED] for drawing in draw(subject)]
    stem = f"plots/{title.split()[0].lower()}"
    plots = [Plot(name, f"{stem}.{i}.svg", panel(name, how)) for i, (name, how) in enumerate(drawings, 1)]
    if len(subjects) > MOST_PLOTTED:
        note += f" {MOST_PLOTTED} of {len(subjects):,} are plotted. The others' figures are in report.json."
    return Section(title, own, plots, note.strip())


def _speed(report: Report) -> Section:
    timed = [(label(run), side.speed) for run, side in report.sides() if side.speed and side.speed.relative]
    timed.sort(key=lambda each: -gravity(each[1].outcome))
    own = [*tables.speed(report), *speed_tables.causes(report), *speed_tables.work(report)]
    return _section("Speed", own + speed_tables.costs(report), _batches(timed), series_plots.intervals)


def _serving(report: Report) -> Section:
    served = [(label(run), side.record.served) for run, side in report.sides() if side.record.served]
    return _section("Serving", tables.serving(report), _batches(served), series_plots.latencies)


def _batches(items: list[Item]) -> list[list[Item]]:
    """Groups of five, which is as many rows as one plot has room for."""
    return [items[i : i + 5] for i in range(0, len(items), 5)]


def _losses(report: Report) -> Section:
    cases = [case for case in report.cases if any(side.record.losses for side in case.sides)]
    cases.sort(key=lambda case: (-gravity(case.outcome), not any(side.checks() for side in case.sides)))
    return _section("Losses", [], cases, loss_plots.of_case)


def _schedules(report: Report) -> Section:
    def draw(followed: tuple[str, str, Check]) -> list[Drawing]:
        run, other, check = followed
        return [(f"{label(run)}: {name}", how) for name, how in schedule_plots.panels(check, other)]

    checks = [(run, *each) for run, side in report.sides() for each in wording.named_checks(side)]
    # Two flat lines that agree show nothing.
    telling = [each for each in checks if any(map(schedule_plots.moves, each[2].schedules))]
    return _section("Schedules", [], sorted(telling, key=lambda each: -gravity(each[2].outcome)), draw)


def _errors(report: Report) -> Section:
    def draw(traced: tuple[str, str, Check]) -> list[Drawing]:
        _, title, check = traced
        return [(f"{title}: {what}", how) for what, how in error_plots.panels(check)]

    worst_first = sorted(wording.traced(report), key=lambda each: -gravity(each[2].outcome))
    return _section("Error against noise", tables.resolution(report), worst_first, draw)


def _history(report: Report) -> Section:
    moved = [past for past in report.history if past.versions[1:]]
    single = [past for past in report.history if not past.versions[1:]]
    own = [tables.history(past) for past in moved[:_MOST_HISTORIES]]
    drift = "In brackets is the drift from the oldest comparable baseline."
    note = f"{drift} Times of different days are context." if own else ""
    if moved[_MOST_HISTORIES:]:
        note += f" `samestep baselines history` shows all {len(moved):,}."
    if single:
        note += f" {plural(len(single), 'run')} had one baseline only."
        firsts = [(past, tables.history(past)) for past in single]
        rows = [Row([label(past.run), *row.cells[:-1]]) for past, table in firsts for row in table.rows]
        gaps = " ".join(dict.fromkeys(gap for past in single for gap in past.gaps))
        own.append(Table(["Run", *firsts[0][1].header[:-1]], rows, note=gaps))
    return _section("History", own, moved, series_plots.history, note)


def _provenance(report: Report) -> Section:
    records = [side.record for _, side in report.sides()]
    machines = Counter(_describe(record.fingerprint) for record in records if record.fingerprint)
    note = f"samestep {report.samestep_version} ran {report.config_file}"
    note += f", only {report.selection}" if report.selection else ""
    note += f", against the baselines of {report.against}." if report.against else "."
    if started := sorted(record.started_at[:19].replace("T", " ") for record in records if record.started_at):
        note += f" The runs started between {started[0]} and {started[-1]} UTC."
    rows = [Row([str(count), *cells]) for cells, count in machines.items()]
    return Section("Provenance", [Table([">Runs", "Hardware", "Software", "Git revision"], rows)], note=note)


def _describe(fingerprint: Fingerprint) -> tuple[str, str, str]:
    """Hardware, software and code."""
    hardware, gpu, git = fingerprint.hardware, fingerprint.gpu, fingerprint.git
    machine = [hardware.cpu, fingerprint.instruction_set]
    machine.append(f"{plural(fingerprint.threads, 'thread')} on {plural(hardware.cpu_count, 'CPU')}")
    if gpu:
        machine.insert(0, f"{gpu.name} (driver {gpu.driver}, CUDA {gpu.cuda}, cuDNN {gpu.cudnn})")
    machine += [f"{name}={value}" for name, value in fingerprint.kernel_settings.items()]
    versions = {"Python": fingerprint.python, "torch": fingerprint.torch, **fingerprint.libraries}
    code = git.revision[:12] if git else "not under git"
    code += ", with uncommitted changes" if git and git.dirty else ""
    return ", ".join(machine), ", ".join(f"{name} {version}" for name, version in versions.items()), code
