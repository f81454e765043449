"""Reads the user's own modules that a run used: a digest of each line, and which lines never ran."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

from samestep.probe.lines import COMPILED
from samestep.probe.touched import is_the_users
from samestep.run.dependencies import is_generated


def read(
    cwd: Path, touched: set[tuple[str, str]], ran: set[tuple[str, int]]
) -> dict[str, dict[str, list[int]]]:
    """By the path from `cwd`. If torch.compile has run, there is also an entry with an empty path."""
    found = {COMPILED: {"lines": [], "idle": list[int]()}} if (COMPILED, 0) in ran else {}
    for kind, path in sorted(touched):
        if kind == "module" and path.endswith(".py") and is_the_users(path) and not is_generated(path):
            with (
                contextlib.suppress(OSError, SyntaxError, ValueError),
                warnings.catch_warnings(action="ignore"),
            ):
                source = Path(path).read_bytes()
                runnable = set(_runnable(compile(source, path, "exec")))
                found[os.path.relpath(path, cwd)] = {
                    "lines": [zlib.crc32(line.strip()) for line in source.splitlines()],
                    "idle": sorted(each for each in runnable if ran and (path, each) not in ran),
                }
    return found


def _runnable(code: CodeType) -> Iterator[int]:
    """A function's first line runs where it is defined."""
    yield from (line for *_, line in code.co_lines() if line)
    for inner in code.co_consts:
        yield from _runnable(inner) if isinstance(inner, CodeType) else ()
