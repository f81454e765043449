"""The parent of a job: ends every process below it once the job or the launcher is gone.

It runs as a script, in a session of its own, so that it outlives a kill of the workflow's process group.
It reads the command as one JSON line, takes the end of its input as the order to stop, and prints a JSON
line if the command ends by itself. The job's output goes to the guard's standard error.
"""

import contextlib
import ctypes
import functools
import importlib
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_START_TIME = 19
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Keep descendants below this process even when their parents die, as torchrun's ranks need."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@contextlib.contextmanager
def disowning() -> Iterator[None]:
    """An orphan made meanwhile is not adopted, and so outlives `kill_descendants`."""
    adopting = ctypes.c_int()
    _libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(adopting), 0, 0, 0)
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    try:
        yield
    finally:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, adopting.value, 0, 0, 0)


def process_status(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if the process is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def identity(pid: int) -> str | None:
    """The id and start time of a live process, or None. The id alone could be reused."""
    status = process_status(pid)
    return f"{pid}:{int(status[_START_TIME])}" if status and status[0] not in b"ZX" else None


def is_alive(known: str) -> bool:
    return identity(int(known.partition(":")[0])) == known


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


def prepare_job(restrict: Callable[..., None], rules: dict[str, list[str]] | None) -> None:
    os.setpgid(0, 0)
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    # When memory runs out the kernel should take the job, not the workflow.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    if rules:
        restrict(**rules)


def supervise(start: Callable[[], int], scratch: str) -> None:
    """`start` gives the job's process id. It returns when no process of the job is left."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        if ending := _wait_for_job(start, woken):
            os.write(1, json.dumps(ending).encode() + b"\n")
    finally:
        for number in _ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        kill_descendants()
        # It can hold whole checkpoints, and the launcher may have been killed.
        shutil.rmtree(scratch, ignore_errors=True)


def _wait_for_job(start: Callable[[], int], woken: int) -> dict[str, Any] | None:
    """Starts the job and returns how it ended, or None if the launcher asked to stop it first."""
    began = time.monotonic()
    try:
        pid = start()
    except OSError as error:
        print(f"cannot start {error.filename}: {error.strerror}", file=sys.stderr)
        return {"exit_code": 127}
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if 0 in select.select([0, woken], [], [])[0]:
            return None
        os.read(woken, 4096)
    return {
        "exit_code": os.waitstatus_to_exitcode(ended[1]),
        "seconds": time.monotonic() - began,
        "resident_bytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024,
    }


def _main() -> None:
    adopt_orphans()
    if not (line := sys.stdin.readline()):
        return
    request, started = json.loads(line), []
    scratch, rules = request.pop("scratch"), request.pop("landlock")
    sys.path.append(os.path.join(os.path.dirname(__file__), "../probe/protection"))
    prepare = functools.partial(prepare_job, importlib.import_module("landlock").restrict, rules)

    def start() -> int:
        # Kept, or Popen would collect the exit status itself.
        started.append(subprocess.Popen(**request, stdin=subprocess.DEVNULL, stdout=2, preexec_fn=prepare))
        return started[0].pid

    supervise(start, scratch)


if __name__ == "__main__":
    _main()
