"""Writes a report's files."""

from pathlib import Path

from samestep.files import write_atomically
from samestep.pipeline import paths
from samestep.report.markdown import by_suite, to_markdown
from samestep.report.models import Report
from samestep.report.plots import loss_plot


def render(report: Report, root: Path) -> None:
    folder, plots = root / paths.PLOTS, {}
    for old in folder.glob("*.svg"):
        old.unlink()
    for suite, cases in by_suite(report).items():
        if image := loss_plot(cases):
            write_atomically(folder / f"{suite}.svg", image)
            plots[suite] = f"{folder.name}/{suite}.svg"
    write_atomically(root / paths.REPORT_MARKDOWN, to_markdown(report, plots))
    report.write(root / paths.REPORT_JSON)
