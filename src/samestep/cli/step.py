"""`samestep step`: how the rules call the pipeline. It is internal, and left out of the help."""

import argparse
import contextlib
import traceback
from pathlib import Path
from typing import Any

from samestep.files import write_atomically
from samestep.run.locks import machine_lock


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("step")
    parser.add_argument("name")
    parser.add_argument("subject", nargs="*")
    parser.add_argument("--log", type=Path, help="gets a copy of an error")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.pipeline import coordinator

    coordinator.follow()
    try:
        # Timed steps take the lock themselves. Others share it, to stay out of other projects' timings.
        with (
            contextlib.nullcontext()
            if args.name in ("run_side", "time_case")
            else machine_lock(exclusive=False)
        ):
            from samestep.pipeline import paths, steps
            from samestep.pipeline.plan import Plan

            root = Path.cwd()
            return int(getattr(steps, args.name)(root, Plan.read(root / paths.PLAN), *args.subject))
    except Exception:
        if args.log:
            write_atomically(args.log, traceback.format_exc())
        raise
