"""Keeps what a job downloaded, for the next start. See also probe/downloads.py and fetcher.py."""

import collections
import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samestep.common.files import copy_if_absent, file_digest, write_atomically
from samestep.common.processes import is_alive
from samestep.protection.plan import is_under
from samestep.run import caches, sharing

Written = Mapping[str, os.DirEntry[str]]
"""The copy of each file that a job wrote, by its path."""
_LONGEST_KEPT = 7 * 24 * 3600
_OF_TORCH_HUB = re.compile(r".*/hub/checkpoints/[^/]+")


def current_stores() -> list[str]:
    """The folders from which a request for a file is answered. Drops what is no longer to be."""
    lasting, passing = _stores()
    for store in passing.parent.glob("*:*"):
        if not is_alive(store.name):
            shutil.rmtree(store, ignore_errors=True)
    for mark in lasting.glob("*.path"):
        with contextlib.suppress(OSError):
            # A script that has the real file, and asks all the same, wants the latest.
            if os.path.lexists(mark.read_bytes()) or mark.stat().st_mtime < time.time() - _LONGEST_KEPT:
                for file in lasting.glob(f"{mark.stem}.*"):
                    file.unlink()
    return [str(lasting), str(passing)]


def _stores() -> tuple[Path, Path]:
    """One for what scripts save in a cache, and one for the rest, which lasts for this call of samestep."""
    return caches.folder() / "downloads/cached", caches.folder() / "downloads" / sharing.owner()


def keep(notes: list[dict[str, Any]], written: Written, env: Mapping[str, str]) -> None:
    """`notes` describe the bodies that the job received. A failure only costs a second download."""
    folders = [f"{env.get('HOME')}/.cache", *(env[name] for name in caches.VARIABLES if env.get(name))]
    by_size = collections.defaultdict(list)
    for path, entry in written.items() if notes else ():
        by_size[entry.stat(follow_symlinks=False).st_size].append((path, entry.path))
    for note in notes:
        with contextlib.suppress(OSError, StopIteration):
            found = [(note["path"], note["copy"])] if "copy" in note else by_size[note["size"]]
            path, copy = next(each for each in found if file_digest(Path(each[1])) == note["sha256"])
            is_cached = is_under(path, map(os.path.realpath, folders)) and not os.path.lexists(path)
            is_cached &= not re.search("no-store|no-cache", note["headers"].get("cache-control", ""))
            _keep_body(note, copy, path, is_cached)


def _keep_body(note: dict[str, Any], copy: str, path: str, is_cached: bool) -> None:
    if is_cached and _OF_TORCH_HUB.fullmatch(path) and "copy" not in note:
        copy_if_absent(copy, Path(path))
        return
    name = _stores()[not is_cached] / note["key"]
    write_atomically(name.with_suffix(".path"), os.fsencode(path))
    copy_if_absent(copy, name.with_suffix(".body"))
    write_atomically(name.with_suffix(".json"), json.dumps(note["headers"]))
