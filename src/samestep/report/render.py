"""Writes a report's files."""

from pathlib import Path

from samestep.files import write_atomically
from samestep.pipeline import paths
from samestep.report.comment import to_comment
from samestep.report.error_plots import error_plot
from samestep.report.markdown import by_suite, to_markdown
from samestep.report.models import Report
from samestep.report.plots import MAX_CASES, loss_plot
from samestep.report.wording import traced


def render(report: Report, root: Path) -> None:
    folder, plots = root / paths.PLOTS, {}
    for old in folder.glob("*.svg"):
        old.unlink()
    for suite, cases in by_suite(report).items():
        if image := loss_plot(cases):
            write_atomically(folder / f"{suite}.svg", image)
            plots[suite] = f"{folder.name}/{suite}.svg"
    error_plots = {}
    worst_first = sorted(
        traced(report), key=lambda each: ("fail", "inconclusive", "pass").index(each[1].outcome)
    )
    for number, (title, check) in enumerate(worst_first[:MAX_CASES], 1):
        # No suite's name holds a dot.
        write_atomically(folder / f"errors.{number}.svg", error_plot(title, check))
        error_plots[title] = f"{folder.name}/errors.{number}.svg"
    write_atomically(root / paths.REPORT_MARKDOWN, to_markdown(report, plots, error_plots))
    write_atomically(root / paths.COMMENT, to_comment(report))
    report.write(root / paths.REPORT_JSON)
