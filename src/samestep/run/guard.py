"""The parent of a job: protects the user's files from it, and ends every process below it in the end.

It runs in a session of its own, so that it outlives a kill of the workflow's process group. It talks with
the launcher through its standard streams:

    1. It reads the request: its length, and then JSON.
    2. It runs the job until that ends, or until anything more can be read. The job's output goes to its own
       standard error.
    3. When no process of the job is left, it prints a JSON line on how the job ended.
    4. At the end of its input it deletes all that the job wrote, and exits.
"""

import contextlib
import ctypes
import json
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from samestep import probe
from samestep.common.processes import adopt_orphans, kill_descendants
from samestep.probe import written
from samestep.protection.plan import OverlayGapError, RefusalError
from samestep.protection.scratch import delete_scratch
from samestep.protection.start import Protection

Request = dict[str, Any]
"""The job's `args`, `cwd` and `env`, and the `protection` that it gets."""
_PR_SET_PDEATHSIG = 1
_LENGTH_BYTES = 8
_CHECK_SECONDS = 0.25
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> None:
    fork_job(request := read_request(), report_to_launcher)
    execute(request)


def encoded(request: Request) -> bytes:
    content = json.dumps(request).encode()
    return len(content).to_bytes(_LENGTH_BYTES) + content


def read_request() -> Request:
    """Reads no further, because what follows is the order to stop."""
    request: Request = json.loads(_read(int.from_bytes(_read(_LENGTH_BYTES))))
    return request


def _read(size: int) -> bytes:
    content = b""
    while len(content) < size:
        content += os.read(0, size - len(content)) or os._exit(0)
    return content


def fork_job(request: Request, report: Callable[[dict[str, Any]], int]) -> None:
    """Returns only in the job's process. `report` gets how the job ended, and gives the exit code."""
    adopt_orphans()
    protection, guard, code = Protection(request["protection"]), os.getpid(), 1
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        try:
            if not (pid := protection.fork(lambda: os.write(wake, b"."))):
                os.close(woken)
                os.close(wake)
                return _become_job(request, protection, guard)
            ending = _wait_for_job(pid, protection, woken, wake, request["protection"]["probe"])
        except RefusalError as refusal:
            gap = refusal.act if isinstance(refusal, OverlayGapError) else None
            ending = {"refusal": str(refusal), "gap": gap}
        finally:
            if os.getpid() == guard:
                for number in _ENDING_SIGNALS:
                    signal.signal(number, signal.SIG_IGN)
                kill_descendants()
                protection.stop()
        code = report(ending | protection.account())
    except Exception:
        sys.excepthook(*sys.exc_info())
        if os.getpid() != guard:
            os._exit(1)
    finally:
        if os.getpid() == guard:
            # It can hold whole checkpoints, and the launcher may be gone.
            delete_scratch(request["protection"]["scratch"])
            os._exit(code)


def report_to_launcher(ending: dict[str, Any]) -> int:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, json.dumps(ending).encode() + b"\n")
    while os.read(0, 4096):
        pass
    return 0


def _become_job(request: Request, protection: Protection, guard: int) -> None:
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    # When memory runs out the kernel should take the job, not the workflow.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    request["env"] |= protection.variables | {probe.GUARD_VARIABLE: str(guard)}
    if saved := request["protection"]["start_from"]:
        written.restore(saved)
    try:
        os.chdir(request["cwd"])  # Only now does that path lead into the overlay.
    except OSError as error:
        _cannot_start(request["cwd"], error)


def execute(request: Request) -> None:
    """Turns the job's process into its command. Without a command, protection is only being tried."""
    if not request["args"]:
        os._exit(0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            os.set_inheritable(int(name), int(name) < 3)
    try:
        os.execvpe(request["args"][0], request["args"], request["env"])
    except OSError as error:
        _cannot_start(request["args"][0], error)


def _cannot_start(name: str, error: OSError) -> None:
    os.write(2, os.fsencode(f"cannot start {name}: {error.strerror}\n"))
    os._exit(127)


def _wait_for_job(pid: int, protection: Protection, woken: int, wake: int, folder: str) -> dict[str, Any]:
    """How it ended. Empty if the launcher asked to stop it first, or has deleted the probe's folder."""
    began, worked = time.monotonic(), time.process_time()
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in _ENDING_SIGNALS:
        signal.signal(number, lambda *_: sys.exit(1))
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        ready = select.select([0, woken], [], [], _CHECK_SECONDS)[0]
        if not os.path.isdir(folder):
            return {}
        protection.check()
        if 0 in ready:
            return {}
        if ready:
            os.read(woken, 4096)
    seconds = time.monotonic() - began
    protection.check()
    return {
        "exit_code": os.waitstatus_to_exitcode(ended[1]),
        "seconds": seconds,
        "held_seconds": time.process_time() - worked,
        "resident_bytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024,
    }
