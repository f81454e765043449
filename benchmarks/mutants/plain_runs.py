"""Makes plain runs, without samestep, as forks of this process, which imports the libraries once."""

import dataclasses
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import tempfile
import time
from pathlib import Path

from outcome import Outcome, Request

_IMPORTED = [
    "observer", "torch._dynamo", "torchvision", "transformers.optimization",
    "transformers.models.auto.modeling_auto",
    *(f"transformers.models.{name}.modeling_{name}" for name in ("gpt2", "llama", "mixtral", "qwen2")),
]  # fmt: skip
# A run that does not react to its own alarm, as in a collective, is killed this much later.
_GRACE_SECONDS = 5


def import_libraries() -> None:
    for name in _IMPORTED:
        importlib.import_module(name)
    gc.freeze()


def run_plainly(request: Request) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="mutant-") as scratch:
        (folder := Path(scratch, "work")).mkdir()
        for name, text in request.inputs.items():
            (folder / name).write_text(text)
        results = [Path(scratch, f"rank-{rank}") for rank in range(request.ranks)]
        port = _free_port() if request.ranks > 1 else 0
        children = [_fork(request, folder, rank, port, result) for rank, result in enumerate(results)]
        deadline = time.monotonic() + request.seconds + _GRACE_SECONDS
        for pid, running in children:
            select.select([running], [], [], max(0, deadline - time.monotonic()))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            os.close(running)
        outcomes = [pickle.loads(each.read_bytes()) if each.exists() else Outcome("dies") for each in results]
    if failed := [each for each in outcomes if each.failure]:
        return failed[0]
    return dataclasses.replace(outcomes[0], digest="".join(each.digest for each in outcomes))


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _fork(request: Request, folder: Path, rank: int, port: int, result: Path) -> tuple[int, int]:
    """Returns the child's id, and a pipe that closes when the child ends."""
    running, held = os.pipe()
    if pid := os.fork():
        os.close(held)
        return pid, running
    try:
        os.chdir(folder)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        if request.ranks > 1:
            os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(request.ranks))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        from observer import Observer  # Here, because it imports torch, which reads its threads only once.

        (unfinished := result.with_suffix(".part")).write_bytes(pickle.dumps(Observer(request).run()))
        unfinished.rename(result)
    finally:
        os._exit(0)
