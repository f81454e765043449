"""What is kept of a tensor: a few sums, which are the same on any device and torch version.

Baselines hold them, so a change to one needs a migration. None of them touches the script's generators.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
import sys
import zlib
from collections.abc import Iterable
from typing import Any

import torch

from .tensors import is_plain, is_readable, local, whole

SKETCH_SIZE = 16
_GROUPS, _CHUNK_ROWS = 4, 64
_WIDTH = 4093  # A prime, so that a pattern lines up with no tensor's rows.
# Weights that differ by a few hundredths get unrelated factors.
_FREQUENCY = 100.0
_CHUNK = 1 << 18
_PART = 1 << 21  # A larger tensor is widened in parts, since the script may fill its device.
_HUGE, _FOR_NAN = 1e30, 1e6
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_MASK = (1 << 32) - 1


def key(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def words(count: int, *parts: object) -> Any:
    """32 random bits in each of `count` int64s on the CPU. No product overflows."""
    x = (torch.arange(count, dtype=torch.int64, device="cpu") * 0x61C88647 + key(*parts)) & _MASK
    for factor in (0x21F0AAAD, 0x735A2D97):
        x = ((x ^ (x >> 15)) * factor) & _MASK
    return x ^ (x >> 15)


def sketch(tensor: Any) -> list[float]:
    """Signed sums of all the elements. The distance of two sketches estimates that of the tensors.

    A sketch is linear and summed in float64, so that of an update is the difference of two weights' sketches.
    """
    flat = whole(tensor).reshape(-1)
    rows, rest = divmod(flat.numel(), _WIDTH)
    weights = _row_weights(1 << rows.bit_length(), flat.device)
    folded = flat.new_zeros((_GROUPS, _WIDTH if rows else rest), dtype=torch.float64)
    folded[:, :rest] = weights[:, rows, None] * flat[rows * _WIDTH :].double()
    body = flat[: rows * _WIDTH].view(rows, _WIDTH)
    for start in range(0, rows, _CHUNK_ROWS):
        chunk = body[start : start + _CHUNK_ROWS]
        folded.addmm_(weights[:, start : start + len(chunk)], chunk.double())
    signs = _column_signs(flat.device)[:, :, : folded.shape[1]]
    sums: list[float] = (signs * folded[:, None]).sum(-1).reshape(-1).tolist()
    return sums if math.isfinite(sum(sums)) else [math.inf] * SKETCH_SIZE


@functools.cache
def _row_weights(rows: int, device: Any) -> Any:
    """Near ±1, but not equal to it: equal weights would often cancel a constant exactly."""
    bits = words(rows * _GROUPS, "rows").view(rows, _GROUPS).T
    return ((1 - 2 * (bits & 1)) * (96 + (bits >> 1 & 63))).to(device, torch.float64).contiguous() / 128


@functools.cache
def _column_signs(device: Any) -> Any:
    signs = 1 - 2 * (words(SKETCH_SIZE * _WIDTH, "columns") & 1)
    return signs.to(device, torch.float64).view(_GROUPS, -1, _WIDTH) / 4


def totals(tensor: Any, weight: Any, less_weight: bool = False) -> list[float]:
    """The sums of the tensor times a sine of the weight, times its cosine, and times itself.

    No element is weighted by its position. So the totals of the parts add up to those of the whole, however a
    parameter is flattened, split or fused.
    """
    values, weights = local(tensor).reshape(-1), local(weight).reshape(-1)
    if values.shape != weights.shape:
        return [math.nan] * 3
    sums = values.new_zeros(3, dtype=torch.float64)
    for part, own in zip(values.split(_CHUNK), weights.split(_CHUNK)):
        own = own.to(part.device, torch.float64)
        part, angles = part - own if less_weight else part.double(), own * _FREQUENCY
        sums += torch.stack([part @ angles.sin(), part @ angles.cos(), part @ part])
    found: list[float] = sums.tolist()
    return found if math.isfinite(sum(found)) else [math.inf] * 3


def moments(tensor: Any) -> list[float]:
    """The sum and the sum of squares. Infinities, as in a mask, are left out."""
    if len(parts := _parts(local(tensor))) > 1:
        return [*map(math.fsum, zip(*map(moments, parts)))]
    values = parts[0].double()
    if not math.isfinite(squares := float(values @ values)):
        values = values.where(values.abs() < 1e30, 0.0)
        squares = float(values @ values)
    return [float(values.sum()), squares]


def input_moments(tensor: Any) -> list[float]:
    """A weighted sum and the sum of squares. Both add up over batches and ranks, and ignore zeros."""
    rows = _rows(tensor.detach().double().nan_to_num(0, 0, 0))
    return [sketch(rows.sum(0))[0], math.pow(torch.linalg.vector_norm(rows), 2)]


def batch_sums(tensors: Iterable[Any]) -> list[float]:
    """The count of elements, a weighted sum, and the sum of squares. All add up over batches and ranks."""
    count, weighted, squares = 0, 0.0, 0.0
    readable = (each for each in tensors if is_plain(each) and each.numel() and not each.is_meta)
    for part in (part for tensor in readable for part in _in_parts(_rows(tensor.detach()))):
        values = part.double()
        if not (own := _squares(values)) < _HUGE**2:  # Masks hold infinities, or the lowest number.
            values = values.nan_to_num(_FOR_NAN, 0, 0)
            own = _squares(values := values.where(values.abs() < _HUGE, 0.0))
        weighted += float(values.sum(0) @ _pattern(values.shape[1], values.device))
        count, squares = count + values.numel(), squares + own
    return [count, weighted, squares]


def _rows(tensor: Any) -> Any:
    """A row is one image. For a sequence it is the last dimension, as any of the others may be the batch."""
    width = tensor[0].numel() if tensor.dim() > 3 else tensor.shape[-1] if tensor.dim() > 1 else 1
    return tensor.reshape(-1, width)


def _in_parts(rows: Any) -> Any:
    return rows.split(max(1, _PART // rows.shape[1])) if rows.numel() > _PART else (rows,)


def _parts(tensor: Any) -> Any:
    flat = tensor.reshape(-1)
    return flat.split(_PART) if flat.numel() > _PART else (flat,)


def fingerprint(values: Any) -> float:
    """One number that depends on a flat tensor's values, signs and order, and in which nothing cancels."""
    values = values.double().nan_to_num(_FOR_NAN, 0, 0)
    size = math.sqrt(_squares(values) / len(values))
    return _squares(values - size * (words(len(values), "array").to(values.device).double() / 2**31 - 1))


