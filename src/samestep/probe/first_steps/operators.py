"""Lists the operators of one step, each with the size of its result and the line that called it."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch

from ..gradients import aside, is_in_backward, unwrapped
from ..summaries import moments

_MOST = 50_000
_NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))


class Operators:
    def __init__(self) -> None:
        self._listed: list[dict[str, Any]] = []
        self._lines: dict[int, str | None] = {}
        """By the number of a node of the graph, the line that made it."""
        self.note = aside(self._note)

    def _note(self, name: str, result: Any) -> None:
        node = torch._C._current_autograd_node() if is_in_backward() else None
        line = _calling_line()
        if node:
            line = line or self._lines.get(node._sequence_nr())
        else:  # Autograd has just made this operator's node, if it has one.
            self._lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        result = unwrapped(result[0] if isinstance(result, (list, tuple)) and result else result)
        is_numbers = isinstance(result, torch.Tensor) and result.is_floating_point() and not result.is_meta
        if is_numbers and "empty" not in name and len(self._listed) < _MOST:
            self._listed.append(
                {
                    "name": name,
                    "moments": moments(result),
                    "line": line,
                    "node": node and node.name(),
                }
            )

    def layer_ends(self, output: list[float]) -> None:
        self._listed.append({"name": "", "moments": output, "line": None, "node": None})

    def take(self) -> list[dict[str, Any]]:
        listed, self._listed = self._listed, []
        return listed


def _calling_line() -> str | None:
    """The innermost one outside torch. In backward, only a line that the engine called counts."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "run_backward":
        file = frame.f_code.co_filename
        if not file.startswith(("<", *_NOT_THE_USERS)) and not file.endswith("contextlib.py"):
            inside = os.path.relpath(file.rpartition("-packages/")[2] if "-packages/" in file else file)
            return f"{os.path.basename(file) if inside.startswith('..') else inside}:{frame.f_lineno}"
        frame = frame.f_back
    return None
