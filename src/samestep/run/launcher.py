"""Runs one job under the probe, and reports what happened, crashes included."""

import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.run import dependencies
from samestep.run.answers import Answers
from samestep.run.environment import interpreter
from samestep.run.fingerprint import fingerprint, git_state
from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.stage import Stage, staged

_POLL_SECONDS = 0.1


def launch(job: Job, root: Path, log: Path, on_wait: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """The job's output goes to `log`. `on_wait` is called if another job has the machine."""
    with machine_lock(job.timed, on_wait) as lock, staged(job, root, log) as stage:
        root, answers, git = stage.root, Answers(stage.folder), git_state(root / job.cwd)
        started_at = datetime.now(UTC)
        stage.start(lock)
        _wait(stage, answers)

        seconds, trainers = time.monotonic() - stage.started, answers.trainers()
        status, cause = stage.failure() or ("completed", "")
        if not stage.ended and not answers.all_stopped():
            status, cause = "timeout", f"killed at its time limit of {job.timeout:g} s"
        results = [trainer["result"] for trainer in trainers if trainer["result"]]
        if status == "completed" and (unmet := _unmet_demand(job, root, results)):
            status, cause = "misplaced", stage.quote(unmet)
        # The file system's clock, not ours: on a network share the two can differ.
        began = (stage.folder / probe.SETTINGS).stat().st_ctime_ns
        return {
            "command": stage.scrubber.command(),
            "step": job.step,
            "status": status,
            "cause": cause,
            "log_tail": stage.log_tail(),
            "started_at": started_at.isoformat(timespec="milliseconds"),
            "wall_seconds": seconds,
            "startup_seconds": max((each["first_step_at"] - stage.started for each in results), default=None),
            "resident_bytes": stage.ended.get("resident_bytes"),
            "trainers": trainers,
            "gave_up": stage.quote(answers.gave_up()),
            "fingerprint": fingerprint(results[0]["software"], stage.env, git) if results else None,
            "dependencies": dependencies.snapshot(job, root, answers.touched(), began),
        }


def _unmet_demand(job: Job, root: Path, results: list[dict[str, Any]]) -> str | None:
    """Two sides that were meant to differ in this would be the same, and pass."""
    named = os.path.realpath(os.path.dirname(interpreter(job.python, root)))
    for result in results:
        if "cuda" in job.demands and job.step != "batch" and result["software"]["device"] != "cuda":
            return f"it trained on {result['software']['device']}, and its `device` is cuda"
        if "python" in job.demands and result["interpreter_folder"] not in (None, named):
            return f"it trained with the Python in {result['interpreter_folder']}, not with {job.python}"
    return None


def _wait(stage: Stage, answers: Answers) -> None:
    """Until the command ends, its steps are done, or its time is up."""
    while stage.guard.poll() is None and time.monotonic() < stage.started + stage.job.timeout:
        stopped = answers.all_stopped()
        # Also after the last step: a `| tee` needs a moment to pass on the last lines.
        time.sleep(_POLL_SECONDS)
        if stopped:
            break
    stage.stop()
