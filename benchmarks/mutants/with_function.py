"""Runs a script with other code in one function of a library. No installed file is changed.

    python with_function.py MODULE FILE SCRIPT [ARGUMENT ...]

FILE defines one function or method of MODULE. The existing function object gets that code, so the change
reaches every name that it was imported under and every wrapper around it.
"""

import __future__

import ast
import contextlib
import gc
import importlib
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType


def replace_function(module: ModuleType, file: Path) -> None:
    tree = ast.parse(file.read_text())
    code = compile(tree, str(file.resolve()), "exec", __future__.annotations.compiler_flag)
    node, holder = tree.body[0], module
    if isinstance(node, ast.ClassDef):
        node, holder, code = node.body[0], getattr(module, node.name), _inner(code, node.name)
    assert isinstance(node, ast.FunctionDef)
    code = _inner(code, node.name)
    function = _find(vars(holder).get(node.name), module, code.co_qualname)
    function.__code__ = code
    defaults = zip(node.args.defaults, function.__defaults__ or (), strict=True)
    function.__defaults__ = tuple(_literal(new, old) for new, old in defaults) or None
    for argument, new in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True):
        if new and (keywords := function.__kwdefaults__):
            keywords[argument.arg] = _literal(new, keywords[argument.arg])


def _inner(code: CodeType, name: str) -> CodeType:
    return next(each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name)


def _literal(node: ast.expr, otherwise: object) -> object:
    with contextlib.suppress(ValueError):
        return ast.literal_eval(node)
    return otherwise


def _find(start: object, module: ModuleType, name: str) -> FunctionType:
    """Looks for the function inside its wrappers first, because a search of the whole heap is slow."""

    def among(objects: Iterable[object]) -> FunctionType | None:
        functions = (each for each in objects if type(each) is FunctionType)
        own = (each for each in functions if each.__globals__ is vars(module))
        return next((each for each in own if each.__code__.co_qualname == name), None)

    level = [start]
    for _ in range(10):
        if found := among(level):
            return found
        level = [each for each in gc.get_referents(*level) if not _is_namespace(each)][:1000]
    gc.unfreeze()
    return among(gc.get_objects()) or sys.exit(f"{module.__name__} has no function {name}")


def _is_namespace(value: object) -> bool:
    return issubclass(type(value), type | ModuleType) or (type(value) is dict and "__name__" in value)


if __name__ == "__main__":
    replace_function(importlib.import_module(sys.argv[1]), Path(sys.argv[2]))
    del sys.argv[:3]
    runpy.run_path(sys.argv[0], run_name="__main__")
