"""Holds back a job that was started while the job that it trails is still running. See run/trailing.py."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Callable
from typing import Any

from . import LEAD
from .patching import after_import, replaces

# Libraries run these as they are imported.
_ONLY_ASKING = ("ldconfig", "uname", "lscpu", "which", "nvcc", "nvidia-smi")


def wait(folder: str, step: float = math.inf) -> dict[str, Any] | None:
    """Until the other job has computed that step, or has ended. In that case it returns the plan."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            lead = json.loads(os.readlink(os.path.join(folder, LEAD)))
            if lead["plan"]:
                with open(os.path.join(folder, lead["plan"])) as file:
                    return dict(json.load(file))
            if lead["steps"] >= step:
                return None
        time.sleep(0.02)


def hold_back(folder: str) -> None:
    """Has the other job end before this one takes what they would share: a GPU, a port, or a download."""

    def before(owner: Any, name: str, is_shared: Callable[..., bool] = lambda *_: True) -> None:
        original = getattr(owner, name)

        @replaces(owner, name)
        def held(*args: Any, **kwargs: Any) -> Any:
            if is_shared(*args):
                wait(folder)
            return original(*args, **kwargs)

    def in_socket(module: Any) -> None:
        for name in ("bind", "connect", "connect_ex"):
            before(module.socket, name, lambda _, address: isinstance(address, tuple) and bool(address[1]))

    def in_torch(torch: Any) -> None:
        for device in (getattr(torch, name, None) for name in ("cuda", "xpu")):
            if hasattr(device, "_lazy_call"):
                device._lazy_call(lambda: wait(folder))  # type: ignore[union-attr]
        if torch.distributed.is_available():
            before(torch.distributed.TCPStore, "__init__")

    after_import("socket", in_socket)
    after_import("torch", in_torch)
    # Another program may take any of them.
    after_import("subprocess", lambda module: before(module.Popen, "_execute_child", _may_share))
    before(os, "system")


def _may_share(_: Any, command: Any, *__: Any) -> bool:
    return not (isinstance(command, (list, tuple)) and os.path.basename(str(command[0])) in _ONLY_ASKING)
