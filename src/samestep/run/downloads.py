"""Keeps what a job downloaded, for the next start. See also probe/downloads.py and fetcher.py."""

import collections
import contextlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samestep.common.files import file_digest, write_atomically
from samestep.common.processes import is_alive
from samestep.protection.plan import is_under
from samestep.run import caches, sharing

Written = Mapping[str, os.DirEntry[str]]
"""The copy of each file that a job wrote, by its path."""
_LONGEST_KEPT = 7 * 24 * 3600
# In Hugging Face's cache, each file stands for itself, and gets its name only when it is whole.
_OF_THE_HUB = re.compile(
    r".*/(models|datasets|spaces|kernels)--[^/]+/"
    r"((?P<blob>blobs/[0-9a-f]{40,64})|(?P<link>snapshots/[0-9a-f]{40}/.+)|refs/.+|\.no_exist/.+)"
)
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
    _keep_hub_files(written, os.path.realpath(env.get("TMPDIR") or "/tmp"))
    folders = [f"{env.get('HOME')}/.cache", *(env[name] for name in caches.VARIABLES if env.get(name))]
    by_size = collections.defaultdict(list)
    for path, copy in written.items() if notes else ():
        by_size[copy.stat(follow_symlinks=False).st_size].append(path)
    for note in notes:
        with contextlib.suppress(OSError, StopIteration):
            as_long = by_size[note["size"]]
            path = next(each for each in as_long if file_digest(Path(written[each].path)) == note["sha256"])
            is_cached = is_under(path, map(os.path.realpath, folders)) and not os.path.lexists(path)
            _keep_body(note, written[path].path, path, is_cached)


def _keep_body(note: dict[str, Any], copy: str, path: str, is_cached: bool) -> None:
    if is_cached and _OF_TORCH_HUB.fullmatch(path):
        _add(copy, Path(path))
        return
    name = _stores()[not is_cached] / note["key"]
    write_atomically(name.with_suffix(".path"), os.fsencode(path))
    _add(copy, name.with_suffix(".body"))
    write_atomically(name.with_suffix(".json"), json.dumps(note["about"]))


def _keep_hub_files(written: Written, temporary: str) -> None:
    found = [match for path in written if (match := _OF_THE_HUB.fullmatch(path))]
    # Contents first, so that no link ever dangles.
    for match in sorted(found, key=lambda each: (not each["blob"], not each["link"])):
        path, copy = Path(match[0]), written[match[0]]
        if (
            path.is_relative_to(temporary)
            and not Path(temporary, path.relative_to(temporary).parts[0]).exists()
        ):
            continue  # The script has made a cache for this run alone.
        target = os.path.normpath(path.parent / os.readlink(copy.path)) if copy.is_symlink() else ""
        with contextlib.suppress(OSError):
            if not match["link"]:  # A blob may be a link to one that repositories share.
                _add(written[target].path if target in written else target or copy.path, path)
            elif target and os.path.exists(target):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(os.readlink(copy.path))


def _add(copy: str, path: Path) -> None:
    """Adds the whole file or nothing, and never replaces one."""
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        shutil.copy(copy, partial)
        with contextlib.suppress(FileExistsError):
            os.link(partial, path)
    finally:
        partial.unlink(missing_ok=True)
