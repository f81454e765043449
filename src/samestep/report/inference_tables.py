"""The CSV and the markdown tables of PyTorch's inference benchmark."""

import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from samestep.common.errors import UserError
from samestep.common.files import to_csv, write_together
from samestep.config.cases import REFERENCE
from samestep.judge.report import Report
from samestep.report.markdown import escape
from samestep.report.text import MISSING, say
from samestep.verify.models import CaseVerdict, SideVerdict

MAIN = {
    "warmup_latency": "Warmup_latency (s)",
    "average_latency": "Average_latency (s)",
    "throughput": "Throughput (samples/sec)",
    "gpu_util": "GPU Utilization (%)",
}
# In a file of their own, because the original tool appends rows of four figures to the main one.
PERCENTILES = {f"p{percent}_latency": f"P{percent}_latency (s)" for percent in (50, 95, 99)}
_CSV_COLUMNS = [
    "warmup_latency", "average_latency", "max_latency", "min_latency", "throughput", "gpu_util",
    "torch_load_time", "m_compile_time", "batch_size", "compile", *PERCENTILES,
]  # fmt: skip

Repeats = Sequence[Mapping[str, float | None]]


@dataclass(frozen=True)
class Setting:
    batch_size: int
    compile: bool

    def __str__(self) -> str:
        return f"output_{self.batch_size}_{str(self.compile).lower()}"


def csv_files(report: Report) -> dict[str, str]:
    files = {}
    for setting, runs in _by_setting(report).items():
        for i, (case, side) in enumerate(runs):
            repeats = [[getattr(each, name) for name in _CSV_COLUMNS] for each in side.record.served]
            rows = [[MISSING if cell is None else cell for cell in cells] for cells in repeats]
            # The first run's file has the name that the original tool gives it.
            own = f".{case.run_id(side).replace('/', '.')}" if i else ""
            if side.outcome == "pass":
                files[f"{setting}{own}.csv"] = to_csv([_CSV_COLUMNS, *rows])
    return files


def add_report(folder: Path, report: Report, experiment: str | None) -> list[str]:
    """Adds the report's rows and returns the tables' names. A run that did not pass gets no row."""
    written = []
    for setting, runs in _by_setting(report).items():
        suites = {case.suite for case, _ in runs}
        for case, side in runs:
            cases = {each.name for each, _ in runs if each.suite == case.suite}
            # A row's name has only the parts that are needed to tell it from the others.
            parts = [experiment, case.suite if not experiment or len(suites) > 1 else ""]
            parts += [case.name if len(cases) > 1 else "", side.name if side.name != REFERENCE else ""]
            name = "_".join(filter(None, parts))
            try:
                if side.outcome == "pass":
                    written += add(folder, setting, name, [each.model_dump() for each in side.record.served])
            except UserError as error:  # The report does not depend on it.
                say(str(error))
    return written


def add(folder: Path, setting: Setting, name: str, repeats: Repeats) -> list[str]:
    """Gives the experiment its row in the setting's tables, and returns their names."""
    wanted = {f"{setting}.md": MAIN}
    if PERCENTILES.keys() <= repeats[0].keys():
        wanted[f"{setting}.percentiles.md"] = PERCENTILES
    tables: dict[Path, str | bytes] = {}
    for file, columns in wanted.items():
        cells = [_mean_and_deviation([each[column] for each in repeats]) for column in columns]
        header = ["Experiment", *columns.values()]
        path = folder / file
        text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
        text = _with_row(text if text.strip() else _empty(setting, header), header, name.strip(), cells, path)
        tables[path] = text.encode(errors="surrogateescape")
    write_together(tables)
    return [*wanted]


def _by_setting(report: Report) -> dict[Setting, list[tuple[CaseVerdict, SideVerdict]]]:
    found = defaultdict(list)
    for case in report.cases:
        for side in case.sides:
            if served := side.record.served:
                found[Setting(served[0].batch_size, served[0].compile)].append((case, side))
    return found


def _mean_and_deviation(values: list[float | None]) -> str:
    if len(known := [value for value in values if value is not None]) < len(values):
        return MISSING
    return f"{statistics.fmean(known):.3f} +/- {f'{statistics.stdev(known):.3f}' if known[1:] else MISSING}"


def _empty(setting: Setting, header: list[str]) -> str:
    title = f"## Batch Size {setting.batch_size} Compile {str(setting.compile).lower()}"
    return "\n".join([title, "", _line(header), _line(["-" * len(name) for name in header]), ""])


def _with_row(text: str, header: list[str], name: str, cells: list[str], file: Path) -> str:
    """The text with the experiment's row added or replaced. Every other byte stays as it is."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    top = next((i for i, line in enumerate(lines[:-1]) if _cells(line) == header), None)
    if top is None:
        problem = f"has no table with the columns {', '.join(header)}"
        raise UserError(f"{file}: {problem}, and was left as it is. Move it away.")
    end = next((i for i in range(top, len(lines)) if not _cells(lines[i])), len(lines))
    newline = "\r\n" if lines[top].endswith("\r\n") else "\n"
    lines[end - 1] += "" if lines[end - 1].endswith("\n") else newline
    own = [i for i in range(top + 2, end) if _cells(lines[i])[0] in (name, escape(name))]
    # The original added a row each time that it was run.
    for i in reversed(own):
        del lines[i]
    lines.insert(own[0] if own else end, _line([escape(name), *cells]) + newline)
    return "".join(lines)


def _cells(line: str) -> list[str]:
    if not line.lstrip("\ufeff \t\r\n").startswith("|"):
        return []
    return [cell.strip() for cell in re.findall(r"\|((?:\\.|[^|\\])*)(?=\|)", line)]


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
