"""Two searches of one step for what does not repeat: an operator, and memory that was never written."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..check.memory import MARK, TAKEN_AT
from ..tensors import tensor_digest
from .listing import Listing, readable

_TRIES = 4
_ONLY_WRITING = re.compile(
    r"\.(copy|fill|zero|normal|uniform|bernoulli|index_put|index_copy|scatter|eye|set)_?$|_like|\.new_"
)
_COPYING = re.compile(r"_to_copy|clone|detach")


class VaryingOperators(Listing):
    """Runs each operator several times on the same inputs. It also lists all, as any look does."""

    def run(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        can_repeat = not (
            is_random or "empty" in name or "c10d" in name or name.startswith(("profiler", "prim"))
        )
        is_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in _leaves(args))
        if can_repeat and is_plain and _varies(op, args, kwargs):
            has_remedy = _is_mended_by_torch(op, args, kwargs)
            self.entries.append(
                {**self.entry("varies", name, self.place_of_operator()), "has_remedy": has_remedy}
            )
        return super().run(name, op, args, kwargs)


def _leaves(value: Any) -> list[Any]:
    return [each for each in torch.utils._pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def _varies(op: Any, args: Any, kwargs: Any) -> bool:
    def digests() -> tuple[str, ...]:
        own, named = (
            tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
            if op._schema.is_mutable
            else (args, kwargs)
        )
        result = op(*own, **named)
        results = readable(own[:1] if result is None else result)
        return tuple(tensor_digest(each) for each in results if each.is_floating_point())

    return len({digests() for _ in range(_TRIES)}) > 1


def _is_mended_by_torch(op: Any, args: Any, kwargs: Any) -> bool:
    before = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True)
    try:
        return not _varies(op, args, kwargs)
    except RuntimeError:  # It has no deterministic kernel.
        return False
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


class UnwrittenMemory(Listing):
    """Lists only the operators that read the mark."""

    def run(self, name: str, op: Any, args: Any, kwargs: Any) -> Any:
        read = readable(args[1:] if _ONLY_WRITING.search(name) else args)
        marked = [each for each in read if each.is_floating_point() and bool((each == MARK).any())]
        sites = [*filter(None, (getattr(each.untyped_storage(), TAKEN_AT, None) for each in marked))]
        result, place = op(*args, **kwargs), self.place_of_operator()
        for copy in readable(result) if sites and _COPYING.search(name) else ():
            setattr(copy.untyped_storage(), TAKEN_AT, sites[0])
        if sites and not _COPYING.search(name):
            self.entries.append({**self.entry("unwritten", name, place), "taken_at": sites[0]})
        return result

    def add(self, kind: str, name: str, tensors: Any, sources: Any = None, place: Any = None) -> int | None:
        return None
