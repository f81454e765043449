"""A commit's files, in a folder of their own, with links to the working tree's ignored data.

Each is a clone that borrows the repository's objects. `git worktree` would leave a record in the user's .git.
"""

import contextlib
import dataclasses
import fcntl
import os
import re
import shutil
from pathlib import Path

from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.common.files import write_atomically
from samestep.run.job import Job

# Where the workflow itself runs in a checkout, it names the project that has the working tree.
PROJECT_VARIABLE = "SAMESTEP_PROJECT"
# Built from today's code.
_BUILT = re.compile(r"(.*/)?(__pycache__|build|[^/]*\.(pyc|so|egg-info))(/.*)?")
# Written by runs and tools, so each checkout needs its own.
_OUTPUT = re.compile(r"(.*/)?(\.snakemake|\.dvc|results|baselines|published|[^/]*\.(log|out))(/.*)?")


def top_folder(folder: Path) -> Path:
    return Path(git.text(folder, "rev-parse", "--show-toplevel"))


def working_tree(root: Path) -> Path:
    """The top of the user's repository, also when `root` is itself in a checkout."""
    return top_folder(Path(os.environ.get(PROJECT_VARIABLE, root)))


def listed(top: Path, *flags: str) -> list[str]:
    names = os.fsdecode(git.run(top, "ls-files", "-z", *flags)).split("\0")
    return [name.rstrip("/") for name in names if name]


def ignored(top: Path) -> list[str]:
    """A folder whose whole content git ignores is one entry."""
    return listed(top, "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_data(top: Path) -> list[str]:
    return list(filter(_is_data, ignored(top)))


def _is_data(name: str) -> bool:
    return not (_BUILT.fullmatch(name) or _OUTPUT.fullmatch(name))


def check_out(root: Path, commit: str, folder: Path) -> Path:
    """The project's own folder in the checkout, which is made under `folder` if it is not there."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        home = folder.resolve() / commit
        # It is written last, so a checkout that lacks it may be incomplete.
        if not (exclude := home / ".git/info/exclude").exists():
            shutil.rmtree(home, ignore_errors=True)
            _clone(top_folder(root), commit, home)
        names = _link_data(working_tree(root), home)
        write_atomically(exclude, os.fsencode("".join(f"/{re.escape(name)}\n" for name in names)))
    return folder / commit / git.text(root, "rev-parse", "--show-prefix")


def links(top: Path, home: Path) -> list[str]:
    """The names in a checkout that lead to the working tree's data."""
    untracked = (name for name in listed(home, "--others") if (home / name).is_symlink())
    return [name for name in untracked if (home / name).readlink() == top / name]


def _link_data(top: Path, home: Path) -> list[str]:
    names, linked = ignored_data(top), []
    for name in links(top, home):
        if not (top / name).exists() or {name, *map(str, Path(name).parents)}.isdisjoint(names):
            (home / name).unlink()
    for name in names:
        source, place = top / name, home / name
        if place.parent.resolve() != place.parent or not source.exists():
            continue
        if source.is_dir() and place.is_dir() and not place.is_symlink():  # The commit has files in it.
            names += filter(_is_data, (f"{name}/{child}" for child in os.listdir(source)))
            continue
        linked.append(name)
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(source)
    return linked


def _require_files(source: Path, commit: str) -> None:
    if "\n?" in git.text(source, "rev-list", "--objects", "--no-walk", "--missing=print", commit):
        empty = git.text(source, "hash-object", "-t", "tree", os.devnull)
        raise UserError(
            f"This is a partial clone, and it lacks files of {commit[:12]}. To fetch them, run this in "
            f"{source.name}/: git diff --shortstat {empty} {commit}"
        )


def _clone(source: Path, commit: str, into: Path) -> None:
    _require_files(source, commit)
    git.run(source, "init", "--quiet", "--template=", str(into))
    objects = source / git.text(source, "rev-parse", "--git-path", "objects")
    (into / ".git/objects/info/alternates").write_text(f"{objects}\n")
    if (shallow := source / git.text(source, "rev-parse", "--git-path", "shallow")).exists():
        (into / ".git/shallow").write_bytes(shallow.read_bytes())
    git.run(into, "checkout", "--quiet", "--detach", commit)
    for entry in git.text(into, "ls-tree", "-r", "-z", commit).split("\0"):
        about, _, path = entry.partition("\t")
        # A submodule comes from the user's copy, if that has the commit. Nothing is fetched.
        if " commit " in about and git.commit_of(source / path, pinned := about.split()[2]):
            _clone(source / path, pinned, into / path)


def import_path(project: Path) -> list[Path]:
    """The folders that go first on PYTHONPATH, ahead of an editable install of the working tree."""
    return [project / "src", project]


def at_revision(job: Job, root: Path, commit: str, folder: Path) -> Job:
    """The job, with the commit's code in place of the working tree's. The launcher checks it out."""
    _require_files(top_folder(root), commit)
    project = folder / commit / git.text(root, "rev-parse", "--show-prefix")
    cwd = Path(os.path.normpath(project / os.path.relpath(root / job.cwd, root)))
    homes = [os.path.relpath(each, cwd) for each in import_path(project)]
    path = os.pathsep.join(filter(None, [job.env.get("PYTHONPATH"), *homes, os.environ.get("PYTHONPATH")]))
    env, where = {**job.env, "PYTHONPATH": path}, relative(str(folder), root)
    return dataclasses.replace(job, cwd=relative(str(cwd), root), env=env, revision=commit, checkouts=where)


def in_working_tree(path: str) -> tuple[Path, Path] | None:
    """For a path in one of the workflow's checkouts: the working tree's top, and the same path in it."""
    root, found, rest = path.rpartition(f"/{paths.CHECKOUTS}/")
    return ((top := working_tree(Path(root))), top / rest.partition("/")[2]) if found else None


def relative(path: str, root: Path) -> str:
    """Paths in the project are stored relative to it, so that results stay valid when it is moved."""
    return os.path.relpath(path, root) if Path(path).is_relative_to(root) else path
