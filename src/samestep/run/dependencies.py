"""What a run turned out to depend on, and whether any of it has changed since."""

import functools
import glob
import os
from collections.abc import Iterable
from pathlib import Path

from samestep.common.files import digest, file_digest, matching_files
from samestep.run import caches, checkouts
from samestep.run.job import Job

# Larger files, such as checkpoints and data shards, are judged by size and modification time.
HASHED_BYTES = 16 << 20

_CHANGED_DURING_RUN = "changed during the run"
_TOOLS = (".snakemake", ".git", ".dvc")


def roots(job: Job, root: Path) -> list[str]:
    """Where the probe watches for data files: the project, and whatever the command names."""
    named = [path for path in _named_paths(job, root) if not path.startswith(("/dev", "/proc"))]
    return [str(root), os.path.abspath(root / job.cwd), *(path for path in named if path != "/")]


def _named_paths(job: Job, root: Path) -> list[str]:
    words = [part for word in job.argv for part in (word, word.partition("=")[2]) if part]
    return [os.path.abspath(root / job.cwd / word) for word in words if os.path.exists(root / job.cwd / word)]


def files_under(pattern: str, cwd: Path) -> set[str]:
    """The files that match the pattern, and all those in the folders that do."""
    matches = [cwd / match for match in glob.glob(pattern, root_dir=cwd, recursive=True)]
    return {
        os.path.abspath(path)
        for match in matches
        for path in (match, *match.rglob("*"))
        if path.is_file() and {"__pycache__", ".snakemake"}.isdisjoint(path.relative_to(match).parts)
    }


def declared_inputs(inputs: Iterable[str], cwd: Path) -> list[str]:
    """The files that the `inputs` patterns match. In a checkout only the linked data can change."""
    found: set[str] = set()
    for pattern in inputs:
        if os.path.isabs(pattern) or not (place := checkouts.in_working_tree(str(cwd))):
            found |= files_under(pattern, cwd)
        else:
            top, folder = place
            linked = tuple(f"{top / name}/" for name in checkouts.ignored_data(top))
            found |= {path for path in files_under(pattern, folder) if f"{path}/".startswith(linked)}
    return sorted(found)


def snapshot(job: Job, root: Path, touched: set[tuple[str, str]], started_ns: int) -> list[list[str]]:
    """[kind, path, state] for each dependency, from what the probe saw and what the job names."""
    seen: dict[str, set[str]] = {kind: set() for kind in ("written", "read", "module", "listed", "packages")}
    for kind, path in touched:
        if kind == "listed" and (place := checkouts.in_working_tree(path)):
            path = str(place[1])  # Data that is added there will be linked into the checkout.
        seen[kind].add(path)
    written = seen["written"]
    # A file that is read and then written counts, as the run left it. One that is only written does not.
    files = seen["read"] | {path for path in seen["module"] - written if not is_generated(path)}
    files |= {path for path in _named_paths(job, root) if os.path.isfile(path)} - written
    # Where output goes, folders come and go with each run. New files there still count.
    busy = {str(root), *(str(parent) for path in written for parent in Path(path).parents)}
    observed = [("file", path) for path in files]
    folders = filter(os.path.isdir, seen["listed"])
    observed += [("files" if path in busy else "folder", path) for path in folders]
    observed += [("packages", path) for path in seen["packages"]]
    # A checkout's own files are fixed by its commit. Its links lead to the project's data.
    tools = tuple(f"{root / name}{os.sep}" for name in _TOOLS)
    observed = [(kind, os.path.realpath(path) if path.startswith(tools) else path) for kind, path in observed]
    found = {(kind, path) for kind, path in observed if not (path + os.sep).startswith(tools)}
    found |= {("file", path) for path in declared_inputs(job.inputs, root / job.cwd)}
    # What changes in a writable path is taken for the run's own work, however it was written.
    writable = tuple(f"{(root / job.cwd / os.path.expanduser(path)).resolve()}/" for path in job.writable)
    own = {path for _, path in found if f"{os.path.realpath(path)}/".startswith(writable)} - seen["module"]
    own |= written | busy | seen["packages"]
    entries = []
    for kind, path in found:
        is_edited = path not in own and _modified_since(path, started_ns)
        state = _CHANGED_DURING_RUN if is_edited else state_of(kind, path)
        entries.append([kind, checkouts.relative(path, root), state])
    return sorted(entries)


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


def is_generated(module: str) -> bool:
    """Whether it is temporary, or was made by a compiler."""
    cache = str(caches.kernels())
    return not os.path.exists(module) or f"{os.sep}torchinductor_" in module or module.startswith(cache)
