"""One event of the profiler's trace, and the arithmetic that it stands for."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from .places import RECOMPUTATION, Place

NODE = "autograd::engine::evaluate_function"
_RECOMPUTES = re.compile(rf"{RECOMPUTATION}$|\w*Checkpoint\w*Backward$")
# Where the two factors begin among the arguments.
_PRODUCTS = {f"aten::{name}": 0 for name in ("mm", "bmm", "mv", "_scaled_mm", "_int_mm")}
_PRODUCTS |= {f"aten::{name}": 1 for name in ("addmm", "addmv", "addbmm", "baddbmm", "_addmm_activation")}


class Operator:
    def __init__(self, event: dict[str, Any], place: Place, parent: Operator | None) -> None:
        self.event, self.name, self.place, self.parent = event, str(event["name"]), place, parent
        self.is_operator = self.name.count("::") == 1 and not self.name.startswith("torch")
        """Otherwise it is a stretch around operators, such as a node of autograd's graph."""
        self.outermost: Operator | None = (parent and parent.outermost) or (
            self if self.is_operator else None
        )

        is_node = self.name.startswith(NODE)
        self.is_recomputed: bool = not is_node and bool(
            _RECOMPUTES.match(self.name) or (parent and parent.is_recomputed)
        )
        """Whether it belongs to a forward that activation checkpointing runs again."""

    def is_inside(self, others: set[Operator]) -> bool:
        return bool(self.parent and (self.parent in others or self.parent.is_inside(others)))

    def flops(self) -> int:
        """Of matrix products, convolutions and attention, counted as torch.utils.flop_counter does."""
        args, name = self.event.get("args", {}), self.name
        if not (shapes := args.get("Input Dims")):
            return 0
        if name in _PRODUCTS:
            left, right = shapes[_PRODUCTS[name] :][:2]
            return int(2 * math.prod(left) * (right[-1] if right[1:] else 1))
        if name == "aten::convolution":
            return _convolution(shapes, args["Concrete Inputs"])
        if name == "aten::convolution_backward":
            settings = args["Concrete Inputs"]
            batch, _, *places = shapes[settings[7] == "True"]
            return int(2 * batch * math.prod(places + shapes[2]) * sum(_listed(settings[10])[:2]))
        if name.startswith("aten::_scaled_dot_product") and "math" not in name:
            is_backward = name.endswith("backward")
            query, key, value = shapes[is_backward:][:3]
            widths = 3 * query[-1] + 2 * value[-1] if is_backward else query[-1] + value[-1]
            return int(2 * math.prod(query[:-1]) * key[-2] * widths)
        return 0


def _convolution(shapes: list[list[int]], settings: list[str]) -> int:
    (batch, _, *places), weight = shapes[:2]
    if settings[6] != "True":  # A transposed one does its work at each place of the input.
        strides, paddings, dilations = (_listed(each) * len(places) for each in settings[3:6])
        places = [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(
                places, weight[2:], strides, paddings, dilations
            )
        ]
    return 2 * batch * math.prod(places + weight)


def _listed(text: str) -> list[int]:
    return list(json.loads(text.lower()))
