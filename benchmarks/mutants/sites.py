"""Finds the statements of a syntax tree that ran, and applies one random edit to a copy of the tree."""

import ast
import copy
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

_NEVER_EDITED = ast.Import | ast.ImportFrom | ast.Raise | ast.Assert | ast.ClassDef | ast.Global | ast.Pass
_REPORTING = ("print(", "warn", "logger.", "_log_api_usage")

# An editor gets a node and returns what stands in its place, or None if it does not apply to that node.
Replacement = ast.AST | list[ast.stmt] | None
Editor = Callable[[ast.AST, random.Random], Replacement]


@dataclass(frozen=True)
class Edit:
    kind: str
    source: str


def edit(
    tree: ast.Module, lines: Mapping[int, float], editors: Mapping[str, Editor], rng: random.Random
) -> Edit | None:
    """Applies one of the editors on one of the lines, which are drawn by their weights."""
    tree, before = copy.deepcopy(tree), ast.unparse(tree)
    sites = [
        (node, weight)
        for statement in ast.walk(tree)
        if isinstance(statement, ast.stmt) and (weight := _weight(statement, lines))
        for node in (statement, *_expressions(statement))
    ]
    for kind in rng.sample(list(editors), len(editors)):
        for node, _ in sorted(sites, key=lambda site: rng.expovariate(site[1])):
            if (replacement := editors[kind](node, rng)) is not None:
                source = ast.unparse(ast.fix_missing_locations(_Replacer(node, replacement).visit(tree)))
                return Edit(kind, source + "\n") if source != before else None
    return None


def _weight(statement: ast.stmt, lines: Mapping[int, float]) -> float:
    if isinstance(statement, ast.FunctionDef):  # Its defaults count if it was called.
        return max(lines.get(each.lineno, 0) for each in statement.body)
    return 0 if _only_reports(statement) else lines.get(statement.lineno, 0)


def _only_reports(statement: ast.stmt) -> bool:
    """Whether the statement is a message or a check of arguments, where an edit cannot alter the training."""
    if isinstance(statement, ast.If):
        return all(map(_only_reports, statement.body + statement.orelse))
    if isinstance(statement, ast.Expr):
        call = statement.value
        return not isinstance(call, ast.Call | ast.Yield | ast.YieldFrom) or (
            isinstance(call, ast.Call) and any(word in ast.unparse(call.func) + "(" for word in _REPORTING)
        )
    return isinstance(statement, _NEVER_EDITED)


def _expressions(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes that belong to this statement, without those of nested statements and of annotations."""
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns", "decorator_list"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST) and not isinstance(child, ast.stmt | ast.JoinedStr):
                    yield child
                    yield from _expressions(child)


class _Replacer(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: Replacement) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> Replacement:
        return self.new if node is self.old else self.generic_visit(node)
