"""Keeps copies of tensors out of the memory that the script computes in."""

from __future__ import annotations

import collections
import ctypes
import os
import tempfile
import weakref
from typing import Any

import torch

from . import FOLDER_VARIABLE
from .gradients import aside
from .tensors import is_plain

_SMALL = 1 << 18
"""Bytes. A smaller tensor on the CPU stays in memory."""
_MMAP_THRESHOLD = -3


class _File:
    """Has no name, so it goes with its process. Room that is given back is used again."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=os.environ.get(FOLDER_VARIABLE), buffering=0)  # noqa: SIM115
        self._end = 0
        self._free: dict[int, list[int]] = collections.defaultdict(list)

    def write(self, owner: object, tensor: Any) -> int:
        """Returns the place, which is kept while `owner` lives."""
        room = 1 << (tensor.nbytes - 1).bit_length()  # What is not written takes no room on the disk.
        if not self._free[room]:
            self._free[room], self._end = [self._end], self._end + room
        weakref.finalize(owner, self._free[room].append, place := self._free[room].pop())
        self.transfer(os.pwritev, tensor, place)
        return place

    def transfer(self, function: Any, tensor: Any, place: int) -> None:
        memory, done = memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())), 0
        while done < len(memory):
            done += function(self._file.fileno(), [memory[done:]], place + done)


_files: dict[int, _File] = collections.defaultdict(_File)


class Stashed:
    """A GPU's tensor goes to the host, and a large one on the CPU to a file."""

    def __init__(self, tensor: Any) -> None:
        self.shape, self._device, self._kept = tensor.shape, tensor.device, None
        if not tensor.is_cpu or tensor.nbytes < _SMALL or not is_plain(tensor):
            self._kept = tensor.detach().to("cpu", copy=True)
            return
        self._like = torch.empty_like(tensor, device="meta")
        dense = tensor if tensor.stride() == self._like.stride() else torch.empty_like(tensor).copy_(tensor)
        self._file = _files[os.getpid()]
        self._place = self._file.write(self, dense.resolve_neg())

    def get(self) -> Any:
        """On its own device. It must not be written to."""
        if self._kept is not None:
            return self._kept.to(self._device)
        tensor = torch.empty_like(self._like, device="cpu")
        self._file.transfer(os.preadv, tensor, self._place)
        return tensor


def stash_saved_tensors() -> None:
    """For the rest of this thread's life, also stashes what autograd saves for backward."""
    # Otherwise glibc puts large tensors on its heap, where small ones keep what was freed from being used.
    getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)(_MMAP_THRESHOLD, _SMALL)

    def pack(tensor: Any) -> Any:
        base = tensor if tensor._base is None else tensor._base
        stays = (base.is_leaf and base.requires_grad) or not is_plain(tensor) or tensor.nbytes < _SMALL
        return tensor.detach() if stays else Stashed(tensor)

    def unpack(saved: Any) -> Any:
        return saved.get() if isinstance(saved, Stashed) else saved

    torch.autograd.graph.saved_tensors_hooks(aside(pack), aside(unpack)).__enter__()
