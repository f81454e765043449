"""`samestep compare`: a verdict on two commands, with no config."""

import argparse
import tempfile
from pathlib import Path
from typing import Any, get_args

from samestep.cli.arguments import between, image_format, positive
from samestep.errors import EXIT_CODES, UserError
from samestep.run.job import Step

DEFAULT_STEPS = 12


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
    parser.add_argument(
        "--steps", type=between(2, 10**6), metavar="N", help=f"optimizer steps; default {DEFAULT_STEPS}"
    )
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the errors beside the noise")
    parser.add_argument(
        "--seed", type=between(0, 2**32 - 1), metavar="N", help="seed Python, NumPy and torch"
    )
    parser.add_argument("--deterministic", action="store_true", help="use torch's deterministic algorithms")
    parser.add_argument("--no-dropout", action="store_true", help="turn dropout off on both sides")
    parser.add_argument(
        "--writable", action="append", default=[], metavar="PATH", help="a path that the commands may change"
    )
    parser.add_argument(
        "--timeout", type=between(1, 10**7), default=600, metavar="SECONDS", help="for each run; default 600"
    )
    _add_speed_arguments(parser.add_argument_group("speed"))
    parser.set_defaults(run=run)


def _add_speed_arguments(group: Any) -> None:
    group.add_argument("--step-is", choices=get_args(Step), help="what a step is; default: found out")
    group.add_argument(
        "--at-least",
        type=positive(1000),
        default=1.0,
        metavar="X",
        help="the lowest relative speed; default 1",
    )
    group.add_argument(
        "--margin",
        type=positive(1),
        metavar="FRACTION",
        help="a difference that does not matter; default 0.02",
    )
    group.add_argument(
        "--max-seconds", type=positive(10**7), metavar="SECONDS", help="for timing; default 120"
    )
    group.add_argument("--no-turns", action="store_true", help="alternate whole processes")
    group.add_argument("--no-steady-allocator", action="store_true", help="leave malloc's settings alone")


def run(args: argparse.Namespace) -> int:
    from samestep.adhoc.commands import job_for
    from samestep.adhoc.comparison import compare
    from samestep.config.cases import Speed
    from samestep.files import to_json, write_atomically
    from samestep.report import terminal

    trains = args.step_is in (None, "optimizer")
    if args.only == "numerics" and not trains:
        raise UserError(f"--only numerics needs an optimizer, and --step-is says {args.step_is}.")
    root = Path.cwd()
    settings = {"steps": args.steps or DEFAULT_STEPS, "timeout": args.timeout, "writable": args.writable}
    settings |= {"seed": args.seed, "deterministic": args.deterministic, "dropout": not args.no_dropout}
    jobs = [job_for(side, getattr(args, side), root, **settings) for side in ("reference", "candidate")]
    speed = Speed(
        at_least=args.at_least,
        margin=args.margin or Speed.margin,
        max_seconds=args.max_seconds or Speed.max_seconds,
        turns=not args.no_turns,
        steady_allocator=not args.no_steady_allocator,
    )
    with tempfile.TemporaryDirectory(prefix="samestep-logs-") as logs:
        result = compare(
            jobs,
            root,
            Path(logs),
            numerics=trains and args.only != "speed",
            speed=None if args.only == "numerics" else speed,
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
        terminal.say(f"{args.plot} was not written: there are no traces to draw.")
    return EXIT_CODES[result.outcome()]
