"""One call of a kernel, which can be tried in several dtypes. Only the result that is chosen takes effect."""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from ..modes.width import WIDE, widened
from ..precision import FP32, bits_of
from ..tensors import is_plain
from .entries import dtype_of

Prepare = Callable[[Any, int], Any]
"""Gets a wide tensor and its number among the call's floating-point arguments. Returns the values to use."""
Surround = Callable[[bool], Any]
"""Gives the context in which a kernel runs, by whether it runs wide."""

_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_LARGEST_GRADIENT = 64  # Leaves float16 room for sums above it, and for small gradients below.


@dataclass
class Outcome:
    tensors: dict[str, Any]
    """What the call returned or wrote, by a name for people."""
    finish: Callable[[dict[str, Any]], Any]
    """Writes such tensors where they belong, and returns the call's result."""
    written: dict[str, Any] = field(default_factory=dict)
    """For each argument, the mask of the elements that changed."""

    def results(self) -> dict[str, Any]:
        """Without the arguments that it only read."""
        masks = self.written
        return {
            name: each[masks[name]] if name in masks else each
            for name, each in self.tensors.items()
            if name not in masks or masks[name].any()
        }

    def bits(self) -> int:
        return min((bits_of(each.dtype) for each in self.results().values() if dtype_of(each)), default=FP32)

    def errors(self, truth: Outcome) -> dict[str, float]:
        """The relative error of each tensor that `truth` has."""
        found = {}
        for name, right in truth.tensors.items():
            own = self.tensors.get(name, right * 0)
            if own.shape == right.shape and name in truth.written:
                own, right = (each[self.written[name] | truth.written[name]] for each in (own, right))
            found[name] = _distance(own, right) if own.shape == right.shape else math.inf
        return found


def _distance(own: Any, right: Any) -> float:
    if not dtype_of(right):
        return 0.0 if torch.equal(own, right) else math.inf
    own, right = own.to(WIDE.dtype), right.to(WIDE.dtype)
    is_same = (own == right) | (own.isnan() & right.isnan())
    error = torch.linalg.vector_norm((own - right).masked_fill_(is_same, 0))
    size = torch.linalg.vector_norm(right.nan_to_num(0, 0, 0))
    return float((error / size).nan_to_num(math.inf, math.inf)) if error else 0.0


def is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and is_plain(value) and not (value.is_meta or value.is_quantized)


def is_quantized(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.element_size() == 1 and value.dtype != torch.bool


class RandomState:
    """Of the global generators."""

    def __init__(self) -> None:
        pairs = [(torch.get_rng_state, torch.set_rng_state), (random.getstate, random.setstate)]
        if torch.cuda.is_initialized():
            pairs.append((torch.cuda.get_rng_state, torch.cuda.set_rng_state))
        if numpy := sys.modules.get("numpy.random"):
            pairs.append((numpy.get_state, numpy.set_state))
        self._saved = [(put, get()) for get, put in pairs]

    def restore(self) -> None:
        for put, state in self._saved:
            put(state)


class Call:
    is_function = False

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, surround: Surround) -> None:
        self.values, self._tree = tree_flatten((args, kwargs))
        self.slots = [i for i, each in enumerate(self.values) if dtype_of(each)]
        """The places of the floating-point tensors and dtypes among the values."""
        self._function, self._surround = function, surround
        self._random = RandomState()

    @property
    def wide_dtypes(self) -> list[Any]:
        """Those of the slots, as the wide run has given them."""
        return [dtype_of(self.values[i]) for i in self.slots]

    def inputs(self) -> list[Any]:
        return [each for each in self.values if isinstance(each, float) or is_dense(each)]

    def run(self, dtypes: list[Any], prepare: Prepare) -> Outcome:
        raise NotImplementedError

    def _called(self, values: list[Any], dtypes: list[Any]) -> Any:
        """Each try draws the same random numbers."""
        self._random.restore()
        args, kwargs = tree_unflatten(values, self._tree)
        with self._surround(dtypes == self.wide_dtypes):
            return self._function(*args, **kwargs)


class Launch(Call):
    """Of a kernel below autograd. It may be told strides, and may write to any argument."""

    def run(self, dtypes: list[Any], prepare: Prepare) -> Outcome:
        values, spans, tensors, written = [*self.values], {}, {}, {}
        for slot, i in enumerate(self.slots):
            values[i] = dtypes[slot]
        for places in self._by_storage():
            name, views = f"argument {places[0] + 1}", [self.values[i] for i in places]
            span, start = _span(views)
            before = span
            if dtype_of(span):
                slot = self.slots.index(places[0])
                before = prepare(span, slot).to(dtypes[slot])
            spans[name], tensors[name] = (span, before), before.clone()
            for i, view in zip(places, views):
                values[i] = tensors[name].as_strided(view.shape, view.stride(), view.storage_offset() - start)
        results, tree = tree_flatten(self._called(values, dtypes))
        for name, (_, before) in spans.items():
            raw = _SAME_SIZE[before.element_size()]
            written[name] = tensors[name].view(raw) != before.view(raw)
        given = {id(copy): own for copy, own in zip(values, self.values) if is_dense(own)}
        names = {i: f"result {i + 1}" for i, x in enumerate(results) if is_dense(x) and id(x) not in given}
        tensors |= {name: results[i] for i, name in names.items()}

        def finish(chosen: dict[str, Any]) -> Any:
            for name, (span, _) in spans.items():
                if written[name].any():  # The other elements keep their width.
                    span.copy_(chosen[name].to(span.dtype).where(written[name], span))
            own = (
                widened(chosen[names[i]]) if i in names else given.get(id(x), x)
                for i, x in enumerate(results)
            )
            return tree_unflatten([*own], tree)

        return Outcome(tensors, finish, written)

    def _by_storage(self) -> list[list[int]]:
        """Arguments that share memory must share it in each try too."""
        found: dict[Any, list[int]] = {}
        for i, each in enumerate(self.values):
            if is_dense(each):
                key = (each.untyped_storage()._cdata, each.dtype) if each.numel() else i
                found.setdefault(key, []).append(i)
        return [*found.values()]


