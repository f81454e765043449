"""A report's files. They depend on the report alone, so that a published one can be rebuilt."""

from samestep.common.files import to_json
from samestep.judge.report import Report
from samestep.report import exports, inference_tables, overview, story
from samestep.report.comment import to_comment
from samestep.report.junit import to_junit
from samestep.report.markdown import template
from samestep.report.page import to_page
from samestep.report.sections import sections


def files(report: Report) -> dict[str, bytes]:
    """The content of each file, by its path under results/."""
    parts = sections(report)
    texts = {
        "report.md": template("report.md.jinja").render(
            report=report, chapters=story.chapters(report), suites=overview.suites(report), sections=parts
        ),
        "report.html": to_page(report, parts),
        "comment.md": to_comment(report),
        "junit.xml": to_junit(report),
        **exports.scaling_files(report),
        **exports.sweep_files(report),
        **inference_tables.csv_files(report),
        "report.json": to_json(report.model_dump()),
    }
    plots = {plot.file: plot.svg for part in parts for plot in part.plots}
    return plots | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
