"""Finds the libraries that a script imports before it does anything else. Its starts can share those."""

import ast
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from samestep.probe.touched import is_the_users
from samestep.run.environment import SHIMS, python_arguments
from samestep.run.job import Job

ALWAYS_SHARED = ("torch", "torchvision", "numpy")
_WITH_TORCH = ("torch", "torchvision", "accelerate", "lightning", "pytorch_lightning", "timm", "transformers")

_ONLY_MAKES = re.compile(r"(get_?[lL]ogger|TypeVar|namedtuple|Path|getenv|environ\.get)$|^os\.path\.|^Path\(")


class _ActsError(Exception):
    """A statement may change what later imports do."""


def of_job(job: Job, root: Path) -> list[str]:
    """Its imports of installed packages and its plain settings of variables, as statements in their order."""
    arguments = python_arguments(*job.argv) if job.argv[0] in SHIMS else []
    words, folder = [*arguments, "-", "-"], root / job.cwd
    if words[:2] == SHIMS["torchrun"]:
        begins = (i for i in range(2, len(words)) if words[i] == "-m" or words[i].endswith(".py"))
        words = words[next(begins, -1) :]
    is_module, script = words[0] == "-m", folder / words[0]
    given = [each for each in (os.environ | job.env).get("PYTHONPATH", "").split(os.pathsep) if each]
    reader = _Reader(
        [str(folder if is_module else script.resolve().parent), *(str(folder / own) for own in given)]
    )
    found: list[str] = []
    with contextlib.suppress(_ActsError, OSError, SyntaxError, ValueError, ImportError, RecursionError):
        found.extend(reader.module(words[1], ["__main__"], "") if is_module else reader.file(script, True))
    return [*dict.fromkeys(filter(None, found))]


def imports_torch(statements: list[str]) -> bool:
    return not packages(statements).isdisjoint(_WITH_TORCH)


def common(first: list[str], second: list[str]) -> list[str]:
    return first[: next((i for i, own in enumerate(first) if second[i : i + 1] != [own]), len(first))]


def packages(statements: list[str]) -> set[str]:
    return {each.split()[1].partition(".")[0] for each in statements if each.startswith(("import ", "from "))}


class _Reader:
    """Goes through the user's own modules as Python would, and runs none of them."""

    def __init__(self, folders: list[str]) -> None:
        self._folders, self._seen = folders, set[Path]()

    def file(self, path: Path, is_main: bool = False) -> Iterator[str]:
        if path in self._seen or not path.is_file():
            return
        self._seen.add(path)
        for node in ast.parse(path.read_bytes()).body:
            match node:
                case ast.Import(names):
                    for each in names:
                        yield from self.module(each.name, [], f"import {each.name}")
                case ast.ImportFrom(name, names, level) if level:
                    parts = name.split(".") if name else []
                    yield from self._inside(path.parents[level - 1], parts, [each.name for each in names])
                case ast.ImportFrom(str(name), names):
                    own = [each.name for each in names]
                    yield from self.module(name, own, f"from {name} import {', '.join(own)}")
                case ast.Assign(
                    [ast.Subscript(ast.Attribute(ast.Name("os"), "environ"), ast.Constant())], ast.Constant()
                ):
                    yield ast.unparse(node)
                case _ if not _only_defines(node, is_main):
                    raise _ActsError

    def module(self, name: str, members: list[str], statement: str) -> Iterator[str]:
        top, *parts = name.split(".")
        spec = PathFinder.find_spec(top, self._folders)
        if top in sys.stdlib_module_names and not (spec and spec.origin):
            return
        # A folder without __init__.py gives way to an installed package.
        if not (spec := spec if spec and spec.origin else importlib.util.find_spec(top) or spec):
            raise _ActsError
        place = Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
        if not is_the_users(f"{place}{os.sep}"):
            yield statement
        elif spec.submodule_search_locations:
            yield from self._inside(place, parts, members)
        else:
            yield from self.file(place, members == ["__main__"])

    def _inside(self, package: Path, parts: list[str], members: list[str]) -> Iterator[str]:
        yield from self.file(package / "__init__.py")
        for part in parts:
            package /= part
            yield from self.file(package / "__init__.py")
        yield from self.file(package.with_name(f"{package.name}.py"), members == ["__main__"])
        for member in members:
            yield from self.file(package / member / "__init__.py")
            yield from self.file(package / f"{member}.py", member == "__main__")


def _only_defines(node: ast.stmt, is_main: bool) -> bool:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.Expr(ast.Constant()):
            return True
        case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()):
            calls = (ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
            return all(map(_ONLY_MAKES.search, calls))
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("warnings")))):
            return True
        case ast.If(test):
            never = ["TYPE_CHECKING", "typing.TYPE_CHECKING", *["__name__ == '__main__'"] * (not is_main)]
            return ast.unparse(test) in never and not node.orelse
    return False
