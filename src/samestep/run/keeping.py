"""What outlives a job: the logs that a suite reads back, and what the job downloaded."""

import contextlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from samestep.common.files import file_digest, write_atomically
from samestep.common.processes import is_alive
from samestep.protection.plan import is_under
from samestep.run import caches, sharing
from samestep.run.dependencies import files_under

Written = Mapping[str, os.DirEntry[str]]
"""The copy of each file that a job wrote, by its path."""
_LASTING = "lasting"
# In Hugging Face's cache, each file stands for itself, and gets its name only when it is whole.
_OF_THE_HUB = re.compile(
    r".*/(models|datasets|spaces|kernels)--[^/]+/"
    r"((?P<blob>blobs/[0-9a-f]{40,64})|(?P<link>snapshots/[0-9a-f]{40}/.+)|refs/.+|\.no_exist/.+)"
)
_OF_TORCH_HUB = re.compile(r".*/hub/checkpoints/[^/]+")


def keep_logs(patterns: list[str], root: Path, written: Written) -> None:
    """Copies the files that match to their real places."""
    with tempfile.TemporaryDirectory() as tree:
        # The patterns are matched as they will be on the real files, in a tree of links to the copies.
        for path, copy in written.items():
            if copy.is_file(follow_symlinks=False):
                os.makedirs(os.path.dirname(tree + path), exist_ok=True)
                os.symlink(copy.path, tree + path)
        for pattern in patterns:
            whole = root / os.path.expanduser(pattern)
            inside = os.path.relpath(whole.parent.resolve() / whole.name, root)
            Path(tree + str(root)).mkdir(parents=True, exist_ok=True)
            for link in files_under(inside, Path(tree + str(root))):
                write_atomically("/" / Path(link).relative_to(tree), Path(link).read_bytes())


def download_stores() -> list[str]:
    """The folders from which the probe answers a request for a file. See probe/downloads.py."""
    return [str(caches.folder() / "downloads" / name) for name in (_LASTING, sharing.owner())]


def keep_downloads(notes: list[dict[str, Any]], written: Written, env: Mapping[str, str]) -> None:
    """`notes` are the probe's, on the bodies that the job received. A failure costs a second download."""
    _keep_hub_files(written, os.path.realpath(env.get("TMPDIR") or "/tmp"))
    cached = [f"{env.get('HOME')}/.cache", *(env[name] for name in caches.VARIABLES if env.get(name))]
    lasting, passing = map(Path, download_stores())
    for note in notes:
        with contextlib.suppress(OSError, StopIteration):
            path = next(path for path, copy in written.items() if _holds(copy, note))
            if _OF_TORCH_HUB.fullmatch(path):
                _add(written[path].path, Path(path))
                continue
            # Outside a cache, the script may mean to fetch the latest version each time.
            store = lasting if is_under(path, map(os.path.realpath, cached)) else passing
            _add(written[path].path, store / f"{note['key']}.body")
            write_atomically(store / f"{note['key']}.json", json.dumps(note["about"]))
    for store in lasting.parent.glob("*:*"):
        if not is_alive(store.name):
            shutil.rmtree(store, ignore_errors=True)


def _holds(copy: os.DirEntry[str], note: dict[str, Any]) -> bool:
    is_as_long = copy.is_file(follow_symlinks=False) and copy.stat().st_size == note["size"]
    return is_as_long and file_digest(Path(copy.path)) == note["sha256"]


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
