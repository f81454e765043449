"""Text for a terminal. Standard library only."""

import os
import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def spelt(text: str) -> str:
    """Control characters in a user's text are spelt out, so that they cannot act."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(line: str) -> None:
    """Writes a line of progress to standard error in one call, so that parallel jobs' lines do not mix."""
    os.write(2, f"{line}\n".encode(errors="backslashreplace"))
