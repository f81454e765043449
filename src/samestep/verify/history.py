"""A run's baselines over time, and how far they have drifted from the oldest. Reports hold these."""

from typing import Literal

from samestep.common.stored import Stored
from samestep.records.models import Record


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
