"""Sees all gradients being computed: by backward, autograd.grad, torch.func or the engine itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from .patching import untraced

_ARGUMENTS = ("tensors", "grad_tensors", "keep_graph", "create_graph", "inputs")


class Backward:
    """One call of the autograd engine."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        self.accumulates = bool(arguments.get("accumulate_grad"))
        """Whether the gradients go into `.grad`. Otherwise they are returned."""
        self.returned: Any = None
        self.is_skipped = False
        """A watcher may set it. The gradients that are returned are then zero, and no others are written."""

    def starts(self) -> list[tuple[Any, Any]]:
        """The tensors that it starts from, each with the gradient that it is given."""
        pairs = zip(self.arguments["tensors"], self.arguments["grad_tensors"])
        return [
            (unwrapped(root), 1 if seed is None else unwrapped(seed))
            for root, seed in pairs
            if isinstance(root, torch.Tensor)
        ]

    @functools.cached_property
    def nodes(self) -> list[Any]:
        """The graph, in an order that is the same in every run."""
        starts = (getattr(root, "grad_fn", getattr(root, "node", None)) for root in self.arguments["tensors"])
        return list(walk(starts))

    @functools.cached_property
    def leaves(self) -> list[Any]:
        """The tensors that get a gradient."""
        if inputs := self.arguments.get("inputs"):
            return [unwrapped(each) for each in inputs]
        return [node.variable for node in self.nodes if hasattr(node, "variable")]

    def weights(self) -> list[Any]:
        """The leaves that are trained. Where some are Parameters, the others are taken for inputs."""
        tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        return [leaf for leaf in tensors if isinstance(leaf, torch.nn.Parameter)] or tensors

    def gradient_of(self, weight: Any) -> Any:
        if self.accumulates:
            return weight.grad
        return next(unwrapped(self.returned[i]) for i, leaf in enumerate(self.leaves) if leaf is weight)


def walk(starts: Iterable[Any], enters: Callable[[Any], bool] = lambda _: True) -> Iterator[Any]:
    """The nodes of a graph, breadth first, as far as `enters` allows."""
    found = [node for node in dict.fromkeys(starts) if node is not None]
    seen = set(found)
    for node in filter(enters, found):
        yield node
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                found.append(following)


def watch_engine(before: Callable[[Backward], None], after: Callable[[Backward], None]) -> None:
    """Reports the outermost calls. A later watcher is called around an earlier one."""
    variable = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine, aside(before), aside(after))


class _Engine:
    def __init__(self, engine: Any, before: Callable[[Backward], None], after: Callable[[Backward], None]):
        self._engine, self._before, self._after = engine, before, after
        self._running = False
        self.queue_callback, self.is_checkpoint_valid = engine.queue_callback, engine.is_checkpoint_valid

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        # Reentrant checkpoints call backward from backward, and torch.compile calls it on fake tensors.
        if self._running or _is_faking():
            return self._engine.run_backward(*args, **kwargs)
        call = Backward({**dict(zip(_ARGUMENTS, args)), **kwargs})
        self._before(call)
        self._running = True
        try:
            call.returned = _zeros(call) if call.is_skipped else self._engine.run_backward(**call.arguments)
        finally:
            self._running = False
        self._after(call)
        return call.returned


def _zeros(call: Backward) -> tuple[Any, ...]:
    return () if call.accumulates else tuple(map(torch.zeros_like, call.arguments["inputs"]))


def _is_faking() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def unwrapped(tensor: Any) -> Any:
    """The plain tensor behind one that torch.func has wrapped."""
    while isinstance(tensor, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def aside(function: Callable[..., Any]) -> Any:
    """Runs the probe's own arithmetic unseen by autograd, torch.func, torch.compile and dispatch modes."""

    # A followed step calls it several times, so it does without Python's context managers where it can.
    def unseen(*args: Any) -> Any:
        had_gradients = torch.is_grad_enabled()
        with torch._C._DisableFuncTorch():
            torch._C._set_grad_enabled(False)
            try:
                if not torch._C._len_torch_dispatch_stack():
                    return function(*args)
                with _disable_current_modes():
                    return function(*args)
            finally:
                torch._C._set_grad_enabled(had_gradients)

    return untraced(unseen)
