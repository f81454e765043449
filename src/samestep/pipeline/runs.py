"""Makes one run of the workflow, and stores it with its proof of being current."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.files import to_json, write_atomically
from samestep.config.cases import Side
from samestep.pipeline import freshness
from samestep.records.extract import diagnose
from samestep.records.models import Status
from samestep.report.text import say
from samestep.run import guard
from samestep.run.job import Job
from samestep.run.launcher import launch
from samestep.run.stage import SCRATCH_PREFIX


@contextlib.contextmanager
def cleaning_up(*logs: Path) -> Iterator[None]:
    """Around the jobs that write these logs. It ends what outlives their guards."""
    # Left by a kill. A rank that outlived it ends when its folder goes.
    for log in logs:
        for scratch in log.parent.glob(f"{SCRATCH_PREFIX}{log.stem}.*"):
            shutil.rmtree(scratch, ignore_errors=True)
    guard.adopt_orphans()
    try:
        yield
    finally:
        guard.kill_descendants()


def say_waiting() -> None:
    say("       waiting for another job on this machine")


def make(root: Path, name: str, job: Job, origin: str = "") -> dict[str, Any]:
    """With its repeats. If one of them fails, that one is the run."""
    conditions, log = freshness.conditions(job, root), root / paths.RUN_LOG.format(run=name)
    made: list[dict[str, Any]] = []
    for number in range(1, job.repeats + 1):
        own_log = root / paths.RUN_LOG.format(run=f"{name}+{number}") if made else log
        with cleaning_up(own_log):
            made.append(launch(job, root, own_log, on_wait=say_waiting))
        if diagnose(made[-1], job.steps)[0] != "ok":
            own_log.replace(log)
            del made[:-1]
            break
    return store(root, name, job, {**made[0], "repeats": made[1:], "conditions": conditions}, origin)


def store(root: Path, name: str, job: Job, run: dict[str, Any], origin: str) -> dict[str, Any]:
    fields = {"format_version": freshness.RUN_FORMAT_VERSION, **run, "origin": origin}
    fields.setdefault("conditions", freshness.conditions(job, root))
    stored: dict[str, Any] = json.loads(to_json(fields))
    write_atomically(root / paths.RUN.format(run=name), to_json({**stored, "seal": freshness.seal(stored)}))
    return stored


def read(root: Path, name: str) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads((root / paths.RUN.format(run=name)).read_bytes())
    return stored


def unmade(job: Job, status: Status, cause: str) -> dict[str, Any]:
    """In place of a run that never started, or left nothing."""
    nothing = dict.fromkeys(("startup_seconds", "resident_bytes", "served", "fingerprint"))
    empty: dict[str, Any] = {
        name: [] for name in ("log_tail", "trainers", "samples", "repeats", "dependencies")
    }
    return (
        nothing
        | empty
        | dict.fromkeys(("command", "started_at", "gave_up"), "")
        | {"step": job.step, "status": status, "cause": cause}
    )


def sweep_origin(root: Path, side: Side) -> str:
    """The seal of the run before this one, if that ended the sweep."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if side.smaller and (before := read(root, side.smaller))["status"] in ("out_of_memory", "skipped"):
            return str(before["seal"])
    return ""
