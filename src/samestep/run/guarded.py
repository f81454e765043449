"""The launcher's end of a guard. guard.py describes what they say to each other."""

import contextlib
import json
import os
import select
import subprocess
import time
from collections.abc import Callable
from typing import IO, Any

from samestep.run import guard, quick_start


class Guarded:
    def __init__(self, pid: int, orders: IO[bytes], replies: IO[bytes], wait: Callable[[], int]) -> None:
        """`wait` returns the guard's exit code when it is gone."""
        self.pid, self._orders, self.replies, self._wait = pid, orders, replies, wait
        self._ending: dict[str, Any] | None = None

    @classmethod
    def afresh(cls, log: int, inherited: list[int]) -> "Guarded":
        process = subprocess.Popen(
            quick_start.command("guard"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            pass_fds=inherited,
        )
        assert process.stdin
        assert process.stdout
        return cls(process.pid, process.stdin, process.stdout, process.wait)

    def start(self, request: guard.Request) -> None:
        self._order(guard.encoded(request))

    def has_ended(self, timeout: float | None) -> bool:
        """Waits for the job's end, for at most that long."""
        return self._ending is not None or bool(select.select([self.replies], [], [], timeout)[0])

    def busy_seconds(self) -> float:
        """The processor time that the guard has used. It goes to the job's held calls."""
        try:
            return time.clock_gettime(~self.pid << 3 | 2)  # What clock_getcpuclockid gives.
        except OSError:
            return 0.0

    def order_to_stop(self) -> None:
        self._order(b".")

    def stop(self) -> dict[str, Any]:
        """Returns how the job ended, when all its processes are gone. What it wrote can still be read."""
        if self._ending is None:
            self.order_to_stop()
            reply = self.replies.readline()
            self._ending = json.loads(reply) if reply else {"exit_code": self._wait()}
        return self._ending

    def close(self) -> None:
        """Returns when the guard has deleted what the job wrote."""
        self._orders.close()
        self._wait()
        self.replies.close()

    def _order(self, content: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # The guard was killed, which `stop` will find.
            while content:
                content = content[os.write(self._orders.fileno(), content) :]
