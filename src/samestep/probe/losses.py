"""Finds a step's loss among the tensors that backward starts from."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import graphs, process
from .gradients import Backward, aside, walk
from .tensors import local, on_host

# A step's loss comes from the first of these kinds that it has: scalars passed to backward, scalars passed
# to autograd.grad, chunks of a later scalar, and other tensors times the gradients that they came with.
_BACKWARD, _GRAD, _CHUNK, _PRODUCT = range(4)
# A chunk's graph is a model's head and its loss. Walking a whole model in each step would take time.
_NODES_IN_CHUNK = 48


@dataclass
class Loss:
    kind: int
    value: Any
    """It stays on the device, since reading it would wait."""
    divisor: float = 1
    span: tuple[int, int] | None = None
    """When its graph's first and last nodes were made, if it may be a chunk."""


class Losses:
    """Collects those of the update that is under way."""

    def __init__(self) -> None:
        self.pending: list[Loss] = []
        self._scaled: dict[int, tuple[Any, Any]] = {}
        self._given: tuple[Any, float] | None = None
        self._latest: list[Loss] = []
        self._add_copy = graphs.on_replay(aside(self._add_copy_now))

    def take(self) -> list[Loss]:
        taken, self.pending, self._latest = self.pending, [], []
        self._scaled.clear()
        return taken

    def scaled_from(self, scaled: Any, loss: Any) -> None:
        if isinstance(loss, torch.Tensor):
            self._scaled[id(scaled)] = (scaled, loss)

    @contextlib.contextmanager
    def given(self, loss: Any, divisor: float) -> Iterator[None]:
        """Meanwhile a backward's loss is this one over the divisor, whatever a framework makes of it."""
        self._given = loss, divisor
        try:
            yield
        finally:
            self._given = None

    def divide(self, divisor: float) -> None:
        """The gradients of the backward that is under way are divided after it has begun."""
        for loss in () if self._given else self._latest:
            loss.divisor = divisor

    def note(self, call: Backward) -> None:
        self._latest = []
        for root, seed in call.starts():
            value, divisor = self._given or (self._scaled.pop(id(root), (None, root))[1], 1)
            # Megatron-LM shrinks a stage's output to one element, which holds garbage. Its gradient is whole.
            if value.numel() == 1 and (isinstance(seed, int) or seed.numel() == 1):
                self._find_chunks_of(root)
                # A copy, since the job may reduce it in place.
                self._add(Loss(_kind_of(call), value.clone(), divisor, _span_of(root)))
            elif value.numel() > 1 and not process.is_distributed():  # There it is a pipeline's stage.
                self._add(Loss(_PRODUCT, (local(root) * seed).sum()))

    def _add(self, loss: Loss) -> None:
        self._latest.append(loss)
        if graphs.is_capturing():
            self._add_copy(loss)
        else:
            self.pending.append(loss)

    def _add_copy_now(self, loss: Loss) -> None:
        """The next replay overwrites the graph's own."""
        self.pending.append(Loss(loss.kind, loss.value.clone(), loss.divisor))

    def _find_chunks_of(self, root: Any) -> None:
        """A custom function may hand on the sum of chunks that were differentiated since its input."""
        chunks = [(loss, loss.span) for loss in self.pending if loss.span]
        for node in walk([root.grad_fn], _makes_scalar) if chunks else ():
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                made = _made_at([node])[0]
                since = min(_made_at([each for each, _ in node.next_functions]), default=made)
                for loss, (first, last) in chunks:
                    if since < first and last < made:
                        loss.kind = _CHUNK


def total_of(losses: list[Loss]) -> float | None:
    if len(losses) == 1 and type(value := losses[0].value) is torch.Tensor and not value.is_meta:
        return float(value) / losses[0].divisor
    best = min((loss.kind for loss in losses), default=None)
    parts = ((part, loss.divisor) for loss in losses if loss.kind == best for part in on_host(loss.value))
    values = [float(part) / divisor for part, divisor in parts if part.numel() == 1]
    if not values:
        return None
    # fsum is exact, so the total does not depend on the Python version. It raises on inf - inf.
    plain = sum(values)
    return math.fsum(values) if math.isfinite(plain) else plain


def _kind_of(call: Backward) -> int:
    # torch turns forward gradients off inside a custom function's forward, and enable_grad leaves them off.
    if not torch._C._is_fwd_grad_enabled():
        return _CHUNK
    return _BACKWARD if call.accumulates else _GRAD


def _span_of(root: Any) -> tuple[int, int] | None:
    """For a small graph that ends at an activation which was cut off from its model."""
    nodes = list(itertools.islice(walk([root.grad_fn]), _NODES_IN_CHUNK + 1))
    leaves = (node.variable for node in nodes if hasattr(node, "variable"))
    if len(nodes) > _NODES_IN_CHUNK or all(isinstance(leaf, torch.nn.Parameter) for leaf in leaves):
        return None
    return min(made := _made_at(nodes)), max(made)


def _made_at(nodes: list[Any]) -> list[int]:
    """Their places in the order of forward. A leaf has none."""
    return [node._sequence_nr() for node in nodes if node is not None and not hasattr(node, "variable")]


def _makes_scalar(node: Any) -> bool:
    return any(math.prod(each.shape) == 1 for each in getattr(node, "_input_metadata", ())[:1])
