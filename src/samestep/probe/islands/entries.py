"""The ways into a kernel: autograd functions, Triton's launches, extensions and custom operators."""

from __future__ import annotations

import functools
import importlib.machinery
import re
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..modes.width import HALVES
from ..patching import after_import, replaces, uncompiled, untraced

Handler = Callable[[str, Callable[..., Any], Any, Any], Any]
"""Gets a kernel's name, the function that runs it, and its arguments and keywords. Returns its result."""

TORCHS_OWN = ("aten", "prim", "profiler", "c10d", "_c10d", "_dtensor", "fsdp")
_FLOATS = (*HALVES, torch.float32, torch.float64)
_TAKES_TENSORS = re.compile(r".*(torch\.|at::)Tensor")  # pybind11 begins a docstring with the signature.


def watch(function: Handler, launch: Handler, operator: Handler) -> None:
    """`launch` gets both Triton's kernels and the functions of extensions."""
    _watch_functions(function)
    after_import("triton.runtime.jit", lambda module: _watch_triton(module.KernelInterface, untraced(launch)))
    _watch_extensions(untraced(launch))
    _watch_operators(torch._ops.OpOverload, lambda op: op._schema.name, untraced(operator))
    _watch_operators(torch._ops.OpOverloadPacket, lambda op: op._qualified_op_name, untraced(operator))


def dtype_of(value: Any) -> Any:
    """That of a tensor that could be widened, or such a dtype itself. Otherwise None."""
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    return dtype if isinstance(dtype, torch.dtype) and dtype in _FLOATS else None


def dtypes_in(args: Any, kwargs: Any) -> list[Any]:
    return [*filter(None, map(dtype_of, tree_leaves((args, kwargs))))]


def signature(name: str, dtypes: list[Any]) -> str:
    """Tells one run's calls of a kernel from those with other optional arguments."""
    return f"{name}/{len(dtypes)}"


def _watch_functions(handler: Handler) -> None:
    of_torch = vars(torch.autograd.Function)["apply"]

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        original = of_torch.__get__(None, cls)
        if not is_the_scripts(cls) or torch._C._are_functorch_transforms_active():
            return original(*args, **kwargs)
        return handler(cls.__name__, original, args, kwargs)

    torch.autograd.Function.apply = classmethod(uncompiled(apply))


def is_the_scripts(function: Any) -> bool:
    return not function.__module__.startswith(("torch.", __package__))


def _watch_triton(interface: Any, handler: Handler) -> None:
    with_grid = interface.__getitem__

    @replaces(interface, "__getitem__")
    def __getitem__(kernel: Any, grid: Any) -> Any:
        inner = kernel
        while hasattr(inner, "fn"):  # An autotuner holds the kernel, and that its Python function.
            inner = inner.fn
        return lambda *args, **kwargs: handler(inner.__name__, with_grid(kernel, grid), args, kwargs)


def _watch_extensions(handler: Handler) -> None:
    loader = importlib.machinery.ExtensionFileLoader
    execute = loader.exec_module

    def watched(name: str, function: Any) -> Any:
        return functools.wraps(function)(lambda *args, **kwargs: handler(name, function, args, kwargs))

    @replaces(loader, "exec_module")
    def exec_module(self: Any, module: Any) -> None:
        execute(self, module)
        for name, value in [*vars(module).items()] if not module.__name__.startswith("torch.") else ():
            if isinstance(value, types.BuiltinFunctionType) and _TAKES_TENSORS.match(value.__doc__ or ""):
                setattr(module, name, watched(f"{module.__name__}.{name}", value))


def _watch_operators(kind: Any, name_of: Callable[[Any], str], handler: Handler) -> None:
    call = kind.__call__

    @replaces(kind, "__call__")
    @uncompiled
    def __call__(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (name := name_of(op)).startswith(TORCHS_OWN) or torch.compiler.is_compiling():
            return call(op, *args, **kwargs)
        return handler(name, functools.partial(call, op), args, kwargs)
