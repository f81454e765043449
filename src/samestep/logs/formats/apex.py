"""The run files of apex's mixed-precision check. This is the one format that needs torch."""

import contextlib
import io
import pickle
import warnings
from typing import Any

from samestep.common.errors import UserError
from samestep.logs.collector import Collector
from samestep.logs.kinds import Document
from samestep.logs.source import Source
from samestep.logs.terms import EXACT

_COLUMNS = ("Iteration", "Loss", "Speed")
# What torch.save begins with: a zip archive, or before 1.6 a pickled magic number.
_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0al\xfc\x9cF")


def load(saved: bytes, name: str) -> list[list[float]]:
    """The iterations, the losses and the speeds."""
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{name}: is damaged, or holds objects besides lists, numbers and tensors.") from None
    except Exception:  # torch raises nearly any kind on a damaged file.
        raise UserError(f"{name}: is cut short, or was not written by torch.save.") from None
    if not isinstance(content, dict) or not all(isinstance(content.get(key), list) for key in _COLUMNS):
        raise UserError(f"{name}: must hold a dict of the lists {', '.join(_COLUMNS)}.")
    columns = [
        [_number(value, f"{name}: {key}[{i}]") for i, value in enumerate(content[key])] for key in _COLUMNS
    ]
    if not all(iteration.is_integer() for iteration in columns[0]):
        raise UserError(f"{name}: Iteration must hold whole numbers.")
    return columns


def _number(value: Any, place: str) -> float:
    with contextlib.suppress(TypeError, ValueError, RuntimeError, OverflowError):
        if not isinstance(value, str | bytes):
            return float(value)
    raise UserError(f"{place} is not a number.")


def _read(source: Source, out: Collector) -> None:
    columns = load(source.content(), source.name)
    if len(set(map(len, columns))) > 1:
        out.warnings.append("Its lists differ in length, and were cut to the shortest.")
    out.precision = EXACT
    for step, loss, speed in out.numbered(zip(*columns, strict=False)):
        out.training({"step": step, "loss": loss, "speed": speed})


FORMATS = [
    Document("apex", lambda source: source.start.startswith(_STARTS) and b"Iteration" in source.start, _read)
]
