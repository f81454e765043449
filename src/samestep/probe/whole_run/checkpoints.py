"""Notes what a script saves and loads, and keeps a copy of a checkpoint for the run that resumes from it."""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .. import written
from ..gradients import aside
from ..patching import Replacement, after_import, watch
from ..summaries import fingerprint, squares_of
from ..tensors import is_plain, is_readable, local, tensors_in
from .journal import Journal

_SAMPLED = 1 << 13
_UNCOMPARED = r"\bstate\.\d|(^|\.)\d+$|(^|[._])(times?|elapsed|durations?|seconds)$"


class Checkpoints:
    def __init__(
        self,
        journal: Journal,
        on_save: Callable[[str, Any], None],
        folder: str,
        keep_in: str | None,
        keep_after: int,
    ) -> None:
        """`folder` is the probe's. `keep_in` gets what the script has written up to step `keep_after`."""
        self._journal, self._on_save, self._folder = journal, on_save, folder
        self._keep_in, self._keep_after, self._has_trained = keep_in, keep_after, False
        self._has_saved = False
        self._files: set[tuple[str, int]] = set()

    def install(self) -> None:
        saved, loaded = aside(self._saved), self._loaded
        torch.save = watch(torch.serialization, "save", lambda obj=None, f=None, *_, **__: saved(obj, f))
        torch.load = watch(torch.serialization, "load", lambda f=None, *_, **__: loaded(f))
        torch.set_rng_state = self._watch_restoring(torch.random, "set_rng_state", "torch")
        torch.cuda.set_rng_state = self._watch_restoring(torch.cuda.random, "set_rng_state", "CUDA")
        self._watch_restoring(random, "setstate", "Python")
        after_import("numpy.random", lambda module: self._watch_restoring(module, "set_state", "NumPy"))
        after_import("pickle", lambda module: watch(module, "dump", lambda *_, **__: saved(None, None)))

        def in_safetensors(module: Any) -> None:
            watch(module, "save_file", lambda tensors=None, filename=None, *_, **__: saved(tensors, filename))
            watch(module, "load_file", lambda filename=None, *_, **__: loaded(filename))

        after_import("safetensors.torch", in_safetensors)

    def before_update(self, steps_done: int) -> None:
        """By now the gradients have been reduced, so every rank has finished saving."""
        self._has_trained = True
        if self._has_saved:
            files = set(_times_of_writing(self._folder))
            new = sorted(path for path, _ in files - self._files)
            self._journal.write("files", new=new, any=bool(files))
            self._has_saved, self._files = False, files
        if self._keep_in and steps_done == self._keep_after:
            if int(os.environ.get("LOCAL_RANK", 0)) == 0:
                written.save(self._folder, self._keep_in)
            self._keep_in = None

    def _saved(self, content: Any, file: Any) -> None:
        self._has_saved, parts = True, dict[str, list[Any]]()
        content = content.state_dict() if isinstance(content, torch.nn.Module) else content
        self._on_save(base := os.path.basename(_path_of(file) or ""), content)
        for name, part in content.items() if isinstance(content, Mapping) else [("", content)]:
            # A bare state_dict is one part.
            parts.setdefault("" if isinstance(part, torch.Tensor) else str(name), []).extend(_tensors(part))
        sums = {name: [sum(map(torch.numel, own)), squares_of(own)] for name, own in parts.items() if own}
        sums |= {"step count": [1, max(counts)]} if (counts := [*_step_counts(content)]) else {}
        self._journal.write("saved", parts=sums, file=base, tensors=_by_name(content))

    def _loaded(self, file: Any) -> None:
        if path := _path_of(file):
            path = os.path.realpath(path)
            self._journal.write("loaded", path=path, is_own=written.has(self._folder, path))

    def _watch_restoring(self, module: Any, name: str, generator: str) -> Replacement:
        return watch(module, name, lambda *_, **__: self._restored(generator))

    def _restored(self, generator: str) -> None:
        if not self._has_trained:
            self._journal.write("restored", generator=generator)


def _path_of(file: Any) -> str | None:
    path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    return os.fsdecode(path) if isinstance(path, (str, os.PathLike)) else None


def _by_name(content: Any) -> dict[str, float]:
    """For each tensor, by name and shape, a sum that changes if its values change places or signs.

    Tensors that are known only by a number, as an optimizer's state is, may come in any order.
    No two runs share their times.
    """
    own = ((name, each) for name, each in tensors_in(content) if not re.search(_UNCOMPARED, name))
    named = ((name, local(each)) for name, each in own if is_plain(each) and is_readable(each) and each.dim())
    # Of a large tensor, some thousands of elements are enough.
    return {
        f"{name} {tuple(each.shape)}": fingerprint(each.reshape(-1)[:: each.numel() // _SAMPLED | 1])
        for name, each in named
        if each.numel()
    }


def _times_of_writing(folder: str) -> Iterator[tuple[str, int]]:
    for path, copy in written.files(folder).items():
        with contextlib.suppress(OSError):  # Another rank has removed it.
            yield path, copy.stat(follow_symlinks=False).st_mtime_ns


def _step_counts(value: Any) -> Iterator[float]:
    """Those in an optimizer's state."""
    for name, each in value.items() if isinstance(value, Mapping) else ():
        if name == "step" and isinstance(each, torch.Tensor) and each.is_floating_point() and not each.dim():
            yield float(local(each))
        yield from _step_counts(each)


def _tensors(value: Any) -> Iterator[Any]:
    """Without single numbers, whose amount depends on the layout."""
    if isinstance(value, torch.Tensor):
        yield from [value] if value.is_floating_point() and value.dim() else []
    elif isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)
