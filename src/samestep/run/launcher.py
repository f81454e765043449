"""Runs one job under the probe, and reports what happened, crashes included."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from samestep import probe
from samestep.run import dependencies, ending, guard
from samestep.run.answers import Answers
from samestep.run.environment import interpreter, job_environment
from samestep.run.fingerprint import fingerprint, git_state
from samestep.run.job import Job
from samestep.run.locks import machine_lock
from samestep.run.privacy import Scrubber
from samestep.run.protection import protect

SCRATCH_PREFIX = ".probe-"
_POLL_SECONDS = 0.1


def launch(job: Job, root: Path, log: Path, on_wait: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """The job's output goes to `log`. `on_wait` is called if another job has the machine."""
    root, log = root.resolve(), log.absolute()
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        machine_lock(job.timed, on_wait) as lock,
        tempfile.TemporaryDirectory(prefix=f"{SCRATCH_PREFIX}{log.stem}.", dir=log.parent) as answered,
        # Not beside the log: it is the job's TMPDIR, and the path of a socket in it must be short.
        tempfile.TemporaryDirectory(prefix="samestep-", ignore_cleanup_errors=True) as scratch,
    ):
        folder = Path(answered)
        git = git_state(root / job.cwd)
        env = job_environment(job, root, folder)
        settings = folder / probe.SETTINGS
        protected = job.protected or job.open_loop
        protection = protect(job, root / job.cwd, env, Path(scratch), [folder, log]) if protected else None
        settings.write_text(json.dumps({**_probe_settings(job, root), "protection": protection}))
        answers, oom_kills = Answers(folder), ending.oom_kills()
        started_at, started = datetime.now(UTC), time.monotonic()

        request = {"args": job.argv, "cwd": str(root / job.cwd), "env": env, "scratch": scratch}
        exit_code = _supervise(request, log, lock, answers, deadline=started + job.timeout)

        seconds, lines, trainers = time.monotonic() - started, ending.last_lines(log), answers.trainers()
        status, cause = "completed", ""
        if exit_code:
            status, cause = ending.explain_failure(exit_code, lines, ending.oom_kills() > oom_kills)
        elif exit_code is None and not answers.all_stopped():
            status, cause = "timeout", f"killed at its time limit of {job.timeout:g} s"
        results = [trainer["result"] for trainer in trainers if trainer["result"]]
        if status == "completed" and (unmet := _unmet_demand(job, root, results)):
            status, cause = "misplaced", unmet
        scrubber = Scrubber(job, root, env)
        return {
            "command": scrubber.command(),
            "status": status,
            "cause": ending.shorten(scrubber.text(cause)),
            "log_tail": [ending.shorten(scrubber.text(line)) for line in lines[-ending.TAIL_LINES :]],
            "started_at": started_at.isoformat(timespec="milliseconds"),
            "wall_seconds": seconds,
            "startup_seconds": max((result["first_step_at"] - started for result in results), default=None),
            "trainers": trainers,
            "gave_up": ending.shorten(scrubber.text(answers.gave_up())),
            "fingerprint": fingerprint(results[0]["software"], env, git) if results else None,
            # The file system's clock, not ours: on a network share the two can differ.
            "dependencies": dependencies.snapshot(job, root, answers.touched(), settings.stat().st_ctime_ns),
        }


def _unmet_demand(job: Job, root: Path, results: list[dict[str, Any]]) -> str | None:
    """Two sides that were meant to differ in this would be the same, and pass."""
    named = os.path.realpath(os.path.dirname(interpreter(job.python, root)))
    for result in results:
        if "cuda" in job.demands and result["software"]["device"] != "cuda":
            return f"it trained on {result['software']['device']}, and its `device` is cuda"
        if "python" in job.demands and result["interpreter_folder"] not in (None, named):
            return f"it trained with the Python in {result['interpreter_folder']}, not with {job.python}"
    return None


def _probe_settings(job: Job, root: Path) -> dict[str, Any]:
    return {
        "steps": job.steps,
        "roots": dependencies.roots(job, root),
        "controls": {"seed": job.seed, "deterministic": job.deterministic, "dropout": job.dropout},
        "open_loop": job.open_loop and dataclasses.asdict(job.open_loop),
    }


def _supervise(
    request: dict[str, Any], log: Path, lock: int, answers: Answers, deadline: float
) -> int | None:
    """The command's exit code, or None if it was stopped: its steps were done, or its time was up."""
    with log.open("wb") as output:
        # The guard shares the machine lock, so that it is held until the last process is gone.
        parent = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
            pass_fds=[lock],
        )
    assert parent.stdin is not None
    try:
        parent.stdin.write(json.dumps(request).encode() + b"\n")
        parent.stdin.flush()
        while parent.poll() is None and time.monotonic() < deadline:
            stopped = answers.all_stopped()
            # Also after the last step: a `| tee` needs a moment to pass on the last lines.
            time.sleep(_POLL_SECONDS)
            if stopped:
                break
    finally:
        reply, _ = parent.communicate()
    return int(json.loads(reply)["exit_code"]) if reply else parent.returncode or None
