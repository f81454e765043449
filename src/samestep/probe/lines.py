"""Notes which lines of the user's own files run in computed steps. See run/sources.py."""

from __future__ import annotations

import os
from typing import Any

from . import LINES, append_line, tracing

COMPILED = ""
"""In the place of a file: torch.compile has run, and lines in its graphs were not seen."""


def install(folder: str) -> None:
    seen: set[tuple[str, int]] = set()

    def note(frame: Any, event: str) -> None:
        if (place := (frame.f_code.co_filename, frame.f_lineno)) not in seen and event == "line":
            seen.add(place)
            append_line(folder, LINES, [os.path.abspath(place[0]), place[1]])

    tracing.install(note, lambda: append_line(folder, LINES, [COMPILED, 0]))
