"""The parent of a job: ends every process below it once the job or the launcher is gone.

It runs as a script, in a session of its own, so that it outlives a kill of the workflow's process group.
It reads the command as one JSON line, takes the end of its input as the order to stop, and prints a JSON
line if the command ends by itself. The job's output goes to the guard's standard error.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Keep descendants below this process even when their parents die, as torchrun's ranks need."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def process_status(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def descendants(ancestor: int) -> list[int]:
    """Parents come before their children."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        if status := process_status(name):
            children.setdefault(int(status[1]), []).append(int(name))
    found = [ancestor]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


def kill_descendants() -> None:
    # Parents first, so that none reacts to a child's death. Repeated, because one may fork meanwhile.
    while pids := descendants(os.getpid()):
        killed = False
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
                killed = True
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if not killed:
            return
        time.sleep(0.01)


def _prepare_job() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    # When memory runs out the kernel should take the job, not the workflow.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def _supervise(request: dict[str, Any]) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    began = time.monotonic()
    try:
        job = subprocess.Popen(
            **request,
            stdin=subprocess.DEVNULL,
            stdout=2,
            process_group=0,
            preexec_fn=_prepare_job,
        )
    except OSError as error:
        print(f"cannot start {error.filename}: {error.strerror}", file=sys.stderr)
        print(json.dumps({"exit_code": 127}), flush=True)
        return
    while job.poll() is None:
        if 0 in select.select([0, woken], [], [])[0]:
            return
        os.read(woken, 4096)
    account = {"exit_code": job.returncode, "seconds": time.monotonic() - began}
    account["resident_bytes"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(json.dumps(account), flush=True)


if __name__ == "__main__":
    adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    scratch = None
    try:
        if line := sys.stdin.readline():
            asked = json.loads(line)
            scratch = asked.pop("scratch")
            _supervise(asked)
    finally:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        kill_descendants()
        if scratch:  # It can hold whole checkpoints, and the launcher may have been killed.
            shutil.rmtree(scratch, ignore_errors=True)
