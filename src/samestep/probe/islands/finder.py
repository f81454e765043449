"""Finds the kernels in a wide run, and has each computed as an island.

Most autograd functions are plain torch, and are widened like any code. One is a kernel if it refuses the wide
dtype, reads a tensor's memory, or launches another kernel.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_unflatten

from .. import taps
from ..gradients import is_in_backward
from ..modes.width import WIDE
from ..patching import replaces
from ..summaries import moments
from . import entries
from .calls import Application, Call, Launch, RandomState, is_dense, is_quantized
from .entries import dtype_of
from .kernel import Kernel, lacks_memory
from .known import Known

_MOST_CALLS = 2000


class _OpaqueError(BaseException):
    """Leaves a function that has turned out to be a kernel, before that has done anything."""


class Islands:
    def __init__(
        self, surround: Callable[[bool], Any], dtypes: dict[str, list[str]], dithers: bool, floor: Any
    ) -> None:
        """`dtypes` are the ordinary run's. `floor` is told the bits of each result that is a kernel's own."""
        self._surround, self._dithers, self._floor = surround, dithers, functools.cache(floor)
        self._dtypes = {key: [getattr(torch, each) for each in own] for key, own in dtypes.items()}
        self._kernels: dict[str, Kernel] = {}
        self._is_opaque: dict[str, bool] = {}
        self._attempt: str | None = None
        """The innermost function that is running, if it may yet turn out to be a kernel."""
        self._running: Kernel | None = None
        self._has_begun = False
        self.calls: list[dict[str, Any]] = []
        self.on_result: Callable[[str, Any, Any], None] | None = None
        """Gets the name, the inputs and the result of each kernel, and of each operator outside them."""
        self.last_layer: Callable[[], Any] | None = None
        """While it is set, the calls are listed."""

    @property
    def is_inside(self) -> bool:
        return self._running is not None

    def describe(self) -> list[dict[str, Any]]:
        return [each.describe() for each in self._kernels.values()]

    def install(self) -> None:
        entries.watch(self._function, self._launch, self._operator)
        taps.around_modules(self._module)
        for name in ("data_ptr", "numpy", "tolist"):
            self._watch_reading(name)
        self._retry_backwards()

    def launch(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """For a kernel below autograd."""
        with _disable_current_modes(), torch.no_grad():
            if _can_be_tried(call := Launch(function, args, kwargs, self._surround)):
                return self._computed(name, call)[0]
        with self._as(Kernel(name, None)):
            return function(*args, **kwargs)

    def _computed(self, name: str, call: Call, known: Known | None = None) -> tuple[Any, Known | None]:
        key = entries.signature(name, call.slots)
        is_backward = isinstance(call, Application) and call.gradients is not None
        kernel = self._kernels.get(own := key + "'" * is_backward) or Kernel(name, self._dtypes.get(key))
        is_listed = (
            self.last_layer and len(self.calls) < _MOST_CALLS and (is_backward or not _recomputes(call))
        )
        inputs = [*map(_moments, call.inputs())] if is_listed else []
        with self._as(kernel):
            # Before the first forward, a kernel prepares weights. Those must be the same in every run.
            outcome, known = kernel.compute(call, self._dithers and self._has_begun, known)
        self._kernels[own] = kernel
        if not known:
            self._floor(kernel.bits)
        if is_listed and self.last_layer:
            is_forward = not is_in_backward() and (after := self.last_layer()) is not False
            outputs = [*map(_moments, outcome.results().values())]
            place = {"is_forward": is_forward, "after": after if is_forward else None}
            self.calls.append(
                {"name": name, "is_replaced": bool(known), "inputs": inputs, "outputs": outputs, **place}
            )
        result = outcome.finish(outcome.tensors)
        if self.on_result:
            self.on_result(f"the kernel {name}", call.inputs(), [*outcome.results().values()])
        return result, known

    @contextlib.contextmanager
    def _as(self, kernel: Kernel) -> Iterator[None]:
        before, self._running = self._running, kernel
        try:
            yield
        finally:
            self._running = before

    def _launch(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        if self._running or not torch._C._len_torch_dispatch_stack():
            return self._nested(name, function, args, kwargs)
        self._leave_attempt()
        return self.launch(name, function, args, kwargs)

    def _operator(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """One that is no part of another kernel is met again below autograd, by the dispatch mode."""
        if not self._running:
            self._leave_attempt()
        return self._nested(name, function, args, kwargs)

    def _nested(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """A function may reach wide tensors that are not among its arguments, such as a weight's scales."""
        if self._running:
            self._running.is_quantized |= any(map(is_quantized, tree_leaves((args, kwargs))))
        if WIDE.is_paused and torch.float64 in (dtypes := entries.dtypes_in(args, kwargs)):
            own = iter(self._dtypes.get(entries.signature(name, dtypes), [torch.float32] * len(dtypes)))

            def narrowed(value: Any) -> Any:
                dtype = dtype_of(value) and next(own)
                return value.to(dtype) if is_dense(value) and value.dtype == torch.float64 else value

            args, kwargs = tree_map(narrowed, (args, kwargs))
        return function(*args, **kwargs)

    def _function(self, name: str, apply: Any, args: Any, kwargs: Any) -> Any:
        values = tree_leaves((args, kwargs))
        # One that is given a function, as for checkpointing, runs the script's own code.
        may_be_kernel = any(is_dense(each) and dtype_of(each) for each in values) and not any(
            callable(each) or (isinstance(each, torch.Tensor) and not is_dense(each)) for each in values
        )
        is_wide = bool(torch._C._len_torch_dispatch_stack()) and not self._running
        is_opaque = self._is_opaque.get(name) if may_be_kernel and is_wide else False
        before = RandomState() if is_opaque is None else None
        outer, self._attempt = self._attempt, name if is_opaque is None else None
        try:
            if not is_opaque:
                return self._attempted(apply, args, kwargs)
        except _OpaqueError:
            if before:
                before.restore()
        finally:
            self._attempt = outer
        return self._island(name, apply, args, kwargs)

    def _attempted(self, apply: Any, args: Any, kwargs: Any) -> Any:
        try:
            return apply(*args, **kwargs)
        except Exception as error:
            # In backward, checkpointing ends a forward by an error.
            if not (lacks_memory(error) or is_in_backward()):
                self._leave_attempt()
            raise

    def _leave_attempt(self) -> None:
        if self._attempt:
            raise _OpaqueError

    def _island(self, name: str, apply: Any, args: Any, kwargs: Any) -> Any:
        is_new, self._is_opaque[name] = name not in self._is_opaque, True
        try:
            with _disable_current_modes():
                call = Application(apply, args, kwargs, self._surround)
                compute = functools.partial(self._computed, name, call)
                *outputs, tree = _Island.apply(call, compute, *(call.values[i] for i in call.places))
            return tree_unflatten(outputs, tree)
        except Exception as error:
            if not is_new or lacks_memory(error) or is_in_backward():
                raise
        self._is_opaque[name] = False  # It runs in no dtype this way, so the kernels inside it are tried.
        return self._function(name, apply, args, kwargs)

    def _module(self, run: Callable[..., Any], module: Any, args: Any, kwargs: Any) -> Any:
        """A function that runs a module is no kernel."""
        self._attempt, self._has_begun = None, True
        return run(module, *args, **kwargs)

    def _watch_reading(self, name: str) -> None:
        original = getattr(torch.Tensor, name)

        @replaces(torch.Tensor, name)
        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if self._attempt and torch._C._len_torch_dispatch_stack() and dtype_of(tensor) and tensor.dim():
                raise _OpaqueError
            return original(tensor, *args, **kwargs)

    def _retry_backwards(self) -> None:
        """For a function whose forward is plain torch, and whose backward refuses the wide dtype."""
        node = torch.autograd.function.BackwardCFunction
        apply = node.apply

        @replaces(node, "apply")
        def backward(context: Any, *gradients: Any) -> Any:
            kind = context._forward_cls
            try:
                return apply(context, *gradients)
            except Exception as error:
                is_ours = not entries.is_the_scripts(kind)
                if (
                    is_ours
                    or self._running
                    or lacks_memory(error)
                    or not torch._C._len_torch_dispatch_stack()
                ):
                    raise

            def with_saved(saved: Any, *own: Any) -> Any:
                return kind.backward(_Context(context, tuple(saved)), *own)

            return self.launch(kind.__name__, with_saved, (context.saved_tensors, *gradients), {})


