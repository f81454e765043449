"""A run's baselines over time, and how far they have drifted from the oldest. Reports hold these."""

from dataclasses import dataclass
from typing import Literal

from samestep.common.stored import Stored
from samestep.records.models import Record
from samestep.records.trace import Trace, TracePair
from samestep.verify.numerics import NO_TRACE, compare_runs


@dataclass(frozen=True)
class Acceptance:
    """The commit that added a baseline. The fields are empty if it is not committed yet."""

    commit: str | None = None
    date: str | None = None
    author: str | None = None


@dataclass(frozen=True)
class Accepted:
    acceptance: Acceptance
    reason: str | None
    record: Record
    trace: Trace | None
    is_current: bool


class Figures(Stored):
    step_seconds: float | None
    peak_bytes: float | None
    final_loss: float | None


class Version(Stored):
    commit: str | None
    """Absent if it is not committed yet, as is the author."""
    accepted_by: str | None
    """The commit's author."""
    date: str
    reason: str | None
    current: bool
    fingerprint: str
    machine: str
    steps: int
    figures: Figures
    drift: Figures
    """The relative change from the oldest version on the same hardware, or for the loss of as many steps."""


class History(Stored):
    run: str
    versions: list[Version]
    """Oldest first."""
    against_oldest: str | None
    """The verdict on the newest version's numbers, in words."""
    gaps: list[str]
    """What of it could not be read."""


class BaselineChange(Stored):
    """What this branch did to a baseline that its base branch has."""

    run: str
    fingerprint: str
    change: Literal["added", "replaced", "removed", "no longer checked"]
    reason: str | None


def history_of(run_id: str, accepted: list[Accepted], gaps: list[str]) -> History:
    verdict = None
    if accepted[1:]:
        old, new = accepted[0], max(reversed(accepted), key=lambda each: each.is_current)
        verdict = compare_runs(
            old.record, new.record, "the oldest", stored_traces(old.trace, new.trace)
        ).summary
    versions = [_version(each, [other.record for other in accepted]) for each in accepted]
    return History(run=run_id, versions=versions, against_oldest=verdict, gaps=gaps)


def stored_traces(old: Trace | None, new: Trace | None) -> TracePair:
    return TracePair(expected=old or NO_TRACE, actual=new or NO_TRACE)


def figures(record: Record) -> Figures:
    seconds = record.timing.mean_step_seconds if record.timing else None
    return Figures(step_seconds=seconds, peak_bytes=record.peak_bytes, final_loss=record.losses[-1])


def drift(record: Record, earlier: list[Record]) -> Figures:
    def change(name: str, alike: list[Record]) -> float | None:
        value = getattr(figures(record), name)
        first = next((known for each in alike if (known := getattr(figures(each), name)) is not None), None)
        return (value - first) / abs(first) if first and value is not None else None

    same_hardware = [each for each in earlier if _hardware(each) == _hardware(record)]
    return Figures(
        step_seconds=change("step_seconds", same_hardware),
        peak_bytes=change("peak_bytes", same_hardware),
        final_loss=change("final_loss", [each for each in earlier if each.steps == record.steps]),
    )


def machine(record: Record) -> str:
    return f"{_hardware(record)}, torch {record.fingerprint.torch}" if record.fingerprint else "a log"


def _hardware(record: Record) -> str | None:
    if not (known := record.fingerprint):
        return None
    threads = f"{known.threads} thread{'s' if known.threads > 1 else ''}"
    return known.gpu.name if known.gpu else f"{known.hardware.cpu}, {known.instruction_set}, {threads}"


def _version(accepted: Accepted, records: list[Record]) -> Version:
    record = accepted.record
    return Version(
        commit=accepted.acceptance.commit,
        accepted_by=accepted.acceptance.author,
        date=(accepted.acceptance.date or record.started_at)[:10],
        reason=accepted.reason,
        current=accepted.is_current,
        fingerprint=record.fingerprint.short_id() if record.fingerprint else "log",
        machine=machine(record),
        steps=record.steps,
        figures=figures(record),
        drift=drift(record, records),
    )
