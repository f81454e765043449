"""Gets a claim's logs from a git repository, and pins each with a .dvc file, as `dvc import` does."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from samestep.baselines import pointers
from samestep.baselines.content import DamageError
from samestep.claims.models import Logs
from samestep.common import git, paths
from samestep.common.files import digest, write_atomically

_TIMEOUT = 1800


class Unavailable(Exception):
    """A claim's logs cannot be had. The message says why."""


def fetched(root: Path, name: str, logs: Logs, patterns: list[str], say: Callable[[str], None]) -> Path:
    """The folder with the files. The network is used only if one is missing, or differs from its pin."""
    key = digest(logs.git, logs.commit, logs.folder, sorted(patterns))[:8]
    folder = root / paths.PUBLISHED / f"{name}-{key}"
    pins = {pointer.with_suffix(""): _pinned(pointer) for pointer in folder.rglob("*.dvc")}
    if pins and all(file.is_file() and pointers.md5(file.read_bytes()) == md5 for file, md5 in pins.items()):
        return folder
    say(f"fetch  {name} from {logs.git}")
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder.parent) as scratch:
        copy = Path(scratch, "logs")
        write_atomically(Path(scratch, ".gitignore"), "*\n")
        _download(root, logs, patterns, Path(scratch, "repository"), copy)
        for file, md5 in pins.items():
            if _pinned(copy / f"{file.relative_to(folder)}.dvc") != md5:
                pinning = f"{paths.PUBLISHED}/{folder.name}"
                raise Unavailable(f"{file.name} at that commit is not the file that {pinning} pins.")
        write_atomically(copy / ".gitignore", "*\n!*/\n!*.dvc\n!.gitignore\n")  # Git gets the pins alone.
        shutil.rmtree(folder, ignore_errors=True)
        copy.rename(folder)
    return folder


def _pinned(pointer: Path) -> str:
    try:
        return pointers.md5_in(pointers.text_of(pointer.with_suffix("")))
    except DamageError as error:
        raise Unavailable(f"{pointer.stem} {error}.") from None


def _download(root: Path, logs: Logs, patterns: list[str], repository: Path, into: Path) -> None:
    assert logs.git
    assert logs.commit
    # DVC would clone all of history, and miss a commit that only a pull request holds.
    url = str(root / logs.git) if (root / logs.git).is_dir() else logs.git
    try:
        git.run(root, "init", "--quiet", str(repository))
        wanted = f"{logs.commit}:refs/heads/logs"
        git.run(repository, "fetch", "--quiet", "--depth=1", "--", url, wanted, timeout=_TIMEOUT)
    except git.GitError as error:
        hint = "With a local copy, set `corpus`."
        raise Unavailable(f"git cannot fetch them ({error.cause}). {hint}") from None
    os.environ["DVC_NO_ANALYTICS"] = "1"
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    base = PurePosixPath("/", logs.folder)
    try:
        # It also finds the files that the repository keeps in a DVC remote of its own.
        with DVCFileSystem(str(repository), rev=logs.commit).repo as repo:
            files = repo.dvcfs.fs
            for path in sorted({path for pattern in patterns for path in files.glob(str(base / pattern))}):
                file, content = into / PurePosixPath("/", path).relative_to(base), files.read_bytes(path)
                origin = {"path": path.lstrip("/"), "repo": {"url": logs.git, "rev_lock": logs.commit}}
                write_atomically(file, content)
                pointers.point_to(file, content, None, frozen=True, deps=[origin])
    except (DvcException, OSError) as error:
        raise Unavailable(f"DVC cannot read {logs.git}: {error}") from None
    if not into.exists():
        raise Unavailable(f"No file under {logs.folder} matches at that commit.")
