"""What the launcher saw of one job, as plain JSON data."""

from typing import Any, NotRequired, TypedDict


class Trainer(TypedDict):
    """A process that took steps."""

    rank: int
    local_ranks: int
    steps: int
    result: Any
    """What the probe recorded, or None if the process died first. See probe/recorder.py."""


class Run(TypedDict):
    command: str
    """A shell line, with secrets hidden."""
    step: str
    status: str
    """`completed`, or a record's status that says why not."""
    cause: str
    log_tail: list[str]
    started_at: str
    wall_seconds: float
    startup_seconds: float | None
    resident_bytes: int | None
    trainers: list[Trainer]
    served: str | None
    """The summary line that a server printed. None if the job is no server."""
    samples: list[dict[str, Any]]
    """See telemetry.Sample."""
    gave_up: str
    """Why the probe could not go on."""
    fingerprint: dict[str, Any] | None
    dependencies: list[list[str]]
    """See dependencies.snapshot."""
    starts: NotRequired[int]
    """How often the command was started for this."""
    has_stalled: NotRequired[bool]
    """Whether it was killed before its time limit, because it had stopped working."""
    journals: NotRequired[list[str]]
    """See records/journal.py."""
    look: NotRequired[list[dict[str, Any]]]
    """See records/look.py."""
    uses: NotRequired[list[dict[str, Any]]]
    """See records/soundness.py."""
    sources: NotRequired[dict[str, dict[str, Any]]]
    """See sources.py."""
    ports: NotRequired[list[int]]
    """Those that it chose to listen at."""
    has_downloaded: NotRequired[bool]
    repeats: NotRequired[list["Run"]]


def not_started(step: str, status: str, cause: str) -> Run:
    """Stands in for a job that never started, or left nothing."""
    return Run(
        command="", step=step, status=status, cause=cause, log_tail=[], started_at="", wall_seconds=0,
        startup_seconds=None, resident_bytes=None, trainers=[], served=None, samples=[], gave_up="",
        fingerprint=None, dependencies=[],
    )  # fmt: skip
