"""Runs one job under the probe, and reports what happened, crashes included."""

import dataclasses
import gzip
import itertools
import math
import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.common.files import write_atomically
from samestep.common.text import say
from samestep.probe import written
from samestep.run import dependencies, ending, gpus, sources
from samestep.run.environment import interpreter
from samestep.run.execution import Execution, StartAgainError, prepared
from samestep.run.fingerprint import fingerprint, git_state
from samestep.run.job import Job
from samestep.run.kept_logs import keep_logs
from samestep.run.locks import machine_lock
from samestep.run.result import Run
from samestep.run.stalls import Stalls
from samestep.run.telemetry import Sampler
from samestep.run.trailing import DroppedError, Lead

_POLL_SECONDS, _POLLS_TO_A_LOOK = 0.1, 10
_SERVED = b'{"serving":'


def launch(
    job: Job,
    root: Path,
    log: Path,
    on_wait: Callable[[str], None] = say,
    on_step: Callable[[int], None] = lambda _: None,
    lead: Lead | None = None,
) -> Run:
    """The job's output goes to `log`. If another job has the machine, `on_wait` gets a sentence on it.

    `on_step` is told five times a second how many steps a job with a spec has taken.
    With a `lead`, the job trails another, and its time limit counts from that one's end.
    """
    hints: dict[str, bool] = {"strict": True, "by_hand": False, "trails": bool(lead)}
    starts = 0
    while True:
        starts += 1
        try:
            run, is_by_hand = _launch_once(job, root, log, on_wait, on_step, lead, hints)
        except StartAgainError:
            continue
        if is_by_hand and not hints["by_hand"]:
            hints["by_hand"] = True
        elif job.deterministic and hints["strict"] and ending.lacks_deterministic_kernel(log):
            # Such an operation often repeats itself all the same. If it does not, a second run shows that.
            hints["strict"] = False
        else:
            return {**run, "starts": starts}


def _launch_once(
    job: Job,
    root: Path,
    log: Path,
    on_wait: Callable[[str], None],
    on_step: Callable[[int], None],
    lead: Lead | None,
    hints: dict[str, bool],
) -> tuple[Run, bool]:
    """The run, and whether it must start again to see updates by hand."""
    with (
        machine_lock(job.timed, on_wait) as lock,
        gpus.claimed(job, on_wait) as cards,
        prepared(gpus.given(job, cards), root, log) as execution,
    ):
        root, output = execution.root, execution.output
        git = git_state(root / job.cwd)
        # The sampler cannot see the ranks on a cluster's other nodes.
        sampler = Sampler(cards) if job.timed and not job.is_spread else None
        started_at = datetime.now(UTC)
        execution.start(lock, None, **hints)
        idle = _wait(execution, sampler, on_step, lead)

        seconds, trainers, touched = time.monotonic() - execution.started, output.trainers(), output.touched()
        status, cause = execution.failure() or ("completed", "")
        # A script may fail only because its libraries were imported before it, which nobody asked for.
        if (
            status == "crashed"
            and job.device == "any"
            and (not job.spec or job.spec.is_ordinary)
            and not trainers
        ):
            execution.start_afresh()
        if status != "refused" and "exit_code" not in execution.ended and not output.all_stopped():
            status, cause = "timeout", f"killed at its time limit of {job.timeout:g} s"
            cause = f"it did nothing for {idle:.0f} s, as in a deadlock" if idle else cause
        results = [trainer["result"] for trainer in trainers if trainer["result"]]
        described = results or output.software()[:1]
        served = _served(log) if job.serving else None
        unmet = _unmet_demand(job, root, described, len(trainers), served)
        if execution.isolation:
            unmet = unmet or execution.isolation.breach(touched)
        if job.kept and not job.is_traced and status != "refused":
            keep_logs(job.kept, root, written.files(str(execution.folder)))
        if job.profiling and job.profiling.keep_as and (trace := output.profile()):
            write_atomically(root / job.profiling.keep_as, gzip.compress(trace, 1))
        if status == "completed" and unmet:
            status, cause = "misplaced", execution.quote(unmet)
        # Only the first node's clock is ours.
        first_steps = [each["first_step_at"] for each in (results[:1] if job.nodes > 1 else results)]
        # The file system's clock, not ours: on a network share the two can differ.
        began = (execution.folder / probe.SETTINGS).stat().st_ctime_ns
        run: Run = {
            "command": execution.scrubber.command(),
            "step": job.step,
            "status": status,
            "cause": cause,
            "log_tail": execution.log_tail(),
            "started_at": started_at.isoformat(timespec="milliseconds"),
            "wall_seconds": seconds,
            "startup_seconds": max(first_steps) - execution.started if first_steps else None,
            "resident_bytes": execution.ended.get("resident_bytes"),
            "trainers": trainers,
            "served": served,
            "samples": list(map(dataclasses.asdict, sampler.samples())) if sampler else [],
            "gave_up": execution.quote(output.gave_up()),
            "ports": execution.ended.get("ports", []),
            "has_downloaded": bool(output.downloads() or execution.ended.get("completed")),
            "journals": output.journals(),
            "look": output.look(),
            "uses": output.uses(),
            "sources": sources.read(root / job.cwd, touched, output.lines()) if job.reads_source else {},
            "fingerprint": fingerprint(described[0]["software"], execution.env, git) if described else None,
            "dependencies": dependencies.snapshot(job, root, touched, began),
            "has_stalled": bool(idle),
        }
        return run, output.has(probe.BY_HAND)


