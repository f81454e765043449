"""Follows CUDA graphs. Their Python runs once, while nothing is computed, and each replay does the work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .patching import replaces

CAPTURED = "it replays its steps from a CUDA graph"
_CALLS = "_samestep_calls"
_capturing: list[Any] = []


def is_capturing() -> bool:
    """The device must then be neither read nor waited for."""
    return bool(_capturing)


def on_replay(function: Callable[..., Any], ahead: bool = False) -> Callable[..., Any]:
    """During a capture, a call is put off, and is made after each replay of the graph.

    With `ahead`, the graph's first such call is made before the replay.
    """

    def call(*args: Any) -> Any:
        if not _capturing:
            return function(*args)
        before, after = vars(_capturing[-1])[_CALLS]
        (before if ahead and not before else after).append(functools.partial(function, *args))
        return None

    return call


def turn_off() -> None:
    """For an altered run, whose hooks a replay would pass by. A script's own capture cannot be undone."""
    torch.cuda.make_graphed_callables = torch.cuda.graphs.make_graphed_callables = (
        lambda callables, *_, **__: callables
    )
    compiler = torch._TorchCompileInductorWrapper
    apply_options = compiler.apply_options

    @replaces(compiler, "apply_options")
    def without_graphs(self: Any, options: Any) -> None:
        apply_options(self, {**(options or {}), "triton.cudagraphs": False})


def watch() -> None:
    watch_class(torch.cuda.CUDAGraph)
    if generic := getattr(getattr(torch, "accelerator", None), "Graph", None):
        watch_class(generic)


def watch_class(kind: Any) -> None:
    begin, end, run = kind.capture_begin, kind.capture_end, kind.replay

    @replaces(kind, "capture_begin")
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        vars(graph)[_CALLS] = [], []
        _capturing.append(graph)

    @replaces(kind, "capture_end")
    def capture_end(graph: Any) -> None:
        _capturing[:] = [each for each in _capturing if each is not graph]
        end(graph)

    @replaces(kind, "replay")
    def replay(graph: Any) -> None:
        before, after = vars(graph).get(_CALLS, ((), ()))
        for call in before:
            call()
        run(graph)
        for call in after:
            call()
