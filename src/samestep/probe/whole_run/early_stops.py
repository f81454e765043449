"""Looks for signs that a script ends by its results, which are made up in skipped steps."""

from __future__ import annotations

import ast
import contextlib
import gc
import os
import re
import sys

from ..garbage import thaw

_TELLS = re.compile(r"patience(?!=)|early.?stop|should_stop|\bwhile\b.*(loss|acc|best|done)", re.I)
_COUNTS = re.compile(
    r"i|it|(global_)?step|iter(_num)?|epoch|batch_idx|args|len|steps|dry_run"
    r"|(max|num|total)_(train(ing)?_)?(steps?|iters?|iterations|epochs?|batches|updates|tokens)"
)


def may_stop_early() -> bool:
    thaw()
    if any("EarlyStop" in type(each).__name__ for each in gc.get_objects()):
        return True
    ours = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    modules = (each for each in list(sys.modules.values()) if hasattr(each, "__dict__"))
    files = {name for each in modules if isinstance(name := vars(each).get("__file__"), str)}
    own = {
        each
        for each in files
        if each.endswith(".py") and "-packages" not in each and not each.startswith(ours)
    }
    for name in filter(os.path.isfile, {sys.argv[0], *own}):
        with open(name, errors="replace") as file, contextlib.suppress(SyntaxError, ValueError):
            if _TELLS.search(source := file.read()) or leaves_by_results(source):
                return True
    return False


def leaves_by_results(source: str) -> bool:
    """Whether a loop or a function breaks or exits on a condition that is more than a count of steps."""
    bodies = (
        each
        for each in ast.walk(ast.parse(source))
        if isinstance(each, (ast.For, ast.While, ast.FunctionDef))
    )
    return any(
        re.search(r"\bbreak\b|exit\(", ast.unparse(branch))
        and not all(
            map(
                _COUNTS.fullmatch, re.findall(r"\b(?!(?:and|or|not)\b)[A-Za-z_]\w*", ast.unparse(branch.test))
            )
        )
        for body in bodies
        for branch in ast.walk(body)
        if isinstance(branch, ast.If)
    )
