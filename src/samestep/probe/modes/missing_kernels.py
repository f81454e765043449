"""Stand-ins for those of torch's own operators that have no kernel for float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .width import WIDE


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


def _scaled_mm(
    left: Any, right: Any, scale_a: Any, scale_b: Any, bias: Any = None, *_: Any, **__: Any
) -> Any:
    """Of matrices in fp8. Each has a scale for the whole, for each row or column, or for each block."""

    def scaled(codes: Any, scale: Any) -> Any:
        scale = scale.to(WIDE.dtype).reshape(scale.shape if scale.dim() == 2 else (1, 1))
        for dim, (size, count) in enumerate(zip(codes.shape, scale.shape)):
            scale = scale.repeat_interleave(-(-size // count), dim).narrow(dim, 0, size)
        return codes.to(WIDE.dtype) * scale

    return scaled(left, scale_a) @ scaled(right, scale_b) + (0 if bias is None else bias)


KERNELS: dict[str, Callable[..., Any]] = {"_grouped_mm": _grouped_mm, "_scaled_mm": _scaled_mm}
