"""DVC's cache and default remote, by content hash.

`dvc add` and `dvc pull` are not used: the first is refused inside `dvc repro` and is not atomic, and the
second trusts sizes and modification times.
"""

import functools
import os
from pathlib import Path
from typing import Any

from samestep.baselines.content import DamageError
from samestep.baselines.pointers import md5
from samestep.errors import UserError


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root

    def get(self, oid: str) -> bytes:
        cache, remote = self._databases
        if (content := _read(cache, oid)) is not None:
            return content
        if (content := _read(remote, oid)) is None:
            raise self._lost(oid)
        cache.add_bytes(oid, content)
        return content

    def check(self, oid: str) -> None:
        """A good working copy would hide a bad stored one until the next clone. Local remotes only."""
        remote = self._databases[1]
        if remote.fs.protocol == "local" and _read(remote, oid) is None:
            raise self._lost(oid)

    def put(self, content: bytes) -> None:
        oid = md5(content)
        for database in self._databases:
            try:
                database.add_bytes(oid, content)
            except OSError as error:
                raise UserError(f"{self._shown(database.path)}: cannot be written: {error}.") from None
            if _read(database, oid) is None:
                raise UserError(f"{self._shown(database.oid_to_path(oid))}: does not read back as written.")

    @functools.cached_property
    def _databases(self) -> tuple[Any, Any]:
        os.environ["DVC_NO_ANALYTICS"] = "1"
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        if not (self._root / ".dvc").is_dir():
            raise UserError(".dvc: not found, and baselines need DVC. See docs/baselines.md for the set-up.")
        try:
            # Without git, so that an unpacked archive works too.
            repo = Repo(str(self._root), config={"core": {"no_scm": True}})
            return repo.cache.local, repo.cloud.get_remote_odb()
        except DvcException as error:
            raise UserError(f".dvc/config: DVC cannot open the baselines' remote: {error}") from None

    def _lost(self, oid: str) -> DamageError:
        remote = self._databases[1]
        path = remote.oid_to_path(oid)
        state = "corrupt" if remote.exists(oid) else "missing"
        return DamageError(f"has a stored copy that is {state} ({self._shown(path)})")

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self._root}{os.sep}")


def _read(database: Any, oid: str) -> bytes | None:
    """The object, if it is there and whole."""
    try:
        content: bytes = database.fs.read_bytes(database.oid_to_path(oid))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return content if md5(content) == oid else None
