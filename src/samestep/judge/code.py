"""How the code of a run differs from that of the run which it is compared with."""

import difflib
import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal

from samestep.common import git
from samestep.common.stored import Stored
from samestep.config.cases import Case
from samestep.run.job import Job
from samestep.run.privacy import HIDDEN, Scrubber
from samestep.verify.history import History
from samestep.verify.models import CaseVerdict, SideVerdict

Against = Literal["reference", "baseline"]
_Version = tuple[str | None, str]
"""A commit, or None for the working tree, and a path."""
_Pairs = tuple[tuple[_Version, _Version], ...]

_MOST_FILES = 10
_MOST_LINES = 60
_LONGEST_LINE = 200
_LARGEST_FILE = 200_000
_SECRET = re.compile(
    r"""((?:token|secret|passw(?:or)?d|key|credentials?|auth)["'\]]*\s*[=:]\s*)(["'])[^"']{6,}\2""",
    re.IGNORECASE,
)


class ChangedFile(Stored):
    name: str
    """Its path, or both paths if the sides run different scripts."""
    added: int
    removed: int
    lines: list[str]
    """The start of a unified diff, cleared of secrets."""


class CodeChange(Stored):
    """The source that differs between some runs and their reference or baseline."""

    runs: list[str]
    against: Against
    since: str | None
    """The other run's commit. Absent if that ran in the working tree."""
    files: list[ChangedFile]
    unlisted: int
    """How many more files differ."""


def code_changes(
    root: Path,
    judged: list[tuple[Case, CaseVerdict]],
    histories: Iterable[History] = (),
    files_read: Callable[[str], set[str]] = lambda _: set(),
) -> list[CodeChange]:
    """`files_read` gives the files that a run in the working tree read, by the run's id."""
    source, by_run = _Source(root, files_read), {each.run: each for each in histories}
    found = defaultdict[tuple[Against, str | None, _Pairs], list[tuple[str, Job]]](list)
    for case, verdict in judged:
        first = case.sides[0]
        for side, own in zip(case.sides, verdict.sides, strict=True):
            run, job = case.run_id(side), side.job
            if side is not first:
                since, in_tree = first.job.revision, case.run_id(first) if job.revision else run
                pairs = (*source.scripts(first.job, job), *source.edited(since, job.revision, in_tree))
                found["reference", since, pairs].append((run, job))
            if since := _baselines_commit(own, by_run.get(run)):
                found["baseline", since, tuple(source.edited(since, None, run))].append((run, job))
    changes = []
    for (against, since, pairs), runs in found.items():
        scrubber = Scrubber(job := runs[0][1], root, os.environ | job.env)
        files = [file for pair in pairs[:_MOST_FILES] if (file := source.difference(*pair, scrubber))]
        if files:
            ids, unlisted = [run for run, _ in runs], len(pairs[_MOST_FILES:])
            changes.append(CodeChange(runs=ids, against=against, since=since, files=files, unlisted=unlisted))
    return changes


def _baselines_commit(side: SideVerdict, history: History | None) -> str | None:
    """A baseline that was made of uncommitted code is committed together with that code."""
    if not (side.baseline and (fingerprint := side.baseline.record.fingerprint) and fingerprint.git):
        return None
    if not fingerprint.git.dirty:
        return fingerprint.git.revision
    own = fingerprint.short_id()
    versions = history.versions if history else []
    return next((each.commit for each in versions if each.current and each.fingerprint == own), None)


class _Source:
    def __init__(self, root: Path, files_read: Callable[[str], set[str]]) -> None:
        self._root, self._files_read = root, files_read
        self._names = functools.cache(self._ask_for_names)

    def scripts(self, old: Job, new: Job) -> Iterator[tuple[_Version, _Version]]:
        """The two scripts, if each command names one that the other does not."""
        before, after = (
            {os.path.normpath(os.path.join(job.cwd, word)) for word in job.argv if word.endswith(".py")}
            for job in (old, new)
        )
        are_files = all((self._root / path).is_file() for path in before ^ after)
        if (
            are_files
            and not (old.revision or new.revision)
            and len(before - after) == len(after - before) == 1
        ):
            yield (None, min(before - after)), (None, min(after - before))

    def edited(self, old: str | None, new: str | None, run: str) -> list[tuple[_Version, _Version]]:
        """The tracked files that `run` read in the working tree. Between two commits, all Python files."""
        names = self._names(*filter(None, (old, new))) if old != new else set()
        if old and new:
            names = {name for name in names if name.endswith(".py")}
        elif names:
            names = names & self._files_read(run)
        return [((old, name), (new, name)) for name in sorted(names)]

    def difference(self, old: _Version, new: _Version, scrubber: Scrubber) -> ChangedFile | None:
        name = scrubber.text(new[1] if old[1] == new[1] else f"{old[1]} to {new[1]}")
        before, after = self._content(*old), self._content(*new)
        if before == after and before is not None:
            return None
        if before is None or after is None:
            return ChangedFile(name=name, added=0, removed=0, lines=[])
        lines = [*difflib.unified_diff(before, after, n=2, lineterm="")][2:]
        added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
        shown = [_SECRET.sub(rf"\1\2{HIDDEN}\2", scrubber.text(line)) for line in lines[:_MOST_LINES]]
        shown = [line[:_LONGEST_LINE].expandtabs(4) for line in shown] + ["…"] * bool(lines[_MOST_LINES:])
        return ChangedFile(name=name, added=added, removed=removed, lines=shown)

    def _ask_for_names(self, *commits: str) -> set[str]:
        options = ["--name-only", "--no-renames", "--relative", "-z", "--end-of-options"]
        return set((git.ask(self._root, "diff", *options, *commits, "--") or "").split("\0")) - {""}

    def _content(self, commit: str | None, path: str) -> list[str] | None:
        """A file that is not there has no lines. None for one that is too large to quote, or no text."""
        try:
            if commit:
                content = git.run(self._root, "cat-file", "blob", f"{commit}:./{path}")
            else:
                with (self._root / path).open("rb") as file:
                    content = file.read(_LARGEST_FILE + 1)
        except (OSError, git.GitError):
            return []
        is_text = len(content) <= _LARGEST_FILE and b"\0" not in content
        return content.decode(errors="replace").splitlines() if is_text else None
