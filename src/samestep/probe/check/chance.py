"""The sources of chance in one run. Each is either held, as its remedy would, or let go.

A source has a name: a kind such as "listing", a global generator such as "NumPy", or a generator with the
line that made or seeded it. Each that the script uses is noted once. See records/soundness.py.
"""

from __future__ import annotations

import collections
import linecache
import os
import sys
import zlib
from collections.abc import Callable
from typing import Any

from .. import CHANCE, append_line
from ..touched import is_the_users
from ..tracing import shown

ALL = "all"
Site = tuple[str, int]
_PROBE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SAMESTEP = os.path.dirname(os.path.dirname(_PROBE)) + os.sep
_STRIDE = 1_000_003
_SEEDS_NOTED_SINGLY = 32
_files: dict[str, str] = {}


class Chance:
    def __init__(self, folder: str, scrutiny: dict[str, Any]) -> None:
        """`scrutiny` has the fields of run.spec.Scrutiny."""
        self._folder, self._loose, self._held = folder, scrutiny["loose"], scrutiny["held"]
        self._run, self._shifts = scrutiny["seed"] or 0, scrutiny["shifts_seeds"]
        self._noted: set[Any] = set()
        self._seeds: collections.Counter[Any] = collections.Counter()
        self._given: dict[Any, tuple[int, int]] = {}
        self.generators: dict[str, Callable[[], Any]] = {}
        """Those that have no seed of the script's, each with a function that gives its state."""

    def is_loose(self, source: str) -> bool:
        return (ALL in self._loose and source not in self._held) or source in self._loose

    def replaces_seed(self, source: str) -> bool:
        return source in self._held

    def seed_for(self, source: str) -> int:
        """The same in each run that holds the source, and another in those that let it go."""
        self._seeds[own := (source, process_name())] += 1
        return zlib.crc32(repr((own, self._seeds[own], self.is_loose(source), self._run)).encode())

    def shifted(self, seed: Any) -> Any:
        """The first run keeps the script's seeds. In the others, equal seeds stay equal."""
        if not (self._shifts and self._run and hasattr(seed, "__index__") and not getattr(seed, "ndim", 0)):
            return seed
        return (int(seed) + _STRIDE * self._run) % 2**32

    def note_seed(self, source: str, site: Site, seed: Any) -> None:
        """A line may seed in each step. So a digest of its seeds so far is noted ever more rarely."""
        count, digest = self._given.get(own := (source, process_name()), (0, 0))
        count, digest = self._given[own] = count + 1, zlib.crc32(repr(seed).encode(), digest)
        if count <= _SEEDS_NOTED_SINGLY or not count & (count - 1):
            self.note(source, "seeded", site, value=digest, size=count)

    def note(self, source: str, kind: str, site: Site | None, **fields: Any) -> None:
        count = fields["size"] if kind == "seeded" else 0
        if (key := (source, kind, site, process_name(), count)) not in self._noted:
            self._noted.add(key)
            place = {"file": site[0], "line": site[1]} if site else {}
            append_line(
                self._folder, CHANCE, {"source": source, "kind": kind, "process": key[3], **place, **fields}
            )


def process_name() -> str:
    """Its rank, and which of a loader's workers it is."""
    loaders = sys.modules.get("torch.utils.data._utils.worker")
    worker = getattr(loaders, "_worker_info", None)
    return os.environ.get("RANK", "0") + (f" worker {worker.id}" if worker else "")


def callers() -> tuple[str, Site | None]:
    """The file that called the probe, and the innermost line of the user's. In an import there is none."""
    frame: Any = sys._getframe(1)
    direct = ""
    while frame:
        file = frame.f_code.co_filename
        if is_the_users(file) and not file.startswith(_SAMESTEP):
            _files[name := shown(file)] = file
            return direct or file, (name, frame.f_lineno)
        if file.startswith("<frozen importlib"):
            break
        direct = direct or ("" if file.startswith(_PROBE) else file)
        frame = frame.f_back
    return direct, None


def line_at(site: Site) -> str:
    return linecache.getline(_files[site[0]], site[1])
