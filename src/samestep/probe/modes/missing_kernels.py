"""Stand-ins for those of torch's own operators that have no kernel for float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


def _grouped_mm(left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """One matrix product for each expert. `offs` are the groups' ends along the dimension that they share."""
    if offs is None:
        return left @ right
    ends = offs.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends)]
    if left.dim() == right.dim():
        return torch.stack([left[:, group] @ right[group] for group in groups])
    result = left.new_zeros(left.shape[-2], right.shape[-1])
    for i, group in enumerate(groups):
        if left.dim() == 2:
            result[group] = left[group] @ right[i]
        else:
            result[:, group] = left[i] @ right[:, group]
    return result


KERNELS: dict[str, Callable[..., Any]] = {"_grouped_mm": _grouped_mm}
