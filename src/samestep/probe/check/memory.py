"""Fills memory that a script takes without writing it: with zeros if that is held, and else with a mark."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any

from ..patching import Replacement, after_import, replaces, uncompiled
from ..touched import is_the_users
from .chance import Chance, callers, line_at

MARK = 101 / 8192
"""It is exact in bf16."""
TAKEN_AT = "_samestep_taken_at"
"""On a storage, the line that took it."""


def install(chance: Chance) -> None:
    after_import("torch", lambda torch: _in_torch(chance, torch))
    after_import("numpy", lambda numpy: _in_numpy(chance, numpy))


def _site(chance: Chance) -> Any:
    direct, site = callers()
    # Compiled code, as NumPy's own is, has no frame, and so seems to be its caller.
    if site and is_the_users(direct) and re.search(r"empty|Tensor\(", line_at(site)):
        chance.note("memory", "memory", site)
    return site


def _in_torch(chance: Chance, torch: Any) -> None:
    def fill(tensor: Any) -> None:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
        is_ours = sys._getframe(2).f_code.co_filename.startswith(__file__.rpartition("/check/")[0])
        is_faked = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if (
            is_plain
            and tensor.is_floating_point()
            and tensor.element_size() > 1
            and not (is_ours or is_faked)
        ):
            with torch.utils._python_dispatch._disable_current_modes():
                tensor.detach().fill_(MARK * chance.is_loose("memory"))
            setattr(tensor.untyped_storage(), TAKEN_AT, _site(chance))

    def filling(owner: Any, name: str) -> None:
        original = getattr(owner, name)

        @replaces(owner, name)
        @uncompiled
        def empty(*args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            if not (torch.compiler.is_compiling() or torch.jit.is_tracing() or _compiler_is_on()):
                fill(tensor)
            return tensor

        # TorchScript must take it for the built-in function.
        if builtin := torch.jit._builtins._find_builtin(original):
            torch.jit._builtins._register_builtin(getattr(owner, name), builtin)

    def __init__(tensor: Any, *sizes: Any, **_: Any) -> None:
        if sizes and all(type(each) in (int, torch.Size) for each in sizes):
            fill(tensor)

    # `with torch.device(...)` knows the built-in functions by this list, which is made on first use.
    importlib.import_module("torch.utils._device")._device_constructors()
    _compiler_is_on = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", lambda: None)
    for owner, name in ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty")):
        filling(owner, name)
    torch.Tensor.__init__ = __init__


def _in_numpy(chance: Chance, numpy: Any) -> None:
    def empty(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        array = original(*args, **kwargs)
        if array.dtype.kind in "fiu" and is_the_users(sys._getframe(2).f_code.co_filename) and _site(chance):
            array.fill(chance.is_loose("memory") * (MARK if array.dtype.kind == "f" else 1))
        return array

    for name in ("empty", "empty_like"):
        Replacement(numpy, name, empty)