def sample_sums(batch: Any) -> Any:
    """A number for each sample."""
    rows = batch.detach().reshape(len(batch), -1).double()
    rows = rows.where(rows.abs() < _HUGE, 0.0)
    return (rows * _pattern(rows.shape[1], rows.device)).sum(1)


def paired_sum(inputs: list[Any], outputs: list[Any]) -> float:
    """Changes if a sample gets another's output, but not if the samples come in another order or batch."""
    count = len(inputs[0]) if inputs else 0
    given, made = (
        [sample_sums(each).cpu() for each in side if is_plain(each) and each.numel() and len(each) == count]
        for side in (inputs, outputs)
    )
    return float(torch.stack(given).sum(0).sin() @ torch.stack(made).sum(0)) if given and made else 0.0


def product_of(pairs: Iterable[tuple[Any, Any]]) -> float:
    """The inner product of this rank's parts. Unlike a norm, it shows a wrong sign."""
    own = ([local(each) for each in pair] for pair in pairs)
    parts = (part for pair in own if pair[0].numel() == pair[1].numel() for part in zip(*map(_parts, pair)))
    return sum(float(first.double() @ second.to(first.device).double()) for first, second in parts)


def squares_of(tensors: Iterable[Any], skip_masks: bool = True) -> float:
    """Of this rank's part of those that hold floating-point numbers. NaN if that is not finite."""
    each = (
        sum(_squares(part.double()) for part in _parts(local(tensor)))
        for tensor in tensors
        if is_readable(tensor)
    )
    values = [value for value in each if not (skip_masks and value >= _HUGE**2)]
    return math.fsum(values) if math.isfinite(sum(values)) else math.nan


def quick_squares(tensors: list[Any]) -> float:
    """The same in one pass, with the rounding of float32."""
    own = [
        each if type(each) in _PLAIN and not each.is_sparse else local(each)
        for each in tensors
        if each is not None
    ]
    norms = torch._foreach_norm([each for each in own if each.is_floating_point()] or [torch.zeros(1)])
    if len({(each.device, each.dtype) for each in norms}) > 1:
        return squares_of(own, skip_masks=False)
    total = sum(each * each for each in torch.stack(norms).tolist())
    # A norm can overflow where no value does.
    return total if math.isfinite(total) else squares_of(own, skip_masks=False)


def _squares(values: Any) -> float:
    flat = values.reshape(-1)
    return float(flat @ flat)


@functools.lru_cache(maxsize=64)
def _pattern(width: int, device: Any) -> Any:
    return (words(width, "batch").double() / 2**31 - 1).to(device)


def random_states() -> dict[str, int]:
    """A digest of each global generator's state."""
    states = {"torch": torch.get_rng_state()}
    states |= {"CUDA": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}
    found = {
        name: zlib.crc32(ctypes.string_at(each.data_ptr(), each.nbytes)) for name, each in states.items()
    }
    found["Python"] = hash(random.getstate()[1]) & _MASK
    if numpy_random := sys.modules.get("numpy.random"):
        _, keys, position, *_ = numpy_random.get_state()
        found["NumPy"] = zlib.crc32(keys.tobytes(), position)
    return found


def next_mask(device: Any) -> list[float]:
    """A mask as this machine would draw it now. One state of a generator gives other masks elsewhere."""
    generator = torch.Generator(device)
    generator.set_state(torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state())
    # Not the method, which the probe replaces when it watches dropout.
    drawn = torch.ops.aten.bernoulli_(torch.empty(64, device=device).float(), 0.5, generator=generator)
    mask: list[float] = drawn.tolist()
    return mask
