"""The flags that say how a command is run and timed. `compare` and `bisect` share them."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from samestep.cli.arguments import between, positive
from samestep.common.errors import UserError
from samestep.run.job import DEFAULT_STEPS, DEFAULT_THREADS, DEFAULT_TIMEOUT, Job, StepKind

if TYPE_CHECKING:
    from samestep.config.cases import Speed


def add_arguments(parser: argparse.ArgumentParser, at_least: str) -> None:
    parser.add_argument(
        "--steps", type=between(2, 10**6), metavar="N", help=f"optimizer steps; default {DEFAULT_STEPS}"
    )
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    parser.add_argument(
        "--seed", type=between(0, 2**32 - 1), metavar="N", help="seed Python, NumPy and torch"
    )
    parser.add_argument("--deterministic", action="store_true", help="use torch's deterministic algorithms")
    parser.add_argument("--no-dropout", action="store_true", help="turn dropout off on both sides")
    parser.add_argument(
        "--writable", action="append", default=[], metavar="PATH", help="a path that the commands may change"
    )
    parser.add_argument(
        "--threads", type=between(1, 1024), metavar="N", help=f"default: OMP_NUM_THREADS or {DEFAULT_THREADS}"
    )
    parser.add_argument(
        "--timeout", type=between(1, 10**7), metavar="SECONDS", help=f"of each run; default {DEFAULT_TIMEOUT}"
    )
    parser.add_argument("--share-import", action="store_true", help="run on CPU, and import torch only once")
    group = parser.add_argument_group("speed")
    group.add_argument("--step-is", choices=get_args(StepKind), help="what a step is; default: found out")
    group.add_argument(
        "--at-least", type=positive(1000), metavar="X", help=f"the lowest relative speed; {at_least}"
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


def job_of(args: argparse.Namespace, argument: str, root: Path) -> Job:
    from samestep.adhoc.commands import job_for

    if args.only == "numerics" and args.step_is not in (None, "optimizer"):
        raise UserError(f"--only numerics needs an optimizer, and --step-is says {args.step_is}.")
    return job_for(
        argument,
        getattr(args, argument),
        root,
        steps=args.steps or DEFAULT_STEPS,
        threads=args.threads or (None if os.getenv("OMP_NUM_THREADS") else DEFAULT_THREADS),
        timeout=args.timeout or DEFAULT_TIMEOUT,
        writable=args.writable,
        seed=args.seed,
        deterministic=args.deterministic,
        dropout=not args.no_dropout,
        share_import=args.share_import,
        device="cpu" if args.share_import else "any",
    )


def speed_of(args: argparse.Namespace) -> "Speed":
    from samestep.config.cases import Speed

    return Speed(
        at_least=args.at_least or 1.0,
        margin=args.margin or Speed.margin,
        max_seconds=args.max_seconds or Speed.max_seconds,
        turns=not args.no_turns,
        steady_allocator=not args.no_steady_allocator,
    )