def _served(log: Path) -> str:
    with log.open("rb") as file:
        summaries = [line for line in file if line.startswith(_SERVED)]
    return summaries[-1].decode(errors="replace") if summaries else ""


def _unmet_demand(
    job: Job, root: Path, results: list[dict[str, Any]], ranks: int, served: str | None
) -> str | None:
    """Why the job ran with another device, interpreter or topology than it asked for, if it did."""
    named = os.path.realpath(os.path.dirname(interpreter(job.python, root)))
    # A server's back end may be killed, or not be PyTorch, and then only its summary line can tell.
    seen = any(result["software"]["device"] == "cuda" for result in results)
    if served and "cuda" in job.demands and not (seen or re.search(r'"device": *"cuda', served)):
        return 'it was not seen to use CUDA. If it did, put "device": "cuda" in its summary line'
    for result in results:
        device = result["software"]["device"]
        if "cuda" in job.demands and job.step not in ("batch", "process") and device != "cuda":
            return f"it trained on {device}, and its `device` is cuda"
        if "python" in job.demands and result["interpreter_folder"] not in (None, named):
            return f"it trained with the Python in {result['interpreter_folder']}, not with {job.python}"
    if job.topology and ranks not in (0, job.topology.ranks):
        return (
            f"{job.topology} has {job.topology.ranks} ranks, and {ranks} trained. "
            "Start it with torchrun, and leave the numbers of nodes and processes out"
        )
    return None


def _wait(
    execution: Execution, sampler: Sampler | None, on_step: Callable[[int], None], lead: Lead | None
) -> float:
    """Waits until the command ends, its steps are done, or its time is up. Returns how long it stalled."""
    job, output, idle, began = execution.job, execution.output, 0.0, execution.started
    while lead and lead.pass_on(execution.folder) and not execution.guard.has_ended(_POLL_SECONDS):
        began = time.monotonic()
    # The ranks on a cluster's other nodes cannot be seen to work.
    watch = Stalls(execution.guard.pid, math.inf if job.is_spread else job.timeout)
    for polls in itertools.count(1):
        if idle or execution.guard.has_ended(0) or time.monotonic() > began + job.timeout:
            break
        stopped = output.all_stopped()
        if sampler:
            sampler.sample(execution.guard.pid)
        if lead and lead.is_dropped:
            raise DroppedError
        if job.spec and not polls % 2:
            steps, noted = output.progress()
            on_step(steps)
            idle = watch.stalled_for(noted) if steps and not polls % _POLLS_TO_A_LOOK else 0
        # Also after the last step: a `| tee` needs a moment to pass on the last lines.
        execution.guard.has_ended(_POLL_SECONDS)
        if stopped:
            break
    execution.stop()
    return idle
