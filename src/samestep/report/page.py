"""report.html: one file, which loads nothing."""

import re

from markupsafe import Markup

from samestep.common import paths
from samestep.judge.report import Report
from samestep.report import plots, wording
from samestep.report.markdown import environment
from samestep.report.sections import Section
from samestep.report.text import label, spelt

# A shape and a word, so that no verdict rests on colour.
_MARKS = {"pass": "✓ pass", "fail": "✕ fail", "inconclusive": "? inconclusive", "measured": "≈ measured"}
_THEMED = {
    "#ffffff": "none",
    "#000000": "currentColor",
    plots.GREY: "var(--muted)",
    plots.BLUE: "var(--link)",
    plots.SHADE: "var(--rule)",
    plots.FAILED: "var(--fail)",
}
_MOST_FINDINGS = 20


def to_page(report: Report, sections: list[Section]) -> str:
    def finalize(value: object) -> str:
        return value if isinstance(value, Markup) else spelt(str(value))

    filters = {"inline": _inline, "label": label, "sentence": lambda text: text[0].upper() + text[1:]}
    templates = environment(filters, autoescape=True, finalize=finalize)
    return templates.get_template("report.html.jinja").render(
        report=report,
        sections=sections,
        wording=wording,
        marks=_MARKS,
        most_findings=_MOST_FINDINGS,
        log_of=lambda run: paths.RUN_LOG.format(run=run).removeprefix(f"{paths.RESULTS}/"),
    )


def _inline(svg: bytes) -> Markup:
    """The plot as an element in the page's colours. matplotlib escapes text, so only tags hold < or >."""

    def themed(tag: re.Match[str]) -> str:
        without_id = re.sub(r'^<g id="[^"]*"', "<g", tag[0])
        return re.sub(r"(?<=: )#[0-9a-f]{6}", lambda found: _THEMED.get(found[0], found[0]), without_id)

    text = svg.decode()
    text = re.sub(r"<style.*?</style>", "", text[text.index("<svg") :], flags=re.DOTALL)
    return Markup(re.sub(r">\s+<", "><", re.sub(r"<[^>]+>", themed, text)))
