"""A commit's files, in a folder of their own.

Each is a clone that borrows the repository's objects. `git worktree` would leave a record in the user's .git.
"""

import dataclasses
import filecmp
import os
import tempfile
from pathlib import Path

from samestep.common import git
from samestep.run.job import Job

# Where the workflow itself runs in a checkout, it names the project that has the working tree.
PROJECT_VARIABLE = "SAMESTEP_PROJECT"


def check_out(root: Path, commit: str, folder: Path) -> Path:
    """The project's own folder in the checkout, which is made under `folder` if it is not there."""
    if not (home := folder / commit).exists():
        folder.mkdir(parents=True, exist_ok=True)
        source = Path(git.text(root, "rev-parse", "--show-toplevel"))
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            _clone(source, commit, Path(scratch, "tree"))
            Path(scratch, "tree").rename(home)
    return home / git.text(root, "rev-parse", "--show-prefix")


def _clone(source: Path, commit: str, into: Path) -> None:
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
    """They go first on the path, or an editable install would lead back to the working tree."""
    return [each for each in (project / "src", project) if each.is_dir()]


def at_revision(job: Job, root: Path, commit: str, folder: Path) -> Job:
    """The job, with the commit's code in place of the working tree's."""
    project = check_out(root, commit, folder)
    cwd = os.path.normpath(project / os.path.relpath(root / job.cwd, root))
    relative = os.path.relpath(cwd, root) if Path(cwd).is_relative_to(root) else cwd
    homes = [os.path.relpath(each, cwd) for each in import_path(project)]
    path = os.pathsep.join(filter(None, [job.env.get("PYTHONPATH"), *homes, os.environ.get("PYTHONPATH")]))
    return dataclasses.replace(job, cwd=relative, env={**job.env, "PYTHONPATH": path}, revision=commit)


def stray_code(job: Job, root: Path, touched: set[tuple[str, str]]) -> str | None:
    """Why a run is not that of its commit. With the working tree's code, it would match the candidate."""
    outer, cwd = os.environ.get(PROJECT_VARIABLE), (root / job.cwd).resolve()
    commit = job.revision or (outer and git.commit_of(root, "HEAD"))
    if not commit or not (top := git.ask(Path(outer or root), "rev-parse", "--show-toplevel")):
        return None
    checkout = next((folder for folder in (cwd, *cwd.parents) if folder.name == commit), None)
    tracked = set(git.text(Path(top), "ls-files", "-z", "--recurse-submodules").split("\0"))
    for kind, name in sorted((kind, os.path.relpath(os.path.realpath(path), top)) for kind, path in touched):
        if name in tracked and kind == "module":
            return (
                f"it is meant to run {commit[:12]}, and imported {name} from the working tree. "
                "Put that package's folder on its PYTHONPATH, as a relative path"
            )
        if name in tracked and kind == "read" and checkout and _differ(checkout / name, Path(top, name)):
            return (
                f"it is meant to run {commit[:12]}, and read the working tree's {name}, which has changed "
                "since. Name it by a relative path"
            )
    return None


def _differ(old: Path, new: Path) -> bool:
    return old.is_file() and new.is_file() and not filecmp.cmp(old, new, shallow=False)
