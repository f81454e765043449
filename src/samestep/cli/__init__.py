"""The `samestep` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from samestep import __version__
from samestep.cli import baselines, bisect, compare, compat, diff, init, published, read, step
from samestep.common.errors import EXIT_BAD_INPUT, UserError, explain


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="samestep",
        description="Did my change keep the numbers, and is it faster?",
        epilog="To run the suites in config.yaml: snakemake --cores 8 report",
    )
    parser.add_argument("--version", action="version", version=f"samestep {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    init.add_parser(commands)
    compare.add_parser(commands)
    bisect.add_parser(commands)
    baselines.add_parser(commands)
    published.add_parsers(commands)
    read.add_parser(commands)
    diff.add_parser(commands)
    compat.add_parser(commands)
    step.add_parser(commands)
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
        # At once: Python would wait for the threads that watch jobs. Their guards end the jobs.
        os._exit(128 + signal.SIGINT)


def _print_schema(args: argparse.Namespace) -> int:
    from samestep.common.files import to_json
    from samestep.judge.report import schema

    print(to_json(schema()), end="")
    return 0