class _Context:
    def __init__(self, context: Any, saved: tuple[Any, ...]) -> None:
        self._context, self.saved_tensors = context, saved

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _Island(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Application, compute: Any, *inputs: Any) -> Any:
        # The script may go on to write to an input, since the kernel may not have saved it.
        context.save_for_backward(*(x if isinstance(x, torch.nn.Parameter) else x.clone() for x in inputs))
        (outputs, tree), context.known = compute()
        call.hold([None] * len(inputs))
        context.call, context.compute = call, compute
        context.set_materialize_grads(False)
        context.mark_non_differentiable(
            *(each for i, each in enumerate(outputs) if is_dense(each) and i not in call.differentiable)
        )
        return *outputs, tree

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("a kernel's gradient is differentiated")
        inputs = context.saved_tensors  # Under the wide mode, since checkpointing may compute them now.
        if not (given := {i: each for i, each in enumerate(gradients) if each is not None}):
            return (None,) * (2 + len(inputs))
        with _disable_current_modes(), context.call.in_backward(inputs, given):
            return None, None, *context.compute(context.known)[0]


def _can_be_tried(call: Call) -> bool:
    tensors = [each for each in call.values if isinstance(each, torch.Tensor)]
    return bool(call.slots) and all(map(is_dense, tensors))


def _recomputes(call: Call) -> bool:
    return call.is_function and is_in_backward()


def _moments(value: Any) -> list[float]:
    return moments(value) if isinstance(value, torch.Tensor) else [value, value * value]
