"""Adds the files that a job downloaded from the Hugging Face Hub to the real cache, as the library would.

In that cache each file stands for itself. Its content is a blob that is named by its hash, and its name is a
link in the folder of a commit.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from samestep.common.files import copy_if_absent, file_digest
from samestep.run.downloads import Written

_PARTS = ("blobs", "snapshots", "refs", ".no_exist")
_ENTRY = re.compile(rf"(.*/(?:models|datasets|spaces|kernels)--[^/]+)/({'|'.join(_PARTS)})/.+")


def keep(written: Written, completed: Collection[str] | None, env: Mapping[str, str]) -> None:
    """`completed` are the names of the files that the job downloaded and did not copy, if they are known."""
    temporary = os.path.realpath(env.get("TMPDIR") or "/tmp")
    found = [match for path in written if (match := _ENTRY.fullmatch(path))]
    for match in sorted(found, key=lambda each: _PARTS.index(each[2])):
        path, copy, repository = Path(match[0]), written[match[0]], Path(match[1])
        if os.path.lexists(path) or _is_throwaway(path, temporary):
            continue
        target = os.path.normpath(path.parent / os.readlink(copy.path)) if copy.is_symlink() else ""
        with contextlib.suppress(OSError, ValueError):
            if match[2] == "blobs":  # It may be a link to one that repositories share.
                content = Path(written[target].path if target in written else target or copy.path)
                if (completed is None or path.name in completed) and _hash_of(
                    content, path.name
                ) == path.name:
                    copy_if_absent(content, path)
            elif match[2] == "snapshots":
                if Path(target).parent == repository / "blobs" and os.path.exists(target):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(os.readlink(copy.path))
            else:
                commit = (
                    Path(copy.path).read_text()
                    if match[2] == "refs"
                    else path.relative_to(repository).parts[1]
                )
                if re.fullmatch("[0-9a-f]{40}", commit) and (repository / "snapshots" / commit).is_dir():
                    copy_if_absent(copy.path, path)


def _is_throwaway(path: Path, temporary: str) -> bool:
    """Whether the script has made the cache for this run alone."""
    return (
        path.is_relative_to(temporary) and not Path(temporary, path.relative_to(temporary).parts[0]).exists()
    )


def _hash_of(file: Path, name: str) -> str:
    """A script may have edited it. Large files are named by their SHA-256, and others as git names them."""
    if len(name) == 64:
        return file_digest(file)
    content = file.read_bytes()
    return hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False).hexdigest()
