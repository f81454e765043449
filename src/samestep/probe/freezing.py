"""Prepares a process to be frozen between its turns, while another copy of the same script runs."""

from __future__ import annotations

import contextlib
import datetime
import fcntl
import functools
import inspect
import io
import os
import signal
import socket
import struct
import time
from typing import Any

from .patching import Replacement, after_import, replaces

_kept_open: list[socket.socket] = []
# NCCL's monitor counts this in milliseconds, in 32 bits.
_PATIENCE = datetime.timedelta(days=7)


def prepare(lifeline: str, frozen_seconds: str, ports: str) -> None:
    _die_with_coordinator(lifeline)
    Replacement(time, "sleep", functools.partial(_sleep, frozen_seconds))
    after_import("torch", functools.partial(_move_ports, ports))
    os.environ["TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC"] = str(int(_PATIENCE.total_seconds()))
    after_import("torch", _lift_timeouts)


def _die_with_coordinator(address: str) -> None:
    """Has the kernel kill the process group when the coordinator dies: a frozen process cannot notice that.

    The coordinator never writes to this socket. Its only event is its closing, which sends the signal.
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


def _lift_timeouts(torch: Any) -> None:
    """A process group counts the time spent frozen. NCCL's watchdog does so even for work that is done.

    A job that hangs is still ended, by the time limit of its turn.
    """
    if not torch.distributed.is_available():
        return
    groups = torch.distributed.distributed_c10d

    def patiently(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(function).bind(*args, **kwargs)
        given.arguments["timeout"] = _PATIENCE
        return function(*given.args, **given.kwargs)

    Replacement(groups, "_new_process_group_helper", patiently)
    if hasattr(groups, "split_group"):
        split = Replacement(groups, "split_group", patiently)
        for module in (torch.distributed, torch.distributed.device_mesh):
            vars(module).update({"split_group": split} if hasattr(module, "split_group") else {})


def _move_ports(folder: str, torch: Any) -> None:
    """Both sides would meet at the same port, such as 29500. Each gets a free one in its place."""
    if not torch.distributed.is_available():
        return
    store = torch.distributed.TCPStore
    original = store.__init__

    @replaces(store, "__init__")
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        port = args[1] if len(args) > 1 else kwargs.get("port")
        if port and kwargs.get("master_listen_fd") is None:
            if len(args) > 1:
                args = (args[0], _free_port_for(folder, port), *args[2:])
            else:
                kwargs["port"] = _free_port_for(folder, port)
        original(self, *args, **kwargs)
        # The store gives its real port to other ranks, so that port must map to itself.
        _map_port(folder, self.port, self.port)


def _free_port_for(folder: str, port: int) -> int:
    with socket.socket() as unused:
        unused.bind(("", 0))
        return _map_port(folder, port, unused.getsockname()[1])


def _map_port(folder: str, port: int, proposal: int) -> int:
    """The port to use for `port`. The first process's proposal wins, because making a link is atomic."""
    link = os.path.join(folder, str(port))
    with contextlib.suppress(FileExistsError):
        os.symlink(str(proposal), link)
    return int(os.readlink(link))
