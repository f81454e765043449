"""Runs git. Standard library only."""

import os
import subprocess
from pathlib import Path

from samestep.common.errors import UserError


class GitError(UserError):
    def __init__(self, command: str, cause: str) -> None:
        super().__init__(f"git {command} failed: {cause}")
        self.cause = cause


def run(folder: Path, *arguments: str, given: bytes = b"", timeout: float | None = None) -> bytes:
    # Inside a hook these name the user's repository, whichever folder git is started in.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
    env = {name: value for name, value in os.environ.items() if name not in inherited}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    argv = ["git", *arguments]
    try:
        done = subprocess.run(argv, cwd=folder, env=env, input=given, capture_output=True, timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GitError(arguments[0], str(error)) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitError(arguments[0], cause or f"exit code {done.returncode}")
    return done.stdout


def text(folder: Path, *arguments: str) -> str:
    return run(folder, *arguments).decode(errors="replace").rstrip("\n")


def ask(folder: Path, *arguments: str) -> str | None:
    """None outside a repository, or if git has no answer."""
    try:
        return text(folder, *arguments)
    except GitError:
        return None


def commit_of(folder: Path, name: str) -> str | None:
    """Also tries origin/NAME, because a clone in CI often has no local branches."""
    for each in (name, f"origin/{name}"):
        if found := ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{each}^{{commit}}"):
            return found
    return None


def require_commit(folder: Path, name: str, place: str) -> str:
    if ask(folder, "rev-parse", "--git-dir") is None:
        raise UserError(f"{place}: needs a git repository, and this folder is in none.")
    if not (commit := commit_of(folder, name)):
        raise UserError(f"{place}: {unknown(name)}")
    return commit


def unknown(name: str) -> str:
    return f"names {name!r}, which is no commit here. A shallow clone may need `git fetch --unshallow`."


def fork_point(folder: Path, base: str, head: str = "HEAD") -> str:
    """The commit at which `head` left `base`, or `base` itself if the history does not tell."""
    return ask(folder, "merge-base", base, head) or base


def blobs(folder: Path, ids: list[str]) -> dict[str, bytes]:
    output, found, at = run(folder, "cat-file", "--batch", given="\n".join([*ids, ""]).encode()), {}, 0
    for name in ids:
        end = output.index(b"\n", at)
        header, at = output[at:end].split(), end + 1
        if header[-1].isdigit():
            found[name] = output[at : at + int(header[-1])]
            at += len(found[name]) + 1
    return found


def is_shallow(folder: Path) -> bool:
    return ask(folder, "rev-parse", "--is-shallow-repository") == "true"


def ignored(folder: Path, *paths: str) -> list[str]:
    return (ask(folder, "check-ignore", "--", *paths) or "").splitlines()
