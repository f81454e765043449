"""`samestep read`: any supported log, as a table."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from samestep.cli.arguments import add_log_arguments, positive


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "read",
        help="read a training log",
        description="Prints a log's training records and its throughput. The content tells the format.",
    )
    parser.add_argument("file", type=Path, metavar="FILE")
    add_log_arguments(parser)
    parser.add_argument("--loss", metavar="NAME", help="the column that is the loss")
    parser.add_argument("--all", action="store_true", help="print every record, not the first and the last")
    parser.add_argument(
        "--samples-per-step", type=positive(10**15), metavar="N", help="over all ranks, for samples a second"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.common.files import to_json
    from samestep.logs.read import read
    from samestep.logs.terms import LogOptions
    from samestep.logs.throughput import Window, disagreements, throughput
    from samestep.report import log_tables

    log, window = read(args.file, LogOptions(args.format, args.pattern, args.loss)), Window(*args.steps)
    chosen = window.of(log.training)
    measured = throughput(chosen, args.samples_per_step)
    warnings = log.warnings + disagreements(log, chosen, measured)
    if len(log.training) and not len(chosen):
        warnings.append("No training record lies within --steps.")
    log = dataclasses.replace(log, training=chosen, warnings=warnings)
    if args.json:
        print(to_json(log_tables.as_json(log, measured)), end="")
    else:
        print(log_tables.as_text(log, measured, args.all), end="")
    return 0