def _span(views: list[Any]) -> tuple[Any, int]:
    """The flat stretch of their storage that holds them all, and where it starts."""
    start = min(each.storage_offset() for each in views)
    ends = (
        each.storage_offset() + 1 + sum((size - 1) * step for size, step in zip(each.shape, each.stride()))
        for each in views
    )
    return views[0].data.as_strided((max(ends) - start if views[0].numel() else 0,), (1,), start), start


class Application(Call):
    """Of an autograd function. Its backward computes the forward again, so no try keeps a graph."""

    is_function = True

    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any, surround: Surround) -> None:
        super().__init__(function, args, kwargs, surround)
        self.places = [i for i in self.slots if is_dense(self.values[i])]
        self._needs = {i: self.values[i].requires_grad for i in self.places}
        self._kind = self.values[self.places[0]].device.type
        self._autocast = torch.is_autocast_enabled(self._kind), torch.get_autocast_dtype(self._kind)
        self.differentiable: set[int] = set()
        """The numbers of the outputs that have a gradient."""
        self.gradients: dict[int, Any] | None = None
        """Theirs, in backward."""
        self._scale = 1.0

    @contextlib.contextmanager
    def in_backward(self, inputs: list[Any], gradients: dict[int, Any]) -> Iterator[None]:
        largest = max(float(each.abs().max()) if each.numel() else 0.0 for each in gradients.values())
        # Backward is linear. So this also makes its rounding the same under any scale of the loss.
        self._scale = _LARGEST_GRADIENT / largest if 1e-30 < largest < math.inf else 1.0
        self.gradients = {i: each * self._scale for i, each in gradients.items()}
        self.hold(inputs)
        states = RandomState()
        try:
            yield
        finally:
            states.restore()
            self.hold([None] * len(inputs))
            self.gradients = {}

    def hold(self, inputs: list[Any]) -> None:
        for i, each in zip(self.places, inputs):
            self.values[i] = each

    def inputs(self) -> list[Any]:
        return [*self.gradients.values()] if self.gradients else super().inputs()

    def run(self, dtypes: list[Any], prepare: Prepare, mathematics: Any = None) -> Outcome:
        """With `mathematics`, that function of the values stands in for the kernel's first output."""
        values, leaves = [*self.values], {}
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(_unchanged, _unchanged):
            for slot, i in enumerate(self.slots):
                values[i] = dtypes[slot]
                if i in self._needs:
                    leaf = prepare(self.values[i].detach(), slot).to(dtypes[slot]).detach()
                    leaves[i] = leaf.requires_grad_(self._needs[i])
                    values[i] = leaf.clone()  # The kernel may write to it.
                    vars(values[i]).update(vars(self.values[i]))
            is_on, dtype = self._autocast
            with torch.autocast(self._kind, dtype, enabled=is_on and not mathematics):
                outputs, tree = tree_flatten(
                    mathematics(values) if mathematics else self._called(values, dtypes)
                )
        if self.gradients is not None:
            return self._backward(outputs, leaves, dtypes, prepare, is_kernel=not mathematics)
        names = {i: _output(i) for i, each in enumerate(outputs) if is_dense(each)}
        if not mathematics:
            self.differentiable = {i for i in names if outputs[i].requires_grad}
        changed = [
            (self.values[i], values[i])
            for i, leaf in leaves.items()
            if not (mathematics or leaf.requires_grad or torch.equal(values[i], leaf))
        ]
        tensors = {name: outputs[i].detach() for i, name in names.items()}
        others = [None if i in names else each for i, each in enumerate(outputs)]

        def finish(chosen: dict[str, Any]) -> Any:
            for own, now in changed:
                own.data.copy_(now)
            return [widened(chosen[names[i]]) if i in names else each for i, each in enumerate(others)], tree

        return Outcome(tensors, finish)

    def _backward(
        self, outputs: list[Any], leaves: dict[int, Any], dtypes: list[Any], prepare: Prepare, is_kernel: bool
    ) -> Outcome:
        assert self.gradients is not None
        wanted = {i: each for i, each in leaves.items() if each.requires_grad}
        given = [prepare(each, -1).to(outputs[i].dtype, copy=True) for i, each in self.gradients.items()]
        with self._surround(dtypes == self.wide_dtypes) if is_kernel else contextlib.nullcontext():
            roots = [outputs[i] for i in self.gradients]
            found = torch.autograd.grad(roots, [*wanted.values()], given, allow_unused=True)
        names = {i: f"gradient of input {self.places.index(i) + 1}" for i in wanted}

        def finish(chosen: dict[str, Any]) -> Any:
            own = (chosen.get(names.get(i, "")) for i in self.places)
            return [None if each is None else widened(each) / self._scale for each in own]

        return Outcome({names[i]: each for i, each in zip(wanted, found) if each is not None}, finish)


def _output(number: int) -> str:
    return f"output {number + 1}" if number else "output"


def _unchanged(tensor: Any) -> Any:
    return tensor.detach()
