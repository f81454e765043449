"""Tools to patch the functions that a script calls, and to act when it imports a module."""

from __future__ import annotations

import contextlib
import functools
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_is_eager: list[bool] = []
_skipped: set[Any] = set()


class Replacement:
    """Stands in for a module's function, and passes it to `call` with the arguments.

    Like a built-in function, it does not bind as a method, and it pickles by name.
    """

    def __init__(self, module: Any, name: str, call: Callable[..., Any]) -> None:
        function = getattr(module, name)
        functools.update_wrapper(self, function)
        self._function, self._call, self._name = function, call, name
        self.__module__ = module.__name__
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if function in able:
                able.add(self)
        setattr(module, name, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._function, *args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def watch(module: Any, name: str, observe: Callable[..., object]) -> Replacement:
    """Shows `observe` the arguments of each call of the module's function."""

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Wrong arguments are for the real function to complain about.
        with contextlib.suppress(TypeError, AttributeError):
            observe(*args, **kwargs)
        return function(*args, **kwargs)

    return Replacement(module, name, call)


def replaces(owner: Any, name: str) -> Callable[[Any], None]:
    """A decorator that puts the function in the place of `owner.name`, under the original's name and docs."""
    return lambda function: setattr(owner, name, functools.wraps(getattr(owner, name))(function))


def after_import(
    name: str, callback: Callable[[Any], object], around: Callable[[], Any] = contextlib.nullcontext
) -> None:
    """Call back with the module once the job has imported it, if it ever does. It does so inside `around`."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _AfterImport(name, callback, around))


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, callback: Callable[[Any], object], around: Callable[[], Any]) -> None:
        self._name, self._callback, self._around = name, callback, around
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            with self._around():
                execute(module)
            # Not sooner: libraries look a module up without importing it.
            sys.meta_path.remove(self)
            self._callback(module)

        loader.exec_module = execute_then_call
        return spec


def untraced(function: Any) -> Any:
    """Keep torch.compile from tracing the probe. torch.compiler.disable would import dynamo at once."""
    # A lambda, because torch caches on the callable and a bound method takes no attributes.
    disabled = sys.modules["torch"]._disable_dynamo(lambda *args: function(*args))

    def call(*args: Any) -> Any:
        return function(*args) if _is_eager else disabled(*args)

    if call.__code__ not in _skipped:
        _skipped.add(uncompiled(call).__code__)
    return call


def stop_compiling() -> None:
    """For the rest of the run. The probe then needs no guard against it, which costs more than its work."""

    def stop(_: Any) -> None:
        sys.modules["torch"].compiler.set_stance("force_eager")
        _is_eager.append(True)

    after_import("torch._dynamo", stop)


def uncompiled(function: Any) -> Any:
    """Keeps torch.compile from beginning at this function. What that calls is compiled as before."""
    after_import("torch._dynamo.eval_frame", lambda module: module.skip_code(function.__code__))
    return function
