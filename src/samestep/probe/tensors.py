"""Reads tensors of any kind. Their digests do not depend on device, memory format, wrappers or order."""

from __future__ import annotations

import ctypes
import hashlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from .garbage import live_modules

_SMALL = 256


def parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def on_host(tensor: Any) -> Iterator[Any]:
    """The plain, dense CPU tensors that hold this one's values. For a DTensor, that is the local shard."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            if isinstance(getattr(tensor, name), torch.Tensor):
                yield from on_host(getattr(tensor, name))
        return
    tensor = tensor.detach().cpu()
    yield (tensor if tensor.layout == torch.strided else tensor.to_dense()).contiguous()


def is_readable(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and not (torch.nn.parameter.is_lazy(tensor) or tensor.is_meta))


def local(tensor: Any) -> Any:
    """This rank's part of a tensor, dense and real. It is empty if FSDP has freed the storage."""
    tensor = getattr(tensor, "_local_tensor", tensor).detach()
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    if not tensor.untyped_storage().size():
        return tensor.new_empty(0)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def whole(tensor: Any) -> Any:
    """All of a tensor's values, dense and real. For a DTensor, every rank must call this."""
    tensor = tensor.detach()
    tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "full_tensor")


def tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (tuple, list, dict, Mapping)) and name.count(".") < 3:
        for part, item in enumerate(value) if isinstance(value, (tuple, list)) else value.items():
            yield from tensors_in(item, f"{name}.{part}".lstrip("."))


def is_plain(tensor: Any) -> bool:
    odd = tensor.is_nested or tensor.is_complex() or hasattr(type(tensor), "__tensor_flatten__")
    return not odd and tensor.layout == torch.strided


def is_small(tensor: Any) -> bool:
    """Whether Python is quicker with its values than a few operators are."""
    return bool(tensor.numel() <= _SMALL)


def tensor_digest(tensor: Any) -> str:
    sha = hashlib.sha256()
    for part in on_host(tensor):
        sha.update(f"{part.dtype}{tuple(part.shape)}".encode())
        size = part.numel() * part.element_size()
        # FSDP keeps tensors whose storage it has freed.
        if size and part.untyped_storage().size():
            sha.update((ctypes.c_char * size).from_address(part.data_ptr()))
    return sha.hexdigest()


def combine(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


def all_finite(tensors: Iterable[Any]) -> bool:
    parts = (part for tensor in tensors for part in on_host(tensor))
    # Not every torch has isfinite for 8-bit floats.
    return all(torch.isfinite(part.float() if part.element_size() == 1 else part).all() for part in parts)


def any_nan(tensors: Iterable[Any]) -> bool:
    return any((part != part).any() for tensor in tensors for part in on_host(tensor))


class Buffers:
    """Finds what training changes outside the optimizers, such as batch-norm statistics or an EMA's weights.

    Constant tensors are left out: a side may cache a mask that the other computes.
    """

    def __init__(self, optimized: list[Any]) -> None:
        known = set(map(id, optimized))
        self._before = [
            (weakref.ref(module), name, tensor_digest(tensor))
            for module in live_modules()
            for name, tensor in _held(module).items()
            if tensor is not None and id(tensor) not in known and tensor.is_floating_point()
        ]

    def changed(self, optimized: Iterable[int]) -> dict[str, Any]:
        """The tensors that changed, by their digests. `optimized` are the ids of tensors to leave out."""
        found, known = {}, set(optimized)
        for reference, name, before in self._before:
            tensor = None if (module := reference()) is None else _held(module).get(name)
            if tensor is not None and id(tensor) not in known and (after := tensor_digest(tensor)) != before:
                found[after] = tensor
        return found


def _held(module: Any) -> dict[str, Any]:
    return dict([*module._buffers.items(), *module._parameters.items()])
