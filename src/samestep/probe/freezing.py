"""What a process needs in order to be frozen safely, beside another copy of itself."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import io
import os
import signal
import socket
import struct
import time
from typing import Any

from .patching import Replacement, after_import

_kept_open: list[socket.socket] = []


def prepare(lifeline: str, frozen_seconds: str, ports: str) -> None:
    _die_with_coordinator(lifeline)
    Replacement(time, "sleep", functools.partial(_sleep, frozen_seconds))
    after_import("torch", functools.partial(_move_ports, ports))


def _die_with_coordinator(address: str) -> None:
    """A frozen process runs no code of ours, and its guard may be killed too. So the kernel is asked.

    The coordinator never writes to this socket. The only event on it is its end, which kills the group.
    """
    lifeline = socket.socket(socket.AF_UNIX)
    lifeline.setblocking(False)
    with contextlib.suppress(OSError):
        lifeline.connect(address)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        _kept_open.append(lifeline)


def _sleep(path: str, sleep: Any, seconds: float) -> None:
    """Time spent frozen does not count, or a worker would get through its sleep in the other side's turn."""
    while True:
        frozen, began = _read_number(path), time.monotonic()
        sleep(seconds)
        missed = _read_number(path) - frozen
        seconds -= time.monotonic() - began - missed
        if not missed or seconds <= 0:
            return


def _read_number(path: str) -> float:
    try:
        with io.FileIO(path) as file:
            return float(struct.unpack("d", file.read(8))[0])
    except (OSError, struct.error):
        return 0.0


def _move_ports(folder: str, torch: Any) -> None:
    """Both sides would meet at the same port, such as 29500. Each gets a free one in its place."""
    if not torch.distributed.is_available():
        return
    store = torch.distributed.TCPStore
    original = store.__init__

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        port = args[1] if len(args) > 1 else kwargs.get("port")
        if port and kwargs.get("master_listen_fd") is None:
            if len(args) > 1:
                args = (args[0], _stand_in(folder, port), *args[2:])
            else:
                kwargs["port"] = _stand_in(folder, port)
        original(self, *args, **kwargs)
        # The store tells its real port to others, for whom it must stay as it is.
        _agree(folder, self.port, self.port)

    store.__init__ = __init__


def _stand_in(folder: str, port: int) -> int:
    with contextlib.closing(socket.socket()) as unused:
        unused.bind(("", 0))
        return _agree(folder, port, unused.getsockname()[1])


def _agree(folder: str, port: int, proposal: int) -> int:
    """The first process to ask decides, because making a link is atomic."""
    link = os.path.join(folder, str(port))
    with contextlib.suppress(FileExistsError):
        os.symlink(str(proposal), link)
    return int(os.readlink(link))
