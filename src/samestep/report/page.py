"""report.html: one file, which loads nothing."""

import itertools
import re
from urllib.parse import quote

from markupsafe import Markup

from samestep.common import paths
from samestep.common.text import spelt
from samestep.judge.report import Report
from samestep.report import grid, overview, plots, story, wording
from samestep.report.case_view import Views
from samestep.report.markdown import environment
from samestep.report.sections import MOST_PLOTTED, Section

# A shape beside each word, so that no verdict rests on colour.
_SIGNS = {"pass": "✓", "fail": "✕", "inconclusive": "?", "measured": "≈", "accepted": "!"}
_THEMED = {
    "#ffffff": "none",
    "#000000": "currentColor",
    plots.GREY: "var(--muted)",
    plots.BLUE: "var(--link)",
    plots.SHADE: "var(--rule)",
    plots.FAILED: "var(--fail)",
}
# The cases hold what these sections would repeat.
_TOLD_BY_CASES = ("Runs", "Coverage", "Convergence", "Losses", "Schedules")


def to_page(report: Report, sections: list[Section]) -> str:
    def finalize(value: object) -> str:
        return value if isinstance(value, Markup) else spelt(str(value))

    numbers = itertools.count()
    filters = {
        "inline": lambda svg: _inline(svg, f"p{next(numbers)}-"),
        "url": lambda text: quote(text, safe="/+", errors="backslashreplace"),
        "sentence": lambda text: text[:1].upper() + text[1:],
    }
    own_tables: dict[str, list[object]] = {}
    for table in (table for section in sections for table in section.tables if table.suite):
        own_tables.setdefault(table.suite, []).append(table)
    rest = [each for each in sections if each.title not in _TOLD_BY_CASES]
    templates = environment(filters, autoescape=True, finalize=finalize)
    return templates.get_template("report.html.jinja").render(
        report=report,
        headline=wording.headline(report),
        chapters=story.chapters(report),
        suites=overview.suites(report),
        tables_of=own_tables,
        sections=[each for each in rest if not all(table.suite for table in each.tables)],
        views=Views(report, sections),
        grid=grid.grid,
        signs=_SIGNS,
        most_plotted=MOST_PLOTTED,
        log_of=lambda run: paths.RUN_LOG.format(run=run).removeprefix(f"{paths.RESULTS}/"),
    )


def _inline(svg: bytes, prefix: str) -> Markup:
    """The plot as an element in the page's colours. matplotlib escapes text, so only tags hold < or >.

    Its ids get the prefix, because a browser does not find a clip path in a twin that is folded away.
    """

    def themed(tag: re.Match[str]) -> str:
        own = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}", re.sub(r'^<g id="[^"]*"', "<g", tag[0]))
        return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda found: _THEMED.get(found[0], found[0]), own)

    text = svg.decode()
    text = re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], flags=re.DOTALL)
    return Markup(re.sub(r">\s+<", "><", re.sub(r"<[^>]+>", themed, text)))
