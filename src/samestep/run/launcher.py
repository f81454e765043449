"""Runs one job under the probe, and reports what happened, crashes included."""

import dataclasses
import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.run import checkouts, dependencies, gpus
from samestep.run.environment import interpreter
from samestep.run.fingerprint import fingerprint, git_state
from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.probe_output import ProbeOutput
from samestep.run.result import Run
from samestep.run.stage import Stage, staged
from samestep.run.telemetry import Sampler

_POLL_SECONDS = 0.1
_SERVED = b'{"serving":'


def launch(job: Job, root: Path, log: Path, on_wait: Callable[[], None] = lambda: None) -> Run:
    """The job's output goes to `log`. `on_wait` is called if another job has the machine."""
    with (
        machine_lock(job.timed, on_wait) as lock,
        gpus.claimed(job, on_wait) as cards,
        staged(gpus.given(job, cards), root, log) as stage,
    ):
        root, output, git = stage.root, ProbeOutput(stage.folder, job.nodes), git_state(root / job.cwd)
        # Ranks on a cluster's several nodes are out of its sight.
        sampler = Sampler(cards) if job.timed and not (job.on_cluster and job.nodes > 1) else None
        started_at = datetime.now(UTC)
        stage.start(lock)
        _wait(stage, output, sampler)

        seconds, trainers, touched = time.monotonic() - stage.started, output.trainers(), output.touched()
        status, cause = stage.failure() or ("completed", "")
        if not stage.ended and not output.all_stopped():
            status, cause = "timeout", f"killed at its time limit of {job.timeout:g} s"
        results = [trainer["result"] for trainer in trainers if trainer["result"]]
        described = results or output.software()[:1]
        served = _served(log) if job.serving else None
        unmet = _unmet_demand(job, root, described, len(trainers), served)
        unmet = unmet or checkouts.stray_code(job, root, touched)
        if status == "completed" and unmet:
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
            "startup_seconds": _startup(stage, results),
            "resident_bytes": stage.ended.get("resident_bytes"),
            "trainers": trainers,
            "served": served,
            "samples": list(map(dataclasses.asdict, sampler.samples())) if sampler else [],
            "gave_up": stage.quote(output.gave_up()),
            "fingerprint": fingerprint(described[0]["software"], stage.env, git) if described else None,
            "dependencies": dependencies.snapshot(job, root, touched, began),
        }


def _startup(stage: Stage, results: list[dict[str, Any]]) -> float | None:
    # Only the first node's clock is ours.
    here = results[:1] if stage.job.nodes > 1 else results
    return max((each["first_step_at"] - stage.started for each in here), default=None)


def _served(log: Path) -> str:
    with log.open("rb") as file:
        accounts = [line for line in file if line.startswith(_SERVED)]
    return accounts[-1].decode(errors="replace") if accounts else ""


def _unmet_demand(
    job: Job, root: Path, results: list[dict[str, Any]], ranks: int, served: str | None
) -> str | None:
    """Two sides that were meant to differ in this would be the same, and pass."""
    named = os.path.realpath(os.path.dirname(interpreter(job.python, root)))
    # A server's back end may be killed, or not be PyTorch, and then only its account can tell.
    seen = any(result["software"]["device"] == "cuda" for result in results)
    if served and "cuda" in job.demands and not (seen or re.search(r'"device": *"cuda', served)):
        return 'it was not seen to use CUDA. If it did, put "device": "cuda" in its account'
    for result in results:
        if (
            "cuda" in job.demands
            and job.step not in ("batch", "process")
            and result["software"]["device"] != "cuda"
        ):
            return f"it trained on {result['software']['device']}, and its `device` is cuda"
        if "python" in job.demands and result["interpreter_folder"] not in (None, named):
            return f"it trained with the Python in {result['interpreter_folder']}, not with {job.python}"
    if job.topology and ranks not in (0, job.topology.ranks):
        return (
            f"{job.topology} has {job.topology.ranks} ranks, and {ranks} trained. "
            "Start it with torchrun, and leave the numbers of nodes and processes out"
        )
    return None


def _wait(stage: Stage, output: ProbeOutput, sampler: Sampler | None) -> None:
    """Until the command ends, its steps are done, or its time is up."""
    while stage.guard.poll() is None and time.monotonic() < stage.started + stage.job.timeout:
        stopped = output.all_stopped()
        if sampler:
            sampler.sample(stage.guard.pid)
        # Also after the last step: a `| tee` needs a moment to pass on the last lines.
        time.sleep(_POLL_SECONDS)
        if stopped:
            break
    stage.stop()
