"""`samestep diff`: a verdict on the losses in logs."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from samestep.cli.arguments import add_log_arguments, image_format, positive
from samestep.common.errors import EXIT_CODES, UserError

if TYPE_CHECKING:
    from samestep.adhoc.difference import Difference


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare the losses in logs",
        description="Compares each candidate's losses with the reference's, step by step. The logs may be of "
        "different formats. Exits 0 on a pass, 1 if one diverges, 2 on bad input, and 3 when inconclusive.",
    )
    parser.add_argument("reference", type=Path, metavar="REFERENCE")
    parser.add_argument("candidates", type=Path, nargs="+", metavar="CANDIDATE")
    add_log_arguments(parser)
    parser.add_argument(
        "--loss", action="append", default=[], metavar="NAME", help="its column, in all logs or in each"
    )
    rule = parser.add_mutually_exclusive_group()
    rule.add_argument("--tolerance", type=positive(1), metavar="FRACTION", help="of the loss, at each step")
    rule.add_argument(
        "--repeat",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="another run of the reference",
    )
    parser.add_argument(
        "--shift", type=int, metavar="N", help="added to the candidates' steps; default: 0 or ±1"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the losses and their differences")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.adhoc.difference import difference
    from samestep.common.files import to_json, write_atomically
    from samestep.logs.read import read
    from samestep.logs.terms import LogOptions
    from samestep.logs.throughput import Window

    paths = [args.reference, *args.repeat, *args.candidates]
    if len(args.loss) not in (0, 1, 1 + len(args.candidates)):
        raise UserError("--loss: give it once, or once for each log.")
    names = (
        args.loss[:1] * len(args.repeat) + args.loss if args.loss[1:] else (args.loss or [None]) * len(paths)
    )
    logs = [
        read(path, LogOptions(args.format, args.pattern, name))
        for path, name in zip(paths, names, strict=True)
    ]
    references, candidates = logs[: -len(args.candidates)], logs[-len(args.candidates) :]
    if twice := {path.resolve() for path in args.repeat} & {path.resolve() for path in args.candidates}:
        raise UserError(f"--repeat: {min(twice).name} is a candidate too, and would be inside its own band.")
    result, drawn = difference(references, candidates, Window(*args.steps), args.tolerance, args.shift)
    print(to_json(result.model_dump()) if args.json else _text(result), end="")
    if args.plot:
        from samestep.report.loss_plots import diff_plot

        write_atomically(args.plot, diff_plot(result.reference.file, drawn, image_format(args.plot)))
    return EXIT_CODES[result.outcome]


def _text(result: "Difference") -> str:
    from samestep.report.text import paragraphs

    blocks, old = [], result.reference.step_time
    for each in result.candidates:
        check, details = each.numerics, list(each.numerics.details)
        if old and each.step_time:
            times = f"{each.step_time * 1000:,.1f} ms a step against {old * 1000:,.1f}"
            details.append(f"{times}. That is context: runs made apart can differ by a quarter.")
        blocks.append(
            [f"{check.outcome.upper()}  {each.file} {check.summary}", *(f"      {line}" for line in details)]
        )
    warnings = [
        f"Warning: {line}" for each in (result.reference, *result.candidates) for line in each.warnings
    ]
    return paragraphs([*blocks, warnings] if warnings else blocks)
