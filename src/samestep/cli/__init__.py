"""The `samestep` command."""

import argparse
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from samestep import __version__
from samestep.common.errors import EXIT_BAD_INPUT, UserError, explain

# In the order of the help. Each has a module of its name, except `rebuild`, which also adds `remeasure`.
_COMMANDS = ("init", "compare", "bisect", "baselines", "rebuild", "read", "diff", "compat", "step")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="samestep",
        description="Did my change keep the numbers, and is it faster?",
        epilog="To run the suites in config.yaml: snakemake --cores 8 report",
    )
    parser.add_argument("--version", action="version", version=f"samestep {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    argv = sys.argv[1:] if argv is None else argv
    # Only the module of the command that is run is imported: a report starts `samestep step` many times.
    for name in [name for name in argv[:1] if name in _COMMANDS] or _COMMANDS:
        function = "published:add_parsers" if name == "rebuild" else f"{name}:add_parser"
        pkgutil.resolve_name(f"{__name__}.{function}")(commands)
    commands.add_parser("schema", help="print the JSON Schema of report.json").set_defaults(run=_print_schema)
    args = parser.parse_args(argv)
    try:
        return int(args.run(args))
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        print(explain(error), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        # A normal exit would wait for the threads that watch jobs. Each job's guard process ends it.
        os._exit(128 + signal.SIGINT)


def _print_schema(args: argparse.Namespace) -> int:
    from samestep.common.files import to_json
    from samestep.judge.report import schema

    print(to_json(schema()), end="")
    return 0
