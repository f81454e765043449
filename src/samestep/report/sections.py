"""The sections of tables and plots that follow the findings in report.md and report.html."""

from collections import Counter
from dataclasses import dataclass, field

from samestep.judge.report import Report
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Served
from samestep.report import (
    convergence_plots,
    error_plots,
    loss_plots,
    names,
    schedule_plots,
    series_plots,
    speed_tables,
    tables,
    wording,
)
from samestep.report.plots import Drawing, panel
from samestep.report.tables import Row, Table
from samestep.report.text import label, plural
from samestep.verify.outcome import gravity

# The most subjects that a section plots, so that a report of any size renders in seconds.
MOST_PLOTTED = 12
_MOST_HISTORIES = 50

_Subject = tuple[str, list[Drawing]]
"""What some plots are about, and their drawings."""


@dataclass(frozen=True)
class Plot:
    title: str
    file: str
    svg: bytes
    about: str
    """Where the page shows it: a suite, a case's id, a run's id and the kind of a check, or /SECTION."""
    shows_difference: bool


@dataclass(frozen=True)
class Section:
    title: str
    tables: list[Table] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    note: str = ""


def sections(report: Report) -> list[Section]:
    scaling = [(each.suite, series_plots.scaling(each)) for each in report.scaling]
    sweeps = [(each.suite, series_plots.sweep(each)) for each in report.sweeps]
    made = [
        _speed(report),
        Section("Runs", [tables.runs(report)]),
        Section("Coverage", tables.coverage(report)),
        _serving(report),
        _section("Scaling", [*map(tables.scaling, report.scaling)], scaling),
        _section("Sweeps", [*map(tables.sweep, report.sweeps)], sweeps),
        _convergence(report),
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


def _section(title: str, own: list[Table], subjects: list[_Subject], note: str = "") -> Section:
    """A section with these tables, and with the plots of the first subjects."""
    drawings = [(about, drawing) for about, each in subjects[:MOST_PLOTTED] for drawing in each]
    stem = f"plots/{title.split()[0].lower()}"
    plots = [
        Plot(each.title, f"{stem}.{i}.svg", panel(each), about, each.shows_difference)
        for i, (about, each) in enumerate(drawings, 1)
    ]
    if len(subjects) > MOST_PLOTTED:
        note += f" {MOST_PLOTTED} of {len(subjects):,} are plotted. The others' figures are in report.json."
    return Section(title, own, plots, note.strip())


def _speed(report: Report) -> Section:
    timed = [(run, name, s.speed) for run, name, s in names.runs(report) if s.speed and s.speed.relative]
    timed.sort(key=lambda each: -gravity(each[2].outcome))
    own = [*tables.speed(report), *speed_tables.causes(report), *speed_tables.work(report)]
    subjects = [(f"{run}/speed", series_plots.interval(name, check)) for run, name, check in timed]
    return _section("Speed", own + speed_tables.costs(report), subjects)


def _serving(report: Report) -> Section:
    suites: dict[str, list[tuple[str, list[Served]]]] = {}
    for case in report.cases:
        for side in (each for each in case.sides if each.record.served):
            name = ", ".join(filter(None, [names.variables(case), side.name]))
            suites.setdefault(case.suite, []).append((name, side.record.served))
    # One plot has room for five rows.
    batches = [(suite, runs[i : i + 5]) for suite, runs in suites.items() for i in range(0, len(runs), 5)]
    subjects = [(suite, series_plots.latencies(runs)) for suite, runs in batches]
    return _section("Serving", tables.serving(report), subjects)


def _convergence(report: Report) -> Section:
    checks = [(run, name, *each) for run, name, s in names.runs(report) for each in wording.named_checks(s)]
    checks.sort(key=lambda each: -gravity(each[3].outcome))
    judged = [(run, name, kind, own.convergence) for run, name, kind, own in checks if own.convergence]
    judged = [each for each in judged if each[3].bands]
    subjects = [(f"{run}/{kind}", convergence_plots.panels(name, found)) for run, name, kind, found in judged]
    own = [Table([], [], f"{name} {found.summary}", " ".join(found.details)) for _, name, _, found in judged]
    return _section("Convergence", own, subjects)


def _losses(report: Report) -> Section:
    cases = [case for case in report.cases if any(side.record.losses for side in case.sides)]
    cases.sort(key=lambda case: (-gravity(case.outcome), not any(side.checks() for side in case.sides)))
    # Lining up two curves takes time, so it is done only for those that are plotted.
    subjects = [
        (names.case_id(c), loss_plots.of_case(c) if i < MOST_PLOTTED else []) for i, c in enumerate(cases)
    ]
    return _section("Losses", [], subjects)


def _schedules(report: Report) -> Section:
    checks = [(run, name, *each) for run, name, s in names.runs(report) for each in wording.named_checks(s)]
    # Two flat lines that agree show nothing.
    telling = [each for each in checks if any(map(schedule_plots.moves, each[3].schedules))]
    telling.sort(key=lambda each: -gravity(each[3].outcome))
    subjects = [(f"{run}/{kind}", schedule_plots.panels(name, own, kind)) for run, name, kind, own in telling]
    return _section("Schedules", [], subjects)


def _errors(report: Report) -> Section:
    traced = sorted(wording.traced(report), key=lambda each: -gravity(each[3].outcome))
    subjects = [(f"{run}/{kind}", error_plots.panels(title, check)) for run, kind, title, check in traced]
    return _section("Error against noise", tables.resolution(report), subjects)


def _history(report: Report) -> Section:
    known = {run: name for run, name, _ in names.runs(report)}
    named = [(known.get(past.run) or label(past.run), past) for past in report.history]
    moved = [(name, past) for name, past in named if past.versions[1:]]
    single = [(name, past) for name, past in named if not past.versions[1:]]
    own = [tables.history(past, name) for name, past in moved[:_MOST_HISTORIES]]
    drift = "In brackets is the drift from the oldest comparable baseline."
    note = f"{drift} Times of different days are context." if own else ""
    if moved[_MOST_HISTORIES:]:
        note += f" `samestep baselines history` shows all {len(moved):,}."
    if single:
        note += f" {plural(len(single), 'run')} had one baseline only."
        firsts = [tables.history(past, name) for name, past in single]
        rows = [Row([table.title, *row.cells[:-1]]) for table in firsts for row in table.rows]
        gaps = " ".join(dict.fromkeys(gap for _, past in single for gap in past.gaps))
        own.append(Table(["Run", *firsts[0].header[:-1]], rows, note=gaps))
    return _section("History", own, [("/History", series_plots.history(*each)) for each in moved], note)


def _provenance(report: Report) -> Section:
    records = [side.record for _, side in report.sides()]
    machines = Counter(_describe(record.fingerprint) for record in records if record.fingerprint)
    note = f"samestep {report.samestep_version} ran {report.config_file or 'without a config'}"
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
