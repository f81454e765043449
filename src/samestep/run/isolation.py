"""Keeps a run of an old commit from using today's code, with which it would match the candidate.

The kernel refuses the whole command those files. The probe's notes are a second check, and the only one
where the kernel has no Landlock.
"""

import filecmp
import itertools
import os
import re
import site
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from samestep.common import git
from samestep.protection import landlock
from samestep.run import checkouts
from samestep.run.dependencies import is_generated
from samestep.run.environment import BOOT_FOLDER, SHIMS, interpreter
from samestep.run.job import Job

_ADVICE = "Name it by a relative path, or put its package's folder on PYTHONPATH as a relative path"


class Isolation:
    def __init__(self, job: Job, root: Path, commit: str, home: Path) -> None:
        """`home` is the top of the commit's checkout."""
        self._job, self._meant = job, f"it is meant to run {commit[:12]}"
        top = self._top = checkouts.working_tree(root)
        self._data = {os.path.realpath(top / name) for name in checkouts.links(top, home)}
        self._tracked = set(checkouts.listed(top, "--recurse-submodules"))
        new = checkouts.listed(top, "--others", "--exclude-standard", "--exclude=.snakemake", "-x*-packages")
        files = [top / name for name in (*self._tracked, *new) if _differs(top / name, home / name)]
        files += _installed_files(top, home, interpreter(job.python, root), self._tracked)
        files += [file.with_name("__pycache__") for file in files if file.suffix == ".py"]
        files += [top / name for name in checkouts.ignored(top) if re.search(r"(^|/)build$|\.so$", name)]
        files += [file for name in checkouts.ignored_data(top) for file in _programs_in(top / name)]
        probe = f"{BOOT_FOLDER.parent.resolve()}/"  # The project may be samestep itself.
        self.forbidden = {path for path in map(os.path.realpath, files) if not path.startswith(probe)}
        """The real paths of today's code, and of tracked files that have changed since the commit."""

    def refusal(self, output: list[str]) -> str | None:
        """The cause, if the job printed that the kernel refused it a forbidden file."""
        for line in (line for line in output if "Permission denied" in line):
            for word in re.findall(r"/[^'\":]+", line):
                if cause := self._use_of("read", word.strip()):
                    return cause
        return None

    def breach(self, touched: set[tuple[str, str]]) -> str | None:
        """Why the run may not be that of its commit, given the files that the probe saw it use."""
        for kind, path in sorted(touched):
            if kind in ("module", "read") and (cause := self._use_of(kind, path)):
                return cause
        job = self._job
        # A script can start a Python that has no probe. Steps and losses come only from one that has it.
        unwatched = job.step == "process" and not (touched and job.argv[0] in SHIMS)
        if unwatched and self.forbidden and not landlock.is_usable():
            return (
                f"{self._meant}, and without Landlock nothing keeps its command from the working tree's "
                "code. Start the command with `python` or `torchrun`"
            )
        return None

    def _use_of(self, kind: str, path: str) -> str | None:
        real = os.path.realpath(path)
        name = os.path.relpath(real, self._top) if Path(real).is_relative_to(self._top) else real
        is_forbidden = not self.forbidden.isdisjoint([real, *map(str, Path(real).parents)])
        in_data = real.startswith(tuple(f"{folder}/" for folder in self._data))
        is_compiled = in_data and real.endswith(".so") and not is_generated(real)
        if kind == "module" and (is_forbidden or name in self._tracked or is_compiled):
            return f"{self._meant}, and imported {name} from the working tree. {_ADVICE}"
        if is_forbidden:
            return f"{self._meant}, and read the working tree's {name}, which has changed since. {_ADVICE}"
        return None


def prepare(job: Job, root: Path) -> Isolation | None:
    """Checks out the job's commit. None for a job that runs the working tree."""
    if job.revision and job.checkouts:
        checkouts.check_out(root, job.revision, root / job.checkouts)
        return Isolation(job, root, job.revision, root / job.checkouts / job.revision)
    if checkouts.PROJECT_VARIABLE in os.environ and (commit := git.commit_of(root, "HEAD")):
        return Isolation(job, root, commit, checkouts.top_folder(root))
    return None


def _differs(new: Path, old: Path) -> bool:
    """Data that the commit lacks does not count, because it cannot stand in for a file of the commit."""
    if new.is_symlink() or not new.is_file():
        return False
    return not filecmp.cmp(old, new, shallow=False) if old.is_file() else new.suffix in (".py", ".sh", ".so")


def _programs_in(path: Path) -> Iterator[Path]:
    """Compiled ones, outside Python environments. Of a large folder, only the start is searched."""
    if (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists():
        return
    for file in (path, *itertools.islice(path.rglob("*"), 2000)):
        if file.is_file() and not file.is_symlink() and os.access(file, os.R_OK | os.X_OK):
            with file.open("rb") as content:
                yield from [file] if content.read(4) == b"\x7fELF" else []


def _installed_files(top: Path, home: Path, python: str, tracked: set[str]) -> Iterator[Path]:
    """The files that pip copied or compiled from the working tree, unless the commit has the same."""
    for prefix in (Path(python).parent.parent, Path(site.getuserbase()), *top.glob("*/")):
        for origin in prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json"):
            source = re.search(r'"file://([^"]+)"', origin.read_text())
            if not source or not Path(unquote(source[1])).resolve().is_relative_to(top):
                continue
            for entry in metadata.Distribution.at(origin.parent).files or []:
                file = Path(str(entry.locate()))
                originals = [home / name for name in tracked if f"/{name}".endswith(f"/{entry.name}")]
                # A file that the repository lacks was generated, as a version number is.
                if file.suffix == ".so" or (originals and all(_differs(file, old) for old in originals)):
                    yield file
