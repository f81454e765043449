"""`samestep step`: how the rules call the pipeline. It is internal, and left out of the help."""

import argparse
import atexit
import contextlib
import gc
import importlib
import traceback
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.errors import EXIT_FAILED, UserError, explain
from samestep.common.files import write_atomically
from samestep.run.locks import machine_lock


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("step")
    parser.add_argument("name")
    parser.add_argument("subject", nargs="*")
    parser.add_argument("--log", type=Path, help="gets a copy of an error")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.pipeline import coordinator, steps

    coordinator.follow()
    # A step is short, and most of it is imports, in which the collector finds nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    root, (module, _, function) = Path.cwd(), args.name.partition(".")
    try:
        with contextlib.nullcontext() if args.name in steps.TIMED else machine_lock(exclusive=False):
            from samestep.pipeline.plan import Plan

            step = getattr(importlib.import_module(f"{steps.__name__}.{module}"), function)
            return int(step(root, Plan.read(root / paths.PLAN), *args.subject) or 0)
    except Exception as error:
        with contextlib.suppress(OSError):  # On a full disk, the error is printed at once.
            if args.log:
                write_atomically(args.log, traceback.format_exc())
            if isinstance(error, UserError | OSError):
                steps.close_with(root, f"{explain(error)}\n")
                return EXIT_FAILED
        raise
