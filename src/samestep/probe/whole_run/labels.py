"""Reads the labels of a loss from its graph, so that no function of the loss needs a patch."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from ..tensors import is_plain, is_small

_LOSSES = frozenset(
    f"{name}Backward0"
    for name in (
        "NllLoss", "NllLoss2D", "MseLoss", "BinaryCrossEntropy", "BinaryCrossEntropyWithLogits",
        "SmoothL1Loss", "HuberLoss", "MultiMarginLoss", "SoftMarginLoss",
    )
)  # fmt: skip


def labels_in(nodes: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each tensor of labels, with the index that is ignored. That is None for labels that are no classes."""
    for node in nodes:
        # To unpack what a hook has packed may compute a checkpointed layer again.
        if type(node).__name__ in _LOSSES and not getattr(node._raw_saved_target, "unpack_hook", True):
            with contextlib.suppress(RuntimeError):  # An earlier backward has freed it.
                if is_plain(labels := node._saved_target) and not labels.requires_grad:
                    # The graph gives a negative index as an unsigned one.
                    ignored = getattr(node, "_saved_ignore_index", None)
                    yield labels, ignored and (ignored + 2**63) % 2**64 - 2**63


def counted(labels: Any, ignored: Any) -> Any:
    """Those that are not ignored, in a row. Classes count from 1, so that each adds to a sum."""
    if ignored is None:
        return labels.reshape(-1)
    return labels[labels != ignored] + 1


def label_sums(labels: Any, ignored: int) -> tuple[float, float]:
    """The sum and the sum of squares of those that are counted."""
    if labels.dim() == 1 and is_small(labels):
        own = [each + 1 for each in labels.tolist() if each != ignored]
        return sum(own), sum(map(operator.mul, own, own))
    values = counted(labels, ignored).double()
    return values.sum().item(), (values @ values).item()
