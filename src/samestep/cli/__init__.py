"""The `samestep` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from samestep.cli import parser
from samestep.common.errors import EXIT_BAD_INPUT, UserError, explain
from samestep.common.files import to_json


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    args = parser.build(argv).parse_args(argv)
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


def print_schema(args: argparse.Namespace) -> int:
    from samestep.judge.report import schema  # Here, because it imports pydantic.

    print(to_json(schema()), end="")
    return 0
