"""`samestep step`: how the rules call the pipeline. It is internal, and left out of the help."""

import argparse
import atexit
import contextlib
import gc
import importlib
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_type_hints

from samestep.common.errors import EXIT_FAILED, UserError, explain
from samestep.common.files import write_atomically
from samestep.run.locks import machine_lock


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("step")
    parser.add_argument("name")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.pipeline import coordinator, steps

    coordinator.follow()
    # A step is short, and most of it is imports, in which the collector finds nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    module, _, function = args.name.partition(".")
    errors = None
    try:
        with contextlib.nullcontext() if args.name in steps.TIMED else machine_lock(exclusive=False):
            step = getattr(importlib.import_module(f"{steps.__name__}.{module}"), function)
            arguments = _arguments(step, args.flags)
            errors = arguments.pop("errors")
            return int(step(**arguments) or 0)
    except Exception as error:
        with contextlib.suppress(OSError):  # On a full disk, the error is printed at once.
            if errors:
                write_atomically(errors, traceback.format_exc())
            if isinstance(error, UserError | OSError):
                steps.close_with(f"{explain(error)}\n")
                return EXIT_FAILED
        raise


def _arguments(step: Callable[..., Any], flags: list[str]) -> dict[str, Any]:
    """Each parameter of the step is a flag. An optional file is a flag with no value or one."""
    parser = argparse.ArgumentParser(prog=f"samestep step {step.__name__}")
    parser.add_argument("--errors", type=Path, help="gets a copy of an error")
    counts: dict[object, Any] = {list[Path]: "*", Path | None: "?"}
    for name, kind in get_type_hints(step).items():
        if name != "return":
            convert = str if kind is str else Path
            parser.add_argument(f"--{name}", type=convert, nargs=counts.get(kind), required=True)
    return vars(parser.parse_args(flags))
