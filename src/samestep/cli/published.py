"""`samestep rebuild` and `samestep remeasure`: a project's own published reports."""

import argparse
from collections import Counter
from pathlib import Path

from samestep.common import paths
from samestep.common.errors import EXIT_CODES
from samestep.common.files import to_json
from samestep.judge.replication import replicate
from samestep.publishing import bundle
from samestep.publishing.remeasure import remeasure
from samestep.report.text import aligned, label, paragraphs, plural
from samestep.run.locks import lock_project


def run_rebuild(args: argparse.Namespace) -> int:
    published = bundle.load(Path.cwd(), args.name)
    into = args.into or Path(paths.RESULTS, paths.PUBLISHED, args.name)
    other, count = bundle.rebuild(published, into), len(published.manifest.rendered)
    lines = [f"{count - len(other)} of {plural(count, 'file')} were rebuilt from the records, byte for byte."]
    if other:
        maker = f"samestep {published.report().samestep_version}"
        lines.append(f"Today's samestep or matplotlib renders the others differently than {maker} did.")
        lines.append(f"They are the stored copies: {', '.join(other[:5])}{', ...' if other[5:] else ''}")
    print(paragraphs([[*lines, f"Report: {into / 'report.html'}"]]), end="")
    return 0


def run_remeasure(args: argparse.Namespace) -> int:
    root = Path.cwd()
    published = bundle.load(root, args.name)
    lock_project(root / paths.LOCK)
    report, project = remeasure(root, published, args.rev, root / paths.REMEASURED)
    sides = [
        {case.run_id(side): side for case in (*each.cases, *each.unfitting) for side in case.sides}
        for each in (published.report(), report)
    ]
    result = replicate(*sides)
    rows = [
        [each.standing, label(each.run), each.name, each.published, each.measured, each.note]
        for each in result.figures
    ]
    counts = Counter(each.standing for each in result.figures)
    end = f"{counts['holds']} hold, {counts['differs']} differ, {counts['inconclusive']} are inconclusive."
    page = (project / paths.REPORT_HTML).relative_to(root)
    last = [f"{result.outcome.upper()}: {end}", f"New report: {page}"]
    text = paragraphs([aligned([["", "", "", "published", "now", ""], *rows]), last])
    print(to_json(result.model_dump()) if args.json else text, end="")
    return EXIT_CODES[result.outcome]
