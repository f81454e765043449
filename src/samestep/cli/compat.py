"""`samestep compat`: stands in for the tools that samestep replaces."""

import argparse
import sys
from pathlib import Path
from typing import Any

from samestep.cli.arguments import between
from samestep.common import paths
from samestep.common.errors import EXIT_CODES, UserError


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("compat", help="take the flags of another tool, and give its output")
    tools = parser.add_subparsers(required=True, metavar="TOOL")
    _add_apex(tools)
    _add_dlperf(tools)
    _add_inference(tools)


def _add_apex(tools: Any) -> None:
    apex = tools.add_parser(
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


def _add_dlperf(tools: Any) -> None:
    parser = tools.add_parser(
        "dlperf",
        help="DLPerf's scaling table",
        description="Reads DIR/{N}n{G}g/{model}_b{batch}_{precision}_{run}.log, and writes each topology's "
        "average speed, median speed and speedup as JSON.",
    )
    count = between(1, 10**9)
    parser.add_argument("-ld", "--log_dir", type=Path, required=True, metavar="DIR")
    parser.add_argument("-od", "--output_dir", type=Path, default=Path("result"), metavar="DIR")
    parser.add_argument("-wb", "--warmup_batches", type=count, default=20, metavar="W")
    parser.add_argument("-tb", "--train_batches", type=count, default=110, metavar="T")
    parser.add_argument("-bz", "--batch_size_per_device", type=int, metavar="N", help="the file name decides")
    parser.set_defaults(run=_run_dlperf)


def _run_dlperf(args: argparse.Namespace) -> int:
    from samestep.common.files import to_json, write_atomically
    from samestep.compat import dlperf
    from samestep.report.text import spelt

    if args.warmup_batches >= args.train_batches:
        raise UserError("--train_batches must be more than --warmup_batches.")
    runs, gaps = dlperf.read_runs(args.log_dir, args.warmup_batches, args.train_batches)
    table, more_gaps = dlperf.table(runs)
    if runs:
        file = args.output_dir / dlperf.result_name(args.log_dir)
        write_atomically(file, to_json(table))
        lines = [spelt(f"{run.path}: {run.speed}") for run in runs]
        print(*lines, f"{to_json(table)}Written to {file}", sep="\n")
    for gap in gaps + more_gaps:
        print(spelt(f"INCONCLUSIVE  {gap}"), file=sys.stderr)
    return EXIT_CODES["inconclusive" if gaps or more_gaps else "pass"]


def _add_inference(tools: Any) -> None:
    parser = tools.add_parser(
        "inference",
        help="the tables of PyTorch's inference benchmark",
        description="Reads results/FILE_NAME, and gives the experiment a row in "
        "results/output_{batch}_{compile}.md. A row of that name is replaced.",
    )
    parser.add_argument("--csv", required=True, metavar="FILE_NAME")
    parser.add_argument("--name", required=True, metavar="EXPERIMENT")
    parser.set_defaults(run=_run_inference)


def _run_inference(args: argparse.Namespace) -> int:
    from samestep.compat import inference
    from samestep.report import inference_tables

    if not args.name.strip():
        raise UserError("--name: is empty. Give the row a name.")
    folder = Path(paths.RESULTS)
    setting, repeats = inference.read(folder / args.csv)
    for table in inference_tables.add(folder, setting, args.name, repeats):
        print(f"Written to {folder / table}")
    return 0
