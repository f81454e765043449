"""`samestep compat`: stands in for the tools that samestep replaces."""

import argparse
import sys
from typing import Any

from samestep.errors import EXIT_CODES


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("compat", help="take the flags of another tool, and give its output")
    apex = parser.add_subparsers(required=True, metavar="TOOL").add_parser(
        "apex",
        help="apex's mixed-precision check",
        description="Compares the run files of one cell in the current folder, such as "
        "True_O2_128.0_None_False and False_O2_128.0_None_False. Their losses must have the same bits.",
    )
    apex.add_argument("--opt-level", required=True, metavar="LEVEL")
    apex.add_argument("--loss-scale", default="None", metavar="SCALE")
    apex.add_argument("--keep-batchnorm-fp32", default="None", metavar="KEEP")
    apex.add_argument("--fused-adam", action="store_true")
    apex.add_argument(
        "--use_baseline", "--use-baseline", action="store_true", help="also compare with baselines/"
    )
    apex.set_defaults(run=_run_apex)


def _run_apex(args: argparse.Namespace) -> int:
    from samestep.compat import apex

    cell = (args.opt_level, args.loss_scale, args.keep_batchnorm_fp32, args.fused_adam)
    names = apex.file_names(*cell, baseline=args.use_baseline)
    runs = [apex.read(name) for name in names]
    print(*names, *apex.table(runs), sep="\n", flush=True)
    outcome, reasons = apex.judge(runs)
    print(*(f"{outcome.upper()}  {reason}" for reason in reasons), sep="\n", file=sys.stderr)
    return EXIT_CODES[outcome]
