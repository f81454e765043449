"""DVC's cache and default remote, by content hash.

`dvc add` and `dvc pull` are not used: the first is refused inside `dvc repro` and is not atomic, and the
second trusts sizes and modification times.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep.baselines.content import DamageError
from samestep.baselines.pointers import md5
from samestep.common import git, paths
from samestep.common.errors import UserError

OBJECTS = f"{paths.BASELINES}/.store/files/md5"
"""Where the remote that lies inside the project keeps its objects."""
_CACHED = ".dvc/cache/files/md5"


class RemoteError(UserError):
    pass


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.unreachable: RemoteError | None = None

    def get(self, oid: str, commit: str | None = None) -> bytes:
        """`commit` is that of the pointer, if it is not the working tree's."""
        # Without DVC, which takes seconds to import.
        if kept := self._in_folder(oid, _CACHED) or self._in_project(oid, commit):
            return kept
        content = self._from_remote(oid)
        with contextlib.suppress(OSError):
            self._databases[0].add_bytes(oid, content)
        return content

    def stored(self, oid: str, commit: str | None = None) -> bytes:
        """Reads it as a new clone would: without the cache."""
        return self._in_project(oid, commit) or self._from_remote(oid)

    def _in_folder(self, oid: str, folder: str) -> bytes | None:
        with contextlib.suppress(OSError):
            if md5(found := (self._root / folder / oid[:2] / oid[2:]).read_bytes()) == oid:
                return found
        return None

    def _in_project(self, oid: str, commit: str | None) -> bytes | None:
        """From the store inside the project, now or at the commit, even if another remote is the default."""
        if found := self._in_folder(oid, OBJECTS):
            return found
        with contextlib.suppress(git.GitError):
            path = f"{commit}:./{OBJECTS}/{oid[:2]}/{oid[2:]}"
            if commit and md5(content := git.run(self._root, "cat-file", "blob", path)) == oid:
                return content
        return None

    def _from_remote(self, oid: str) -> bytes:
        remote = self._databases[1]
        with self._reaching(remote, "read"):
            content = _read(remote, oid)
        if content is None or md5(content) != oid:
            state = "missing" if content is None else "corrupt"
            raise DamageError(f"has a stored copy that is {state} ({self._shown(remote, oid)})")
        return content

    def check(self, oid: str) -> None:
        """Raises if a local remote's copy is bad. A good working copy would hide that."""
        if not self._in_folder(oid, OBJECTS) and self._databases[1].fs.protocol == "local":
            self.stored(oid)

    def put(self, content: bytes) -> None:
        oid = md5(content)
        for database in self._databases:
            with self._reaching(database, "written"):
                database.add_bytes(oid, content)
                stored = _read(database, oid)
            if stored != content:
                raise RemoteError(f"{self._shown(database, oid)}: does not read back as written.")

    @functools.cached_property
    def _databases(self) -> tuple[Any, Any]:
        os.environ["DVC_NO_ANALYTICS"] = "1"
        from dvc.exceptions import DvcException
        from dvc.repo import Repo
        from dvc_objects.fs.errors import RemoteMissingDepsError

        if not (self._root / ".dvc").is_dir():
            raise UserError(".dvc: not found, and baselines need DVC. `samestep init` sets it up.")
        try:
            # Without git, so that an unpacked archive works too.
            repo = Repo(str(self._root), config={"core": {"no_scm": True}})
            return repo.cache.local, repo.cloud.get_remote_odb()
        except (DvcException, RemoteMissingDepsError) as error:
            raise UserError(f".dvc/config: DVC cannot open the baselines' remote: {error}") from None

    @contextlib.contextmanager
    def _reaching(self, database: Any, verb: str) -> Iterator[None]:
        if self.unreachable:  # Or each baseline would wait for its own time-out.
            raise self.unreachable
        try:
            yield
        except Exception as error:  # Each kind of remote has errors of its own.
            cause = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
            problem = f"cannot be {verb}: {_without_login(cause)}"
            self.unreachable = RemoteError(f"{self._shown(database)}: {problem}. Nothing was changed.")
            raise self.unreachable from None

    def _shown(self, database: Any, oid: str | None = None) -> str:
        path = str(database.oid_to_path(oid) if oid else database.path.removesuffix("/files/md5"))
        if database.fs.protocol == "local":
            return path.removeprefix(f"{self._root}{os.sep}")
        return _without_login(path if "://" in path else f"{database.fs.protocol}://{path}")


def _read(database: Any, oid: str) -> bytes | None:
    try:
        return bytes(database.fs.read_bytes(database.oid_to_path(oid)))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def _without_login(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s@]+@", "", text)
