"""Brings the working copies of baselines in line with their pointers, and reads them."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from samestep.baselines import pointers
from samestep.baselines.content import DamageError, NewerFormatError, decode, is_sealed
from samestep.baselines.store import RemoteError, Store
from samestep.common import git
from samestep.common.files import write_atomically
from samestep.verify.models import UsedBaseline
from samestep.verify.shelf import Shelf


def fetch(root: Path, run_ids: Iterable[str], checkout: Path | None = None) -> dict[str, str]:
    """What is wrong with each baseline that could not be fetched, by path. They may be another commit's."""
    home = checkout or root
    store, damage, commit = Store(root), {}, None if home == root else git.commit_of(home, "HEAD")
    for path in (path for run_id in run_ids for path in pointers.tracked(home, run_id)):
        try:
            oid, present = pointers.expected_md5(home / path), _content(home / path)
            if home == root:
                store.check(oid)
            # An edited copy stays, to be reported: overwriting it would hide the edit and lose it.
            if present is None or (pointers.md5(present) != oid and is_sealed(present)):
                write_atomically(home / path, store.get(oid, commit))
        except DamageError as error:
            damage[path] = _explain(path, error)
        except RemoteError as error:
            damage[path] = str(error)
    return damage


def read_shelf(root: Path, run_id: str, unfetched: Mapping[str, str]) -> Shelf:
    shelf = Shelf()
    for path in pointers.tracked(root, run_id):
        if path in unfetched:
            shelf.damage.append(unfetched[path])
            continue
        try:
            content = _content(root / path) or b""
            if pointers.md5(content) != pointers.expected_md5(root / path):
                shelf.damage.append(
                    f"{path} was edited or damaged: it does not match its .dvc file. "
                    f"To get the stored one back: rm {shlex.quote(path)}"
                )
                continue
            baseline = decode(content)
            if path != (home := pointers.baseline_path(baseline.run, baseline.record.fingerprint)):
                raise DamageError(f"is the baseline of another run or fingerprint, {home}")
        except DamageError as error:
            shelf.damage.append(_explain(path, error))
        else:
            shelf.baselines.append(UsedBaseline(path=path, reason=baseline.reason, record=baseline.record))
            shelf.traces.update({path: baseline.trace} if baseline.trace else {})
    return shelf


def _explain(path: str, error: DamageError) -> str:
    if isinstance(error, NewerFormatError):
        return f"{path} {error}."
    return f"{path} {error}. Restore it with git or `dvc push`, or delete its .dvc file to give it up."


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DamageError(f"cannot be read: {error.strerror}") from None
