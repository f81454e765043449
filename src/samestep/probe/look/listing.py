"""Lists tensors as they are made, each with its sums, its sources, its module and the line that made it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

import torch

from ..gradients import is_in_backward, unwrapped
from ..summaries import fingerprint, moments
from ..tensors import is_plain, local, tensors_in
from ..tracing import shown

_MOST = 100_000
_MOST_IN_ORDER = 1 << 20
_PROBE = os.path.dirname(os.path.dirname(__file__))
_NOT_THE_USERS = tuple(each + os.sep for each in (os.path.dirname(torch.__file__), _PROBE))
_PYTHON = os.path.dirname(os.__file__) + os.sep
_MADE_BY = "_samestep_made_by"


class Listing:
    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.modules: list[str] = []
        """The names of those that are running, the innermost last."""
        self.part = ""
        self.token: Any = None
        """Its row, the rows, its position and the positions. Then only what belongs to it is summed."""
        self._count = 0
        self._places: dict[int, dict[str, Any]] = {}
        """By the number of a node of the graph, where it was made."""

    def run(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        """For a run that has no dispatch mode of its own."""
        self.operator(name, args, result := op(*args, **kwargs))
        return result

    def place_of_operator(self) -> dict[str, Any]:
        node, place = torch._C._current_autograd_node() if is_in_backward() else None, self.place()
        if node:
            made = self._places.get(node._sequence_nr(), {})
            return made | {key: value for key, value in place.items() if value} | {"node": node.name()}
        # Autograd has just made this operator's node, if it has one.
        self._places.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place

    def entry(self, kind: str, name: str, place: Any) -> dict[str, Any]:
        self._count += 1
        return {
            "number": self._count,
            "kind": kind,
            "name": name,
            "part": "backward" if is_in_backward() else self.part,
            **place,
        }

    def last_words(self) -> list[dict[str, Any]]:
        """Entries that are added when the step or the run ends."""
        return []

    def operator(self, name: str, inputs: Any, result: Any) -> None:
        place = self.place_of_operator()
        # An operator on lists returns nothing, and one such as zeros_like does not read its input.
        written = readable(inputs[:1] if result is None else result)
        results = written if "_foreach" in name or "_fused" in name else written[:1]
        reads = not ("_like" in name or ".new_" in name)
        number = (
            None if "empty" in name else self.add("operator", name, results, inputs if reads else (), place)
        )
        for each in written:
            setattr(each.untyped_storage(), _MADE_BY, number)

    def add(self, kind: str, name: str, tensors: Any, sources: Any = None, place: Any = None) -> int | None:
        """`sources` are the tensors that it was made from, or else its own."""
        values = [self._cut(each) for each in readable(tensors)]
        if not values or len(self.entries) >= _MOST:
            return None
        storages = (each.untyped_storage() for each in readable(tensors if sources is None else sources))
        entry = self.entry(kind, name, place or self.place())
        entry["sources"] = sorted({getattr(each, _MADE_BY, None) or 0 for each in storages} - {0})
        entry["moments"] = [*map(sum, zip(*map(moments, values)))]
        entry["size"], entry["is_float"] = sum(each.numel() for each in values), values[0].is_floating_point()
        if kind in ("field", "input", "labels", "saved") and values[0].numel():
            entry["order"] = fingerprint(values[0].reshape(-1)[:_MOST_IN_ORDER])
            entry["shape"] = [*values[0].shape]
        self.entries.append(entry)
        return self._count

    def _cut(self, tensor: Any) -> Any:
        if self.token and tensor.dim():
            row, rows, position, positions = self.token
            if tensor.dim() == 2 and len(tensor) == rows * positions > 1:
                tensor = tensor.unflatten(0, (rows, positions))
            elif tensor.dim() == 3 and len(tensor) % rows == 0 and tensor.shape[1] == positions:
                tensor = tensor.unflatten(0, (rows, -1))  # The heads of attention may be in the batch.
            tensor = tensor[row] if len(tensor) == rows and (rows > 1 or tensor.dim() > 1) else tensor
            if positions > 1 and positions in tensor.shape:
                tensor = tensor.select(tensor.shape.index(positions), position)
        return local(tensor)

    def place(self) -> dict[str, Any]:
        file, line = _calling_line()
        return {"file": file, "line": line, "module": self.modules[-1] if self.modules else None}


def readable(value: Any) -> list[Any]:
    own: Iterable[Any] = (unwrapped(each) for _, each in tensors_in(value))
    own = (getattr(each, "_local_tensor", each) for each in own)
    return [each for each in own if _is_readable(each) and type(each) in (torch.Tensor, torch.nn.Parameter)]


def _is_readable(tensor: Any) -> bool:
    is_odd = tensor.is_meta or tensor.is_quantized
    return (is_plain(tensor) or (tensor.is_complex() and tensor.layout == torch.strided)) and not is_odd


def _calling_line() -> tuple[str | None, int | None]:
    """The innermost one outside torch. In backward, only a line that the engine called counts."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "run_backward":
        file = frame.f_code.co_filename
        is_pythons = file.startswith(_PYTHON) and "-packages" not in file
        if not (file.startswith(("<", *_NOT_THE_USERS)) or is_pythons):
            return shown(file), frame.f_lineno
        frame = frame.f_back
    return None, None
