"""Has torch build each C++ extension in samestep's cache, in a folder that is named after its code.

torch knows a build by its name, and ninja goes by the files' times. One side would then load the other's.
"""

from __future__ import annotations

import hashlib
import inspect
import io
import os
import re
import sys
from typing import Any

from .patching import replaces

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)


def keep(cpp_extension: Any, cache: str) -> None:
    for name in ("load", "load_inline"):
        _build_in(cache, cpp_extension, name)


def _build_in(cache: str, module: Any, name: str) -> None:
    load = getattr(module, name)

    @replaces(module, name)
    def loading(*args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(load).bind(*args, **kwargs)
        if not call.arguments.get("build_directory"):  # One of the script's choice is protected as any other.
            call.arguments["build_directory"] = os.path.join(cache, _key(call.arguments))
            os.makedirs(call.arguments["build_directory"], exist_ok=True)
        return load(*call.args, **call.kwargs)


def _key(arguments: dict[str, Any]) -> str:
    def words(*names: str) -> list[str]:
        values = [arguments.get(name) or [] for name in names]
        return [
            str(each) for value in values for each in (value if isinstance(value, (list, tuple)) else [value])
        ]

    flags = words("extra_cflags", "extra_cuda_cflags", "extra_sycl_cflags")
    folders = [*words("extra_include_paths"), *(flag.removeprefix("-I").strip() for flag in flags)]
    code = {path: _content(path) for path in map(os.path.abspath, words("sources"))}
    unread = [*code.items(), *(("", text.encode()) for text in words("cpp_sources", "cuda_sources"))]
    for path, text in unread:
        for included in map(os.fsdecode, _INCLUDE.findall(text)):
            for header in (
                os.path.abspath(os.path.join(f, included)) for f in (os.path.dirname(path), *folders)
            ):
                if header not in code and os.path.isfile(header):
                    code[header] = _content(header)
                    unread.append((header, code[header]))
    build = sys.executable, sys.modules["torch"].__version__, sorted(arguments.items()), sorted(code.items())
    return hashlib.sha256(repr(build).encode()).hexdigest()[:24]


def _content(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""  # torch will complain.
    with io.FileIO(path) as file:
        return file.readall()
