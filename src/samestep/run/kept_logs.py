"""Puts the logs that a suite reads back in their real places."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from samestep.common.files import write_atomically
from samestep.run.dependencies import files_under


def keep_logs(patterns: list[str], root: Path, written: Mapping[str, os.DirEntry[str]]) -> None:
    """`written` has the copy of each file that the job wrote, by its path."""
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
