"""Compares, verifies and prunes the stored baselines."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from samestep import git, paths
from samestep.baselines import fetch, history, pointers
from samestep.baselines.content import Baseline, DamageError, decode, is_sealed
from samestep.baselines.store import OBJECTS, Store
from samestep.errors import UserError


@dataclass(frozen=True)
class Difference:
    path: str
    old: Baseline | None
    new: Baseline | None


def pointers_at(root: Path, revision: str | None) -> dict[str, bytes]:
    """By the baseline's path. None stands for the working tree."""
    if revision is None:
        return {path: pointers.pointer_of(root / path).read_bytes() for path in pointers.every(root)}
    commit = git.require_commit(root, revision, "the revision")
    entries = [
        line.split(maxsplit=3)
        for line in git.text(root, "ls-tree", "-r", commit, "--", paths.BASELINES).splitlines()
    ]
    blobs = {
        path[:-4]: blob
        for *_, blob, path in entries
        if path.endswith(".dvc") and pointers.is_baseline(path[:-4])
    }
    texts = git.blobs(root, [*blobs.values()])
    return {path: texts[blob] for path, blob in blobs.items()}


def read(store: Store, path: str, pointer: bytes) -> Baseline:
    try:
        return history.load(store, pointer)
    except DamageError as error:
        raise UserError(f"{path} {error}.") from None


def differences(root: Path, old: str, new: str | None) -> list[Difference]:
    store, sides = (
        Store(root, [each for each in (old, new) if each]),
        [pointers_at(root, each) for each in (old, new)],
    )
    return [
        Difference(path, *(read(store, path, side[path]) if path in side else None for side in sides))
        for path in sorted(sides[0].keys() | sides[1].keys())
        if sides[0].get(path) != sides[1].get(path)
    ]


def verify(root: Path, older_too: bool) -> tuple[int, list[str]]:
    """How many were read from the remote itself, and what is wrong. It also fetches the working copies."""
    store, current = Store(root), pointers_at(root, None)
    versions = dict.fromkeys(current.items())
    if older_too:
        versions |= {(each.path, each.text): None for each in history.committed(root, paths.BASELINES)}
    damage = {}
    for path, pointer in versions:
        try:
            decode(store.from_remote(pointers.md5_in(pointer)))
        except DamageError as error:
            damage[path, pointer] = (
                f"{path}{'' if current.get(path) == pointer else ', in an older version,'} {error}."
            )
    run_ids = sorted({pointers.run_of(path) for path in current})
    unfetched = fetch.fetch(root, run_ids)
    local = [line for run_id in run_ids for line in fetch.read_shelf(root, run_id, unfetched).damage]
    named = tuple(path for path, pointer in damage if current.get(path) == pointer)
    return len(versions), [*damage.values(), *(line for line in local if not line.startswith(named))]


def unwanted(root: Path, run_ids: Collection[str], fingerprints: Collection[str]) -> list[str]:
    """The baselines of other runs than these, and of these fingerprints."""
    present = pointers.every(root)
    if unknown := set(fingerprints) - set(map(pointers.fingerprint_of, present)):
        raise UserError(
            f"--fingerprint: no baseline has {min(unknown)!r}. `samestep baselines list` shows them."
        )
    return [
        path
        for path in present
        if pointers.run_of(path) not in run_ids or pointers.fingerprint_of(path) in fingerprints
    ]


def orphans(root: Path) -> list[Path]:
    """The baselines in the project's own store that neither a commit nor the working tree points to.

    Another remote is left alone, because other clones may have branches that this one does not know.
    """
    if git.is_shallow(root) or not git.commit_of(root, "HEAD"):
        return []
    texts = [each.text for each in history.committed(root, paths.BASELINES, "--all")]
    used = set()
    for text in (*texts, *pointers_at(root, None).values()):
        with contextlib.suppress(DamageError):
            used.add(pointers.md5_in(text))
            continue
        return []  # A pointer with a merge conflict names objects too.
    files = sorted((root / OBJECTS).glob("??/*"))
    return [
        file for file in files if file.parent.name + file.name not in used and is_sealed(file.read_bytes())
    ]
