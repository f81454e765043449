"""Every version that a run's baselines have had, from git's history of their pointers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from samestep import git, paths
from samestep.baselines import pointers
from samestep.baselines.content import Baseline, DamageError, decode
from samestep.baselines.store import Store
from samestep.errors import UserError
from samestep.verify.history import Acceptance, Accepted, History, history_of


@dataclass(frozen=True)
class Pointer:
    path: str
    """Of the baseline, not of its .dvc file."""
    text: bytes
    acceptance: Acceptance


def committed(root: Path, folder: str, revisions: str = "HEAD") -> list[Pointer]:
    """Oldest first. A merge repeats what it brings in."""
    arguments = [
        "--reverse",
        "--topo-order",
        "--full-history",
        "--diff-merges=first-parent",
        "--raw",
        "--root",
    ]
    arguments += [
        "--no-abbrev",
        "--no-renames",
        "--relative",
        "--no-show-signature",
        "--format=%x00%H %aI %aN",
    ]
    changes = []
    for entry in (git.ask(root, "log", *arguments, revisions, "--", f"{folder}/*.dvc") or "").split("\0")[1:]:
        header, *lines = entry.split("\n")
        commit, date, author = header.split(" ", 2)
        for about, _, path in (line.partition("\t") for line in lines if line.startswith(":")):
            if not about.endswith("D"):
                changes.append(
                    (path.removesuffix(".dvc"), about.split()[3], Acceptance(commit, date, author))
                )
    texts = git.blobs(root, sorted({blob for _, blob, _ in changes})) if changes else {}
    return [Pointer(path, texts.get(blob, b""), acceptance) for path, blob, acceptance in changes]


def histories(root: Path, run_ids: Iterable[str] | None = None) -> list[History]:
    """Of the runs that have or had a baseline. None stands for all."""
    by_run: dict[str, list[Pointer]] = defaultdict(list)
    present = [
        Pointer(path, pointers.pointer_of(root / path).read_bytes(), Acceptance())
        for path in pointers.every(root)
    ]
    latest: dict[str, bytes] = {}
    for pointer in [*committed(root, paths.BASELINES), *present]:
        if latest.get(pointer.path) != pointer.text and pointers.is_baseline(pointer.path):
            by_run[pointers.run_of(pointer.path)].append(pointer)
        latest[pointer.path] = pointer.text
    store, current = Store(root), {(pointer.path, pointer.text) for pointer in present}
    wanted = sorted(by_run) if run_ids is None else [run_id for run_id in run_ids if run_id in by_run]
    shallow = [
        "This clone is shallow: older versions are missing, and the first author may be wrong."
    ] * git.is_shallow(root)
    found = []
    for run_id in wanted:
        versions, gaps = [], [*shallow]
        for pointer in by_run[run_id]:
            try:
                baseline = load(store, pointer.text)
            except (DamageError, UserError) as error:
                gaps.append(
                    f"A version of {pointer.path} {'was not read: ' * isinstance(error, UserError)}{error}"
                )
            else:
                is_current = (pointer.path, pointer.text) in current
                versions.append(
                    Accepted(pointer.acceptance, baseline.reason, baseline.record, baseline.trace, is_current)
                )
        found.append(history_of(run_id, versions, gaps))
    return found


def load(store: Store, pointer: bytes) -> Baseline:
    return decode(store.get(pointers.md5_in(pointer)))
