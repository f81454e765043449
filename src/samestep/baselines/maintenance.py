"""Compares, verifies and prunes the stored baselines."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from samestep.baselines import fetch, history, pointers
from samestep.baselines.content import Baseline, DamageError, decode
from samestep.baselines.store import OBJECTS, Store
from samestep.common import git, paths
from samestep.common.errors import UserError
from samestep.common.files import unsealed
from samestep.common.stored import Stored
from samestep.verify.history import Figures, drift, figures, machine
from samestep.verify.models import Check


class Listed(Figures):
    run: str
    fingerprint: str
    machine: str
    date: str
    reason: str | None


class Difference(Stored):
    run: str
    fingerprint: str
    change: Literal["added", "removed", "replaced"]
    reason: str | None
    old: Figures | None
    new: Figures | None
    numerics: Check | None
    drift: Figures | None


def listing(root: Path, revision: str | None) -> list[Listed]:
    store = Store(root)
    return [_listed(pointer.path, _read(store, pointer)) for pointer in history.at(root, revision)]


def _listed(path: str, baseline: Baseline) -> Listed:
    return Listed(
        run=baseline.run,
        fingerprint=pointers.fingerprint_of(path),
        machine=machine(baseline.record),
        date=baseline.record.started_at[:10],
        reason=baseline.reason,
        **figures(baseline.record).model_dump(),
    )


def differences(root: Path, old: str, new: str | None) -> list[Difference]:
    store, sides = Store(root), [{each.path: each for each in history.at(root, name)} for name in (old, new)]
    return [
        _difference(path, *(_read(store, side[path]) if path in side else None for side in sides))
        for path in sorted(sides[0].keys() | sides[1].keys())
        if len({side[path].text if path in side else None for side in sides}) > 1
    ]


def _difference(path: str, old: Baseline | None, new: Baseline | None) -> Difference:
    return Difference(
        run=pointers.run_of(path),
        fingerprint=pointers.fingerprint_of(path),
        change="replaced" if old and new else "added" if new else "removed",
        reason=new.reason if new else None,
        old=figures(old.record) if old else None,
        new=figures(new.record) if new else None,
        numerics=history.judge_stored(old, new, "the old one") if old and new else None,
        drift=drift(new.record, [old.record]) if old and new else None,
    )


def _read(store: Store, pointer: history.Pointer) -> Baseline:
    try:
        return pointer.read(store)
    except DamageError as error:
        raise UserError(f"{pointer.path} {error}.") from None


def verify(root: Path, older_too: bool) -> tuple[int, list[str]]:
    """How many stored copies were read, and what is wrong. It also fetches the working copies."""
    store, current = Store(root), history.at(root, None)
    older = history.committed(root, paths.BASELINES) if older_too else []
    versions = {(each.path, each.text): each for each in (*older, *current)}.values()
    damage = []
    for each in versions:
        try:
            decode(store.stored(pointers.md5_in(each.text), each.commit))
        except DamageError as error:
            when = f", as of {commit[:12]}," if (commit := each.commit) else ""
            damage.append(f"{each.path}{when} {error}.")
    run_ids = sorted({pointers.run_of(each.path) for each in current})
    named = {line.split()[0] for line in damage}
    local = [line for run_id in run_ids for line in fetch.fetch(root, store, run_id).damage]
    return len(versions), damage + [line for line in local if line.split()[0] not in named]


def unwanted(root: Path, run_ids: Collection[str], fingerprints: Collection[str]) -> list[str]:
    """The baselines of other runs than these, and of these fingerprints."""
    present = pointers.every(root)
    if unknown := set(fingerprints) - set(map(pointers.fingerprint_of, present)):
        hint = "`samestep baselines list` shows them."
        raise UserError(f"--fingerprint: no baseline has {min(unknown)!r}. {hint}")
    named = {path for path in present if pointers.fingerprint_of(path) in fingerprints}
    return [path for path in present if path in named or pointers.run_of(path) not in run_ids]


def orphans(root: Path) -> list[Path]:
    """The baselines in the project's own store that neither a commit nor the working tree points to.

    Another remote is left alone, because other clones may have branches that this one does not know.
    """
    if git.is_shallow(root) or not git.commit_of(root, "HEAD"):
        return []
    every = [*history.committed(root, paths.BASELINES, "--all"), *history.at(root, None)]
    try:
        used = {pointers.md5_in(each.text) for each in every}
    except DamageError:
        return []  # A pointer with a merge conflict names objects too.
    unused = (file for file in (root / OBJECTS).glob("??/*") if file.parent.name + file.name not in used)
    return sorted(file for file in unused if unsealed(file.read_bytes()))
