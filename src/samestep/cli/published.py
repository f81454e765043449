"""`samestep rebuild` and `samestep remeasure`: a project's own published reports."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.errors import EXIT_CODES
from samestep.common.files import to_json
from samestep.report.text import aligned, label, paragraphs, plural


def add_parsers(commands: Any) -> None:
    rebuild = commands.add_parser(
        "rebuild",
        help="rebuild a published report, byte for byte",
        description="Renders a published report from its records, and writes it with its logs and config.",
    )
    rebuild.add_argument("name", metavar="NAME")
    rebuild.add_argument("--into", type=Path, metavar="DIR", help="default: results/published/NAME")
    rebuild.set_defaults(run=_rebuild)
    remeasure = commands.add_parser(
        "remeasure",
        help="measure a published report again",
        description="Runs a published report's config at its commit, and says which figures hold. "
        "Exits 0 if all do, 1 if one differs, 2 on bad input, and 3 when inconclusive.",
    )
    remeasure.add_argument("name", metavar="NAME")
    remeasure.add_argument("--rev", metavar="REV", help="run this commit in place of the published one")
    remeasure.add_argument("--json", action="store_true", help="print JSON and nothing else")
    remeasure.set_defaults(run=_remeasure)


def _rebuild(args: argparse.Namespace) -> int:
    from samestep.publishing import bundle
    from samestep.publishing.rebuild import rebuild

    published = bundle.load(Path.cwd(), args.name)
    into = args.into or Path(paths.RESULTS, paths.PUBLISHED, args.name)
    other, count = rebuild(published, into), len(published.manifest.rendered)
    lines = [f"{count - len(other)} of {plural(count, 'file')} were rebuilt from the records, byte for byte."]
    if other:
        version = published.report().samestep_version
        lines.append(
            f"Today's samestep or matplotlib renders the others differently than samestep {version} did."
        )
        lines.append(f"They are the stored copies: {', '.join(other[:5])}{', ...' if other[5:] else ''}")
    print(paragraphs([[*lines, f"Report: {into / 'report.html'}"]]), end="")
    return 0


def _remeasure(args: argparse.Namespace) -> int:
    from samestep.judge.replication import replicate
    from samestep.publishing import bundle
    from samestep.publishing.remeasure import remeasure
    from samestep.run.locks import lock_project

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
    last = [
        f"{result.outcome.upper()}: {end}",
        f"New report: {(project / paths.REPORT_HTML).relative_to(root)}",
    ]
    text = paragraphs([aligned([["", "", "", "published", "now", ""], *rows]), last])
    print(to_json(result.model_dump()) if args.json else text, end="")
    return EXIT_CODES[result.outcome]
