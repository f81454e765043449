"""`samestep compare`: a verdict on two commands, with no config."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from samestep.cli import jobs
from samestep.cli.arguments import image_format
from samestep.common.errors import EXIT_CODES


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two training commands",
        description="Says whether two commands compute the same numbers, and which is faster. Files that the "
        "scripts write are thrown away. Exits 0 on a pass, 1 if the candidate diverges or is slower, "
        "2 on bad input, and 3 when inconclusive.",
    )
    parser.add_argument("reference", metavar="REFERENCE", help='a command in quotes: "python train.py"')
    parser.add_argument("candidate", metavar="CANDIDATE", help="the changed command")
    parser.add_argument("--only", choices=["numerics", "speed"], help="the verdict to give")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the errors beside the noise")
    jobs.add_arguments(parser, at_least="default 1")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.adhoc.comparison import compare
    from samestep.common.files import to_json, write_atomically
    from samestep.report import terminal
    from samestep.report.text import say

    root = Path.cwd()
    sides = [jobs.job_of(args, side, root) for side in ("reference", "candidate")]
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        result = compare(
            sides,
            root,
            Path(logs),
            numerics=args.step_is in (None, "optimizer") and args.only != "speed",
            speed=None if args.only == "numerics" else jobs.speed_of(args),
            step_is=args.step_is,
            may_shorten=not args.steps,
        )
    print(to_json(result.model_dump()) if args.json else terminal.comparison(result.checks()), end="")
    if args.plot and result.numerics and result.numerics.phases:
        from samestep.report.error_plots import error_plot

        write_atomically(
            args.plot, error_plot("candidate against reference", result.numerics, image_format(args.plot))
        )
    elif args.plot:
        say(f"{args.plot} was not written: there are no traces to draw.")
    return EXIT_CODES[result.outcome()]
