"""Every version that a run's baselines have had, from git's history of their pointers."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

from samestep.baselines import pointers
from samestep.baselines.content import Baseline, DamageError, decode
from samestep.baselines.store import Store
from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.judge.pair import judge_pair
from samestep.verify.history import History, Version, drift, figures, machine
from samestep.verify.models import Check


@dataclass(frozen=True)
class Pointer:
    """A .dvc file, which names a stored baseline by its hash."""

    path: str
    """The path of the baseline, without .dvc."""
    text: bytes
    commit: str | None = None
    """The commit that has it. It is None, as are the date and the author, in the working tree."""
    date: str | None = None
    author: str | None = None

    def read(self, store: Store) -> Baseline:
        return decode(store.get(pointers.md5_in(self.text), self.commit))


def committed(root: Path, folder: str, revisions: str = "HEAD") -> list[Pointer]:
    """Every version of the folder's pointers, oldest first. A merge counts only if it made a new version."""
    if not git.commit_of(root, "HEAD"):
        return []
    flags = ["--reverse", "--topo-order", "--full-history", "-c", "--raw", "--root", "--no-abbrev"]
    flags += ["--no-renames", "--no-show-signature", "--format=%x00%H %aI %aN"]
    prefix, changes = git.text(root, "rev-parse", "--show-prefix"), []
    settings = ["-c", "core.quotePath=false", "-c", "diff.relative=false"]
    log = git.text(root, *settings, "log", *flags, revisions, "--", f"{folder}/*.dvc")
    for entry in log.split("\0")[1:]:
        header, *lines = entry.split("\n")
        commit, date, author = header.split(" ", 2)
        for about, _, path in (line.partition("\t") for line in lines if line.startswith(":")):
            if (blob := about.split()[-2]).strip("0"):
                changes.append((path.removeprefix(prefix).removesuffix(".dvc"), blob, (commit, date, author)))
    texts = git.blobs(root, sorted({blob for _, blob, _ in changes})) if changes else {}
    return [Pointer(path, texts.get(blob, b""), *origin) for path, blob, origin in changes]


def at(root: Path, revision: str | None, run_id: str | None = None) -> list[Pointer]:
    """The pointers of a commit, or of the working tree. With `run_id`, only those of that run."""
    if revision is None:
        found = pointers.tracked(root, run_id) if run_id else pointers.every(root)
        return [Pointer(path, pointers.text_of(root / path)) for path in found]
    commit = git.require_commit(root, revision, "REV")
    folder = f"{paths.BASELINES}/{(run_id or '').rpartition('/')[0]}"
    tree = git.text(root, "ls-tree", "-r", commit, "--", folder)
    entries = (line.split(maxsplit=3)[2:] for line in tree.splitlines())
    blobs = {path.removesuffix(".dvc"): blob for blob, path in entries if path.endswith(".dvc")}
    wanted = [path for path in filter(pointers.is_baseline, blobs) if run_id in (None, pointers.run_of(path))]
    texts = git.blobs(root, [blobs[path] for path in wanted])
    return [Pointer(path, texts.get(blobs[path], b""), commit) for path in wanted]


def histories(root: Path, store: Store, run_ids: Iterable[str] | None = None) -> list[History]:
    """The history of each of these runs that has or had a baseline. Without `run_ids`, of all runs."""
    by_run: dict[str, list[Pointer]] = defaultdict(list)
    present = at(root, None)
    latest: dict[str, bytes] = {}
    past = committed(root, paths.BASELINES)
    known = {(pointer.path, pointer.text) for pointer in past}
    for pointer in [*past, *(each for each in present if (each.path, each.text) not in known)]:
        if latest.get(pointer.path) != pointer.text and pointers.is_baseline(pointer.path):
            by_run[pointers.run_of(pointer.path)].append(pointer)
        latest[pointer.path] = pointer.text
    # Of a version that was brought back, the last row is the current one.
    last = {(pointer.path, pointer.text): pointer for own in by_run.values() for pointer in own}
    current = {last.get((pointer.path, pointer.text)) for pointer in present}
    wanted = sorted(by_run) if run_ids is None else [run_id for run_id in run_ids if run_id in by_run]
    warning = "This clone is shallow: older versions are missing, and the first author may be wrong."
    shallow = [warning] if git.is_shallow(root) else []
    return [_history(store, run_id, by_run[run_id], current, [*shallow]) for run_id in wanted]


def _history(
    store: Store, run_id: str, own: list[Pointer], current: Container[object], gaps: list[str]
) -> History:
    read: list[tuple[Pointer, Baseline]] = []
    for pointer in own:
        try:
            read.append((pointer, pointer.read(store)))
        except (DamageError, UserError) as error:
            cause = f"was not read: {error}" if isinstance(error, UserError) else f"{error}."
            gaps.append(f"A version of {pointer.path} {cause}")
    versions = [
        Version(
            commit=pointer.commit,
            accepted_by=pointer.author,
            date=(pointer.date or baseline.record.started_at)[:10],
            reason=baseline.reason,
            current=pointer in current,
            fingerprint=pointers.fingerprint_of(pointer.path),
            machine=machine(baseline.record),
            steps=baseline.record.steps,
            figures=figures(baseline.record),
            drift=drift(baseline.record, [each.record for _, each in read]),
        )
        for pointer, baseline in read
    ]
    verdict = None
    if read[1:]:
        newest = max(reversed(read), key=lambda each: each[0] in current)
        verdict = judge_stored(read[0][1], newest[1], "the oldest").summary
    return History(run=run_id, versions=versions, against_oldest=verdict, gaps=gaps)


def judge_stored(old: Baseline, new: Baseline, other: str) -> Check:
    """Baselines hold their traces, so nothing needs to run. `other` is what to call the old one."""
    return judge_pair(old.record, new.record, traces=(old.traces, new.traces), other=other)
