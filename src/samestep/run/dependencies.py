"""What a run turned out to depend on, and whether any of it has changed since."""

import functools
import glob
import os
from collections.abc import Iterable
from pathlib import Path

from samestep.common.files import digest, file_digest, matching_files
from samestep.run.job import Job

# Larger files, such as checkpoints and data shards, are judged by size and modification time.
HASHED_BYTES = 16 << 20

_CHANGED_DURING_RUN = "changed during the run"
_TOOLS = (".snakemake", ".git", ".dvc")


def roots(job: Job, root: Path) -> list[str]:
    """Where the probe watches for data files: the project, and whatever the command names."""
    named = [
        path for path in _named_paths(job, root) if path != "/" and not path.startswith(("/dev", "/proc"))
    ]
    return [str(root), os.path.abspath(root / job.cwd), *named]


def _named_paths(job: Job, root: Path) -> list[str]:
    words = [part for word in job.argv for part in (word, word.partition("=")[2]) if part]
    return [os.path.abspath(root / job.cwd / word) for word in words if os.path.exists(root / job.cwd / word)]


def declared_inputs(inputs: Iterable[str], cwd: Path) -> list[str]:
    """The files that the `inputs` patterns match. A folder stands for all the files in it."""
    found = set()
    for pattern in inputs:
        for match in glob.glob(pattern, root_dir=cwd, recursive=True):
            found |= {cwd / match, *(cwd / match).rglob("*")}
    return sorted(
        os.path.abspath(path) for path in found if path.is_file() and "__pycache__" not in path.parts
    )


def snapshot(job: Job, root: Path, touched: set[tuple[str, str]], started_ns: int) -> list[list[str]]:
    """[kind, path, state] for each dependency, from what the probe saw and what the job names."""
    seen: dict[str, set[str]] = {kind: set() for kind in ("written", "read", "module", "listed", "packages")}
    for kind, path in touched:
        seen[kind].add(path)
    written = seen["written"]
    # A file that is read and then written counts, as the run left it. One that is only written does not.
    files = seen["read"] | {path for path in seen["module"] - written if not _is_generated(path)}
    files |= {path for path in _named_paths(job, root) if os.path.isfile(path)} - written
    # Where output goes, folders come and go with each run. New files there still count.
    busy = {str(root), *(str(parent) for path in written for parent in Path(path).parents)}
    observed = [("file", path) for path in files]
    observed += [
        ("files" if path in busy else "folder", path) for path in seen["listed"] if os.path.isdir(path)
    ]
    tools = tuple(f"{root / name}{os.sep}" for name in _TOOLS)
    found = {(kind, path) for kind, path in observed if not (path + os.sep).startswith(tools)}
    found |= {("file", path) for path in declared_inputs(job.inputs, root / job.cwd)}
    own = written | busy
    edited = {path for _, path in found if path not in own and _modified_since(path, started_ns)}
    entries = [
        [kind, path, _CHANGED_DURING_RUN if path in edited else state_of(kind, path)] for kind, path in found
    ]
    entries += [["packages", path, state_of("packages", path)] for path in seen["packages"]]
    return sorted([kind, _relative(path, root), state] for kind, path, state in entries)


class Changes:
    """Compares snapshots with the disk, reading each file once however many runs depend on it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._state = functools.cache(state_of)

    def first(self, entries: list[list[str]]) -> str | None:
        for kind, path, state in entries:
            if self._state(kind, os.path.join(self._root, path)) != state:
                return "the installed packages changed" if kind == "packages" else f"{path} changed"
        return None


def state_of(kind: str, path: str) -> str:
    try:
        if kind == "packages":
            return digest(sorted(name for name in os.listdir(path) if name.endswith(("-info", ".pth"))))
        if kind == "folder":
            return digest(sorted(set(os.listdir(path)) - {"__pycache__"}))
        if kind == "files":
            return digest(sorted(entry.name for entry in os.scandir(path) if entry.is_file()))
        if kind == "pattern":
            return digest([(name, state_of("file", name)) for name in matching_files(Path(), path)])
        if not os.path.isfile(path):
            return "missing"
        status = os.stat(path)
        if status.st_size > HASHED_BYTES:
            return f"{status.st_size} bytes at {status.st_mtime_ns}"
        return file_digest(Path(path))
    except OSError:
        return "missing"


def _modified_since(path: str, moment_ns: int) -> bool:
    """Whether the file changed after that moment, so that the run may have read an older content."""
    try:
        return os.stat(path).st_ctime_ns > moment_ns
    except OSError:
        return False


def _is_generated(module: str) -> bool:
    cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    return (
        not os.path.exists(module) or f"{os.sep}torchinductor_" in module or module.startswith(cache or "\0")
    )


def _relative(path: str, root: Path) -> str:
    """Paths in the project are stored relative to it, so that results stay valid when it is moved."""
    return os.path.relpath(path, root) if Path(path).is_relative_to(root) else path
