"""How a run's command, code and environment differ from those of the run that it is compared with."""

import difflib
import re
from dataclasses import dataclass
from typing import Literal

from samestep.common import paths
from samestep.judge.code import CodeChange
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import Record
from samestep.report.wording import changed_files
from samestep.run.privacy import HIDDEN

Words = tuple[Literal["same", "removed", "added"], str]

_OF_THE_CPU = ("processor", "cache", "vector extensions")


@dataclass(frozen=True)
class Contrast:
    command: list[Words]
    """Empty if the commands are the same."""
    has_hidden: bool
    """Whether a command holds a value that was hidden as a secret, and so could not be compared."""
    code: str
    change: CodeChange | None
    environment: list[tuple[str, str, str]] | None
    """Each part that differs, with the other run's value and then this run's. Absent if it is not known."""


def contrast(old: Record, new: Record, against: str, change: CodeChange | None) -> Contrast | None:
    """None for existing logs, of which none of this is known."""
    if not (old.command and new.command):
        return None
    environment = None
    if old.fingerprint and new.fingerprint:
        before, after = _environment(old.fingerprint), _environment(new.fingerprint)
        pairs = [(name, before.get(name, "none"), after.get(name, "none")) for name in before | after]
        # A library is recorded only if it was imported, so its absence says nothing of the environment.
        unshared = old.fingerprint.libraries.keys() ^ new.fingerprint.libraries.keys()
        environment = [each for each in pairs if each[1] != each[2] and each[0] not in unshared]
        if before["CPU"] != after["CPU"]:
            environment = [each for each in environment if each[0] not in _OF_THE_CPU]
    code = " ".join([_code(old, new, against), *([changed_files(change)] if change else [])])
    return Contrast(command_changes(old, new), HIDDEN in new.command, code, change, environment)


def command_changes(old: Record, new: Record) -> list[Words]:
    before, after, found = _as_configured(old).split(" "), _as_configured(new).split(" "), list[Words]()
    if before == after:
        return []
    for how, start, end, first, last in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        if how in ("replace", "delete"):
            found.append(("removed", " ".join(before[start:end])))
        if how != "delete":
            found.append(("same" if how == "equal" else "added", " ".join(after[first:last])))
    return found


def briefly(changes: list[Words]) -> list[Words]:
    """Only the words that differ. A value keeps the flag that stands before it."""
    kept = list[Words]()
    for i, (how, words) in enumerate(changes):
        if how != "same":
            kept.append((how, words))
        elif changes[i + 1 :] and not changes[i + 1][1].startswith("--"):
            last = words.rpartition(" ")[2]
            kept += [(how, last)] if last.startswith("-") and "=" not in last else []
    return kept


def _as_configured(record: Record) -> str:
    """Its command, without what samestep adds to run it in the checkout of an older revision."""
    checkout = rf"\(cd {re.escape(paths.CHECKOUTS)}/\w+(?:/(\S+))? && (.*)\)"
    if not (record.revision and (found := re.fullmatch(checkout, record.command, re.DOTALL))):
        return record.command
    command = re.sub(r"(?<!\S)PYTHONPATH=\S+ ", "", found[2], count=1)
    return f"(cd {found[1]} && {command})" if found[1] else command


def _code(old: Record, new: Record, against: str) -> str:
    there, here = (
        f"commit {own[:12]}" if own else "the working tree" for own in (old.revision, new.revision)
    )
    if against == "reference":
        return f"Both run {here}." if here == there else f"It runs {here}, and the reference {there}."
    if not (git := old.fingerprint and old.fingerprint.git):
        return "The baseline does not name its commit."
    return f"The baseline ran commit {git.revision[:12]}{', with uncommitted changes' if git.dirty else ''}."


def _environment(fingerprint: Fingerprint) -> dict[str, str]:
    gpu, hardware = fingerprint.gpu, fingerprint.hardware
    parts = {"Python": fingerprint.python, **fingerprint.libraries, "CPU": hardware.cpu}
    parts |= {"CPUs": str(hardware.cpu_count)} | ({"driver": str(gpu.driver)} if gpu else {})
    return fingerprint.numeric() | parts
