"""A side that is alive and takes turns: the coordinator's end of the probe's turns.py."""

import contextlib
import itertools
import json
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from samestep.run.execution import Execution, prepared
from samestep.run.freezer import Freezer
from samestep.run.job import Job, StepKind
from samestep.run.pair import Series

# How long a script that has left its loop may take to show whether it failed.
_EXIT_SECONDS = 10
_MEANWHILE_SECONDS = 0.2
_NEXT_TO_NOTHING, _MOST_WAITING = 0.05, 0.95
_ENDLESS = 1 << 62


class SideError(Exception):
    def __init__(self, side: int, status: str, cause: str, log_tail: list[str]) -> None:
        self.side, self.status, self.cause, self.log_tail = side, status, cause, log_tail


class TimedProcess:
    def __init__(
        self, side: int, execution: Execution, sockets: contextlib.ExitStack, lock: int, beside: bool
    ) -> None:
        self.side, self._execution, self._sockets = side, execution, sockets
        self.series = Series()
        self.about: dict[str, Any] = {}
        """What its first rank said of itself."""
        self.suggestion: StepKind | None = None
        self.ended = False
        self.waiting = False
        """Whether it has done its turn, or has ended."""
        self._listener = self._listen("turns")
        self._unread: dict[socket.socket, bytes] = {}
        self._reports: dict[socket.socket, dict[str, Any]] = {}
        self._ranks: list[int] = []
        self._graphs, self._held = 0, 0.0
        frozen_seconds, ports = execution.scratch / "frozen", execution.scratch / "ports"
        ports.mkdir()
        needs = {"frozen_seconds": str(frozen_seconds), "ports": str(ports)}
        needs["lifeline"] = self._listen("lifeline").getsockname()
        execution.start(lock, {"address": self._listener.getsockname(), "beside": needs if beside else None})
        self.freezer = Freezer(execution.guard.pid, frozen_seconds)
        self.deadline = execution.started + execution.job.timeout

    def order(self, steps: int, core: int = 0) -> None:
        """Begin a turn. The ranks then wait for their next on neighbouring cores, from `core` on."""
        # Before the thaw, so that they start together with their workers.
        for rank, channel in enumerate(self._unread):
            with contextlib.suppress(OSError):
                channel.sendall(b"%d %d\n" % (steps, core + rank))
        self.waiting, self.deadline = False, time.monotonic() + self._execution.job.timeout
        self._held = self._execution.guard.busy_seconds()
        self.freezer.thaw()

    def sources(self) -> list[Any]:
        return [*self._unread, self._listener, self._execution.guard.replies]

    def receive(self, source: Any) -> None:
        if source is self._listener:
            self._unread[self._sockets.enter_context(source.accept()[0])] = b""
        elif source is self._execution.guard.replies:
            self._finish()
        else:
            for message in self._read(source):
                self._handle(source, message)

    def begin_to_end(self) -> None:
        """Freeing a process's memory takes a while, which both sides can spend at once."""
        self._execution.guard.order_to_stop()

    def fail(self, status: str, cause: str) -> SideError:
        self._execution.stop()
        return SideError(self.side, status, cause, self._execution.log_tail())

    def _listen(self, name: str) -> socket.socket:
        listener = self._sockets.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(self._execution.scratch / name))
        listener.listen(socket.SOMAXCONN)
        return listener

    def _read(self, channel: socket.socket) -> list[dict[str, Any]]:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = channel.recv(1 << 20)
        if not data:
            del self._unread[channel]
            return [{"ended": True}]
        *lines, self._unread[channel] = (self._unread[channel] + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def _handle(self, channel: socket.socket, message: dict[str, Any]) -> None:
        if self.ended:
            return
        if "suggests" in message:
            self.suggestion, self.ended, self.waiting = message["suggests"], True, True
        elif "ended" in message:
            self.order(_ENDLESS)  # The other ranks must not wait for a turn.
            self._execution.guard.has_ended(_EXIT_SECONDS)
            self._finish()
        else:
            if about := message["about"]:
                if about["rank"] in self._ranks or self.series.turns:
                    raise self.fail("unobserved", "several processes took steps, and not as one job's ranks")
                self._ranks.append(about["rank"])
                self.about = self.about or about
                self.series.samples = (self.series.samples or 0) + (about["samples"] or 0) or None
            self._reports[channel] = message
            if len(self._reports) >= self.about["local_ranks"]:
                self._close_turn()

    def _close_turn(self) -> None:
        self.freezer.freeze()
        reports, self._reports, self.waiting = list(self._reports.values()), {}, True
        marks = max((report["marks"] for report in reports), key=lambda each: each[-1] - each[0])
        if not self.series.turns:
            self.series.startup_seconds = marks[0] - self._execution.started
            self.series.import_seconds, self.series.waits = self.about["import"], [0.0]
            self.series.times_each_step = True
        else:
            self._note_wait(reports[0], marks[-1] - marks[0])
        self.series.peak_bytes = max(report["peak"] or 0 for report in reports) or None
        if (graphs := sum(report["graphs"] for report in reports)) != self._graphs:
            self._graphs, self.series.last_compiled = graphs, len(self.series.turns)
        self.series.held.append(round(max(0, self._execution.guard.busy_seconds() - self._held), 7))
        self.series.turns.append([round(end - start, 7) for start, end in itertools.pairwise(marks)])

    def _note_wait(self, report: dict[str, Any], seconds: float) -> None:
        """A device works on while the host waits, and a side's own threads and processes are its own cost."""
        series = self.series
        series.times_each_step &= self.freezer.processes == 1 and self.about["software"]["device"] == "cpu"
        if series.waits and series.times_each_step and report["others"] < _NEXT_TO_NOTHING * seconds:
            series.waits.append(round(min(max(0, report["waited"]), _MOST_WAITING * seconds), 7))
        else:
            series.waits = None

    def _finish(self) -> None:
        self._execution.stop()
        self.ended = self.waiting = True
        if failure := self._execution.failure():
            raise self.fail(*failure)
        if self._execution.job.step == "process":
            self.series.turns.append([self._execution.ended["seconds"]])
            self.series.held.append(self._execution.ended["held_seconds"])


@contextlib.contextmanager
def start_timed(
    side: int, job: Job, root: Path, log: Path, lock: int, beside: bool
) -> Iterator[TimedProcess]:
    """Starts the side, which runs up to the end of its first step. `beside` is set if the other runs too."""
    with contextlib.ExitStack() as sockets, prepared(job, root, log) as execution:
        yield TimedProcess(side, execution, sockets, lock, beside)


def wait_for(processes: Sequence[TimedProcess], meanwhile: Callable[[], None] | None = None) -> None:
    """Waits until each process has done its turn and is frozen, or has ended."""
    while busy := [process for process in processes if not process.waiting]:
        first = min(busy, key=lambda process: process.deadline)
        owners = {source: process for process in busy for source in process.sources()}
        left = max(0, first.deadline - time.monotonic())
        patience = min(left, _MEANWHILE_SECONDS) if meanwhile else left
        if ready := select.select(list(owners), [], [], patience)[0]:
            owners[ready[0]].receive(ready[0])
        elif meanwhile and left:
            meanwhile()
        else:
            raise first.fail("timeout", "a turn outlasted the time limit")
