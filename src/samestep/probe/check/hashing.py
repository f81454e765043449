"""The order of a set of strings: where a script depends on it, and a hash seed that changes it."""

from __future__ import annotations

import ast
import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from ..touched import is_the_users

_ITERATING = {"list", "tuple", "enumerate", "zip", "iter", "map", "filter", "join", "fromkeys", "extend"}
_IGNORING_ORDER = {"sorted", "len", "min", "max", "any", "all", "set", "frozenset", "unique"}
_SET_METHODS = {"set", "frozenset", "union", "intersection", "difference", "symmetric_difference"}
_FEW, _MOST_GROUPS, _SEEDS = 6, 200, range(1, 13)
_ORDERS = "import json, sys; print(json.dumps([[*set(each)] for each in json.load(sys.stdin)]))"


def lines_that_iterate_sets(source: str | bytes) -> set[int]:
    """Also those that call `hash`."""
    tree = ast.parse(source)
    assigned = [
        each for each in ast.walk(tree) if isinstance(each, ast.Assign) and _is_set(each.value, set())
    ]
    names = {_name(target) for each in assigned for target in each.targets} - {""}
    return set(_iterations(tree, names))


def _iterations(node: Any, names: set[str]) -> Iterator[int]:
    called = _name(node.func) if isinstance(node, ast.Call) else ""
    if called in _IGNORING_ORDER or isinstance(node, ast.SetComp):
        return
    iterated = node.args if called in _ITERATING else [node.value] if isinstance(node, ast.Starred) else []
    iterated = [node.iter] if isinstance(node, (ast.For, ast.comprehension)) else iterated
    yield from (each.lineno for each in iterated if _is_set(each, names))
    yield from [node.lineno] if called == "hash" else []
    for child in ast.iter_child_nodes(node):
        yield from _iterations(child, names)


def _is_set(node: Any, names: set[str]) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_set(node.body, names) or _is_set(node.orelse, names)
    if isinstance(node, ast.BinOp):
        is_of_keys = isinstance(node.left, ast.Call) and _name(node.left.func) == "keys"
        return is_of_keys or _is_set(node.left, names) or _is_set(node.right, names)
    if isinstance(node, ast.Call):
        return _name(node.func) in _SET_METHODS
    return isinstance(node, (ast.Set, ast.SetComp)) or _name(node) in names


def _name(node: Any) -> str:
    return str(getattr(node, "id", "") or getattr(node, "attr", ""))


def another_seed() -> int:
    """One that changes the order of the script's small sets. Two names keep it under half of all seeds."""
    groups, best, most = [*dict.fromkeys(_small_groups())][:_MOST_GROUPS], _SEEDS[0], -1
    # Those that are in a set's order are the likeliest to have come from one.
    orders = [[*set(each)] for each in groups]
    weights = [1 + _MOST_GROUPS * ([*each] == own) for each, own in zip(groups, orders)]
    for seed in _SEEDS if groups else ():
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            env, given = {"PYTHONHASHSEED": str(seed)}, json.dumps(groups).encode()
            others = json.loads(
                subprocess.check_output([sys.executable, "-S", "-c", _ORDERS], input=given, env=env)
            )
            if (changed := sum(w for w, own, other in zip(weights, orders, others) if own != other)) > most:
                best, most = seed, changed
        if most == sum(weights):
            break
    return best


def _small_groups() -> Iterator[tuple[str, ...]]:
    """In the variables of the user's functions that are running, and in the attributes of those."""
    frame: Any = sys._getframe()
    while frame:
        values = (
            [*frame.f_locals.values(), *frame.f_globals.values()]
            if is_the_users(frame.f_code.co_filename)
            else []
        )
        owners = (
            each
            for each in values
            if is_the_users(getattr(sys.modules.get(type(each).__module__), "__file__", None) or "<")
        )
        for value in [*values, *(own for each in owners for own in getattr(each, "__dict__", {}).values())]:
            if type(value) in (list, tuple, dict, set, frozenset) and 1 < len(value) <= _FEW:
                own = (
                    value.values()
                    if type(value) is dict and not all(type(each) is str for each in value)
                    else value
                )
                yield from [tuple(own)] if all(type(each) is str for each in own) else []
        frame = frame.f_back
