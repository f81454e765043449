"""The error that users see, and the exit codes."""

import difflib
from collections.abc import Iterable

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INCONCLUSIVE = 3
EXIT_CODES = {"pass": 0, "measured": 0, "fail": EXIT_FAILED, "inconclusive": EXIT_INCONCLUSIVE}


class UserError(Exception):
    """Names a place, a cause and a remedy. It is printed without a traceback."""


def explain(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{error.filename or 'samestep'}: {error.strerror or error}."


def did_you_mean(word: str, choices: Iterable[str], style: str = "{}") -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = difflib.get_close_matches(word.lower(), sorted(choices), n=1)
    return f" Did you mean {style.format(close[0])}?" if close else ""
