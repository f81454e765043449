"""`samestep compare`: a verdict on two commands, with no config."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

from samestep.errors import EXIT_CODES

DEFAULT_STEPS = 12


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="compare two training commands",
        description="Runs both commands for a few steps, and says whether they compute the same numbers. "
        "Files that the scripts write are thrown away. Exits 0 on a pass, 1 if they diverge, 2 on bad input, "
        "and 3 when inconclusive.",
    )
    parser.add_argument("reference", metavar="REFERENCE", help='a command in quotes: "python train.py"')
    parser.add_argument("candidate", metavar="CANDIDATE", help="the changed command")
    parser.add_argument("--only", choices=["numerics"], help="the verdict to give")
    parser.add_argument(
        "--steps", type=_between(2, 10**6), metavar="N", help=f"optimizer steps; default {DEFAULT_STEPS}"
    )
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the errors beside the noise")
    parser.add_argument(
        "--seed", type=_between(0, 2**32 - 1), metavar="N", help="seed Python, NumPy and torch"
    )
    parser.add_argument("--deterministic", action="store_true", help="use torch's deterministic algorithms")
    parser.add_argument("--no-dropout", action="store_true", help="turn dropout off on both sides")
    parser.add_argument(
        "--writable", action="append", default=[], metavar="PATH", help="a path that the commands may change"
    )
    parser.add_argument(
        "--timeout", type=_between(1, 10**7), default=600, metavar="SECONDS", help="for each run; default 600"
    )
    parser.set_defaults(run=run)


def _between(low: int, high: int) -> Any:
    def convert(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high:,}, not {text!r}")
        return int(text)

    return convert


def run(args: argparse.Namespace) -> int:
    from samestep.adhoc.commands import job_for
    from samestep.adhoc.comparison import compare
    from samestep.files import to_json, write_atomically
    from samestep.report import terminal

    root = Path.cwd()
    settings = {"steps": args.steps or DEFAULT_STEPS, "timeout": args.timeout, "writable": args.writable}
    settings |= {"seed": args.seed, "deterministic": args.deterministic, "dropout": not args.no_dropout}
    old, new = (job_for(side, getattr(args, side), root, **settings) for side in ("reference", "candidate"))
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        result = compare(old, new, root, Path(logs), may_shorten=not args.steps, say=terminal.say)
    print(to_json(result.model_dump()) if args.json else terminal.comparison(result.numerics), end="")
    if args.plot and result.numerics.phases:
        from samestep.report.error_plots import error_plot

        kind = "png" if args.plot.suffix.lower() == ".png" else "svg"
        write_atomically(args.plot, error_plot("candidate against reference", result.numerics, kind))
    elif args.plot:
        terminal.say(f"{args.plot} was not written: there are no traces to draw.")
    return EXIT_CODES[result.numerics.outcome]
