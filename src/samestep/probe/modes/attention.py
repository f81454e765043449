"""Attention by its mathematics, for wide runs. It takes the queries in blocks, to need little memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ..patching import after_import, replaces
from ..tensors import is_plain
from .width import WIDE

Edit = Callable[[Any, int], Any]
"""Gets the scores of a block of queries, and the number of its first. Returns them masked."""

MOST_SCORES = 1 << 23


def attend(query: Any, key: Any, value: Any, scale: float | None, edit: Edit) -> tuple[Any, Any, Any]:
    """The output, and each row's log-sum-exp and largest score. Tensors end in head, place, width."""
    if query.dim() > 2 and (repeats := query.shape[-3] // key.shape[-3]) > 1:
        key, value = (each.repeat_interleave(repeats, -3) for each in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale

    def block(queries: Any, keys: Any, values: Any, start: int) -> tuple[Any, Any, Any]:
        scores = edit(queries @ keys.mT * scale, start)
        largest = scores.detach().amax(-1, keepdim=True)
        is_empty = largest == -torch.inf  # A row that sees no key gives zero.
        scores = scores.masked_fill(is_empty, 0)
        mixed = (scores.softmax(-1) @ values).masked_fill(is_empty, 0)
        return mixed, scores.logsumexp(-1, keepdim=True).masked_fill(is_empty, -torch.inf), largest

    rows = max(1, MOST_SCORES // max(1, math.prod(query.shape[:-2]) * key.shape[-2]))
    if rows >= query.shape[-2]:
        return block(query, key, value, 0)
    parts = [
        checkpoint(block, queries, key, value, i * rows, use_reentrant=False)
        for i, queries in enumerate(query.split(rows, -2))
    ]
    mixed, sums, largest = (torch.cat(each, -2) for each in zip(*parts))
    return mixed, sums, largest


def positions(scores: Any, start: int) -> tuple[Any, Any]:
    """The numbers of a block's queries, as a column, and of its keys."""
    rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
    return rows[:, None] + start, columns


def install() -> None:
    _replace_dot_product_attention()
    after_import("torch.nn.attention.flex_attention", _replace_flex_attention)


def _replace_dot_product_attention() -> None:
    original = torch.nn.functional.scaled_dot_product_attention

    @replaces(torch.nn.functional, "scaled_dot_product_attention")
    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **options: Any,
    ) -> Any:
        # The script may allow only a back end that has no kernel for this dtype.
        torch.backends.cuda.enable_math_sdp(True)
        is_ordinary = is_plain(query) and (attn_mask is None or type(attn_mask) is torch.Tensor)
        is_large = is_ordinary and math.prod(query.shape[:-1]) * key.shape[-2] > MOST_SCORES
        # In float32, torch has a kernel that needs no more memory.
        if dropout_p or not is_large or query.dtype != torch.float64 or WIDE.is_paused:
            return original(query, key, value, attn_mask, dropout_p, is_causal, **options)

        def hide(scores: Any, start: int) -> Any:
            row, column = positions(scores, start)
            scores = scores.masked_fill(row < column, -torch.inf) if is_causal else scores
            if attn_mask is None:
                return scores
            mask = attn_mask.expand(*attn_mask.shape[:-2], query.shape[-2], -1).narrow(-2, start, len(row))
            return scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)

        return attend(query, key, value, options.get("scale"), hide)[0]


def _replace_flex_attention(module: Any) -> None:
    def attention(query: Any, key: Any, value: Any, modify: Any, mask: Any, scale: float, _: Any) -> Any:
        """`mask` is a BlockMask as a tuple: two lengths, lists of blocks, their size, and its function."""
        batch, head = (torch.arange(size, device=query.device) for size in query.shape[:2])
        count = -(-key.shape[-2] // mask[-2])
        partial, full = (_listed(mask[i], mask[i + 1], count) for i in (2, 4))

        def hide(scores: Any, start: int) -> Any:
            row, column = positions(scores, start)
            where = batch[:, None, None, None], head[:, None, None], row, column
            blocks = ..., row // mask[-3], column // mask[-2]
            is_seen = partial[blocks] & mask[-1](*where)
            is_seen = is_seen if full is None else is_seen | full[blocks]
            return modify(scores, *where).masked_fill(~is_seen, -torch.inf)

        mixed, *figures = attend(query, key, value, scale, hide)
        found = mixed, *(each.squeeze(-1) / math.log(2) for each in figures)
        return found if hasattr(module, "AuxOutput") else found[:2]

    module.flex_attention_hop = attention


def _listed(counts: Any, indices: Any, columns: int) -> Any:
    """For each row of blocks, which columns are among its first `counts` indices."""
    if counts is None:
        return None
    is_listed = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
    dense = indices.new_zeros((*counts.shape, columns + 1), dtype=torch.bool)
    return dense.scatter(-1, indices.long().where(is_listed, columns).clamp(max=columns), True)[..., :columns]
