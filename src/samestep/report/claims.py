"""The last words of `reproduce`."""

from collections import Counter

from samestep.claims.verdicts import Reproduction
from samestep.common import paths
from samestep.report.text import aligned, paragraphs


def summary(report: Reproduction) -> str:
    rows, findings = [], []
    for claims in report.claims:
        counts = Counter(figure.words for figure in claims.figures)
        verdicts = ", ".join(f"{count} {words}" for words, count in counts.items())
        rows.append([claims.outcome.upper(), claims.title, verdicts])
        for each in claims.figures:
            if each.verdict == "different":
                figures = f"published {each.published}, computed {each.shown or 'nothing'}"
                findings.append(f"{claims.title} / {each.name}: {figures}. {each.note}".rstrip())
            elif each.verdict == "unavailable":
                findings.append(f"{claims.title}: {each.note}")
    end = [f"{report.outcome.upper()}: {report.headline}", f"Report: {paths.REPRODUCTION}"]
    return paragraphs([block for block in (aligned(rows), list(dict.fromkeys(findings)), end) if block])
