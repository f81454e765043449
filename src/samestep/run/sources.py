"""Reads the user's own modules that a run used: a digest of each line, its limits, and which never ran."""

import ast
import contextlib
import os
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from samestep.probe.check.hashing import lines_that_iterate_sets
from samestep.probe.lines import COMPILED
from samestep.probe.touched import is_the_users
from samestep.run.dependencies import is_generated
from samestep.run.spec import MOST_STEPS


def read(cwd: Path, touched: set[tuple[str, str]], ran: set[tuple[str, int]]) -> dict[str, dict[str, Any]]:
    """By the path from `cwd`. If torch.compile has run, there is also an entry with an empty path."""
    found: dict[str, dict[str, Any]] = {COMPILED: {"lines": [], "idle": []}} if (COMPILED, 0) in ran else {}
    for kind, path in sorted(touched):
        if kind == "module" and path.endswith(".py") and is_the_users(path) and not is_generated(path):
            with (
                contextlib.suppress(OSError, SyntaxError, ValueError),
                warnings.catch_warnings(action="ignore"),
            ):
                source = Path(path).read_bytes()
                tree = ast.parse(source, path)
                runnable = set(_runnable(compile(tree, path, "exec")))
                found[os.path.relpath(path, cwd)] = {
                    "lines": [zlib.crc32(line.strip()) for line in source.splitlines()],
                    "idle": sorted(each for each in runnable if ran and (path, each) not in ran),
                    "limits": sorted(set(_limits(tree))),
                    "sets": sorted(lines_that_iterate_sets(source)),
                }
    return found


def _limits(tree: ast.AST) -> Iterator[tuple[int, int]]:
    """The whole numbers that are compared with something or given a name, each after its line."""
    for node in ast.walk(tree):
        if not isinstance(node, (ast.Compare, ast.Assign, ast.AnnAssign)):
            continue
        for each in ast.walk(node) if isinstance(node, ast.Compare) else ast.iter_child_nodes(node):
            if isinstance(each, ast.Constant) and isinstance(each.value, int) and 1 < each.value < MOST_STEPS:
                yield each.lineno, each.value


def _runnable(code: CodeType) -> Iterator[int]:
    """A function's first line runs where it is defined."""
    yield from (line for *_, line in code.co_lines() if line)
    for inner in code.co_consts:
        yield from _runnable(inner) if isinstance(inner, CodeType) else ()
