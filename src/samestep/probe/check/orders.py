"""Holds or lets go the order of a folder's listing, and the order in which workers deliver."""

from __future__ import annotations

import os
from typing import Any

from ..patching import Replacement, after_import, replaces
from ..touched import is_the_users
from .chance import Chance, callers, line_at

# Python's own functions that list a folder for their caller.
_LISTING = ("glob.py", "pathlib.py", "os.py", "<frozen os>", "_local.py", "_abc.py", "__init__.py")


class _Entries:
    """Stands in for what os.scandir returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Entries:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


def install(chance: Chance) -> None:
    def ordered(entries: list[Any], key: Any) -> list[Any]:
        """Two runs on one disk would get the same order. Another disk would not."""
        direct, site = callers()
        if not site or len(entries) < 2:
            return entries
        is_own = is_the_users(direct) or (direct.endswith(_LISTING) and "-packages" not in direct)
        if is_own and "sorted(" not in line_at(site):
            chance.note("listing", "listing", site)
        return sorted(entries, key=key, reverse=chance.is_loose("listing"))

    def scandir(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        with original(*args, **kwargs) as entries:
            return _Entries(ordered([*entries], lambda each: each.name))

    Replacement(os, "listdir", lambda original, /, *args, **kwargs: ordered(original(*args, **kwargs), None))
    Replacement(os, "scandir", scandir)
    after_import("concurrent.futures", lambda module: _in_futures(chance, module))
    after_import("multiprocessing.pool", lambda module: _in_pools(chance, module.Pool))
    after_import("torch.utils.data.dataloader", lambda module: _in_loaders(chance, module.DataLoader))


def _is_held(chance: Chance, how: str) -> bool:
    direct, site = callers()
    if site and (is_the_users(direct) or how == "in_order"):
        chance.note("delivery", "delivery", site, how=how)
        return not chance.is_loose("delivery")
    return False


def _in_futures(chance: Chance, module: Any) -> None:
    def in_order(futures: list[Any]) -> Any:
        for future in futures:
            module.wait([future])
            yield future

    def as_completed(original: Any, /, fs: Any, timeout: Any = None) -> Any:
        return in_order([*fs]) if _is_held(chance, "as_completed") else original(fs, timeout)

    Replacement(module, "as_completed", as_completed)


def _in_pools(chance: Chance, pool_class: Any) -> None:
    original = pool_class.imap_unordered

    @replaces(pool_class, "imap_unordered")
    def imap_unordered(pool: Any, *args: Any, **kwargs: Any) -> Any:
        return (pool_class.imap if _is_held(chance, "imap_unordered") else original)(pool, *args, **kwargs)


def _in_loaders(chance: Chance, loader_class: Any) -> None:
    original = loader_class.__init__

    @replaces(loader_class, "__init__")
    def __init__(loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        if loader.num_workers > 1 and not getattr(loader, "in_order", True) and _is_held(chance, "in_order"):
            loader.in_order = True
