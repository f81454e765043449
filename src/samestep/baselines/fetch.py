"""Reads the baselines that a side is judged against, and finds the waivers that their reasons give."""

import shlex
from pathlib import Path

from samestep.baselines import history, pointers
from samestep.baselines.content import DamageError, NewerFormatError, decode
from samestep.baselines.history import Pointer
from samestep.baselines.store import RemoteError, Store
from samestep.common import paths
from samestep.common.files import unsealed, write_atomically
from samestep.config.cases import Case, Side
from samestep.judge.plan.baseline import lacks_runs
from samestep.verify.baselines import Baselines, SideBaselines, StoredBaseline, Waiver


def fetch_side(root: Path, store: Store, case: Case, side: Side, commit: str | None) -> SideBaselines:
    """`commit` has the baselines to use in place of the working tree's."""
    run_id = case.run_id(side)
    current = fetch(root, store, run_id, commit) if case.has_baseline(side) else Baselines()
    if case.converge:
        versions = [each.model_copy(update={"lacks_seeds": not each.seeds}) for each in current.versions]
        current = current.model_copy(update={"versions": versions})
    reasoned = [(each, each.reason) for each in current.versions if each.reason]
    waivers = []
    for revision in filter(None, {case.sides[0].job.revision, side.base} if reasoned else ()):
        # A reason that the revision has in its history was for an earlier change.
        older = history.committed(root, f"{paths.BASELINES}/{case.id}", revision)
        past = b"".join(each.text for each in older)
        waivers += [
            Waiver(reason=reason, from_digest=revision, to_digest=each.digest)
            for each, reason in reasoned
            if not any(str(digest).encode() in past for digest in (each.digest, each.accepted_as))
        ]
    on_base = fetch(root, store, side.former or run_id, side.base) if side.base else Baselines()
    return SideBaselines(current=current, on_base=on_base, waivers=waivers)


def fetch(root: Path, store: Store, run_id: str, commit: str | None = None) -> Baselines:
    """The baselines of a run at a commit, or else in the working tree, whose copies it brings up to date."""
    versions, damage = [], []
    for pointer in history.at(root, commit, run_id):
        try:
            versions.append(_read(root, store, pointer))
        except (NewerFormatError, _EditedError) as error:
            damage.append(f"{pointer.path} {error}.")
        except DamageError as error:
            advice = "Restore it with git or `dvc push`, or delete its .dvc file to give it up."
            damage.append(f"{pointer.path} {error}. {advice}")
        except RemoteError as error:
            damage.append(str(error))
    return Baselines(versions=versions, damage=damage)


class _EditedError(DamageError):
    """The working copy differs from the stored one. The message holds the remedy."""


def _read(root: Path, store: Store, pointer: Pointer) -> StoredBaseline:
    digest, commit = pointers.md5_in(pointer.text), pointer.commit
    content = store.get(digest, commit) if commit else _working_copy(root, store, pointer.path, digest)
    baseline = decode(content)
    if pointer.path != (home := pointers.baseline_path(baseline.run, baseline.record.fingerprint)):
        raise DamageError(f"is the baseline of another run or fingerprint, {home}")
    accepted_as = (baseline.accepted_as or digest) if baseline.reason else None
    known = {
        "accepted_as": accepted_as,
        "lacks_runs": not baseline.record.log and lacks_runs(baseline.traces),
    }
    return StoredBaseline(**dict(baseline) | known, path=pointer.path, digest=digest)


def _working_copy(root: Path, store: Store, path: str, digest: str) -> bytes:
    store.check(digest)
    try:
        content = (root / path).read_bytes()
    except FileNotFoundError:
        content = None
    except OSError as error:
        raise DamageError(f"cannot be read: {error.strerror}") from None
    if content is not None and pointers.md5(content) == digest:
        return content
    # A copy with a valid seal is another commit's, and is replaced. An edited one stays, to keep the edit.
    if content is not None and unsealed(content) is None:
        advice = f"To get the stored one back, run `rm {shlex.quote(path)}`"
        raise _EditedError(f"was edited or damaged: it does not match its .dvc file. {advice}")
    write_atomically(root / path, content := store.get(digest))
    return content
