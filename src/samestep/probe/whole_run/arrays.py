"""Notes the arrays and images that a script saves after a validation, such as samples and predictions."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..gradients import aside
from ..patching import after_import, watch
from ..summaries import fingerprint
from .journal import Journal

_MOST_ELEMENTS = 1 << 22


class Arrays:
    def __init__(self, journal: Journal, is_wanted: Callable[[], bool]) -> None:
        self._journal, self._is_wanted, self._note = journal, is_wanted, aside(self._noted)

    def install(self) -> None:
        def one(file: Any = None, *args: Any, **kwargs: Any) -> None:
            self._note(file or kwargs.get("fname"), [*args[:1], kwargs.get("arr"), kwargs.get("X")])

        def several(file: Any = None, *args: Any, **kwargs: Any) -> None:
            self._note(file, [*args, *kwargs.values()])

        def image(tensor: Any = None, fp: Any = None, format: Any = None, **layout: Any) -> None:
            make_grid = sys.modules["torchvision.utils"].make_grid
            if self._is_wanted():
                self._note(fp, [aside(lambda: make_grid(tensor, **layout))()])

        def in_numpy(module: Any) -> None:
            for name in ("save", "savetxt", "savez", "savez_compressed"):
                watch(module, name, several if "z" in name else one)

        after_import("numpy", in_numpy)
        after_import("torchvision.utils", lambda module: watch(module, "save_image", image))

    def _noted(self, file: Any, arrays: list[Any]) -> None:
        path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", "a file")
        for array in arrays if self._is_wanted() else ():
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # It may hold text or objects.
                if isinstance(array, torch.Tensor):
                    shape, values = array.shape, array.reshape(-1)[:_MOST_ELEMENTS]
                else:
                    plain = sys.modules["numpy"].asarray(array)
                    shape, values = plain.shape, torch.tensor(plain.flat[:_MOST_ELEMENTS])
                if math.prod(shape) > 1:
                    name = os.path.basename(str(path))
                    self._journal.write("array", file=name, shape=[*shape], value=_value_of(values, shape))


def _value_of(values: Any, shape: Any) -> float:
    """A table's columns of whole numbers count apart. They may be ids, which are far larger than the rest."""
    if len(shape) != 2 or len(values) != math.prod(shape) or not values.is_floating_point():
        return fingerprint(values)
    table = values.view(*shape)
    is_whole = (table == table.round()).all(0) & (table.abs() > 1).any(0)
    parts = (table[:, columns].reshape(-1) for columns in (is_whole, ~is_whole) if columns.any())
    return math.prod(fingerprint(part) or 1 for part in parts)
