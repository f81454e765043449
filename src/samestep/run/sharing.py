"""Starts a job as a fork of a process that has imported its libraries already: importer.py.

There is one importer for each set of the variables that act on the import, and one more for each script's
other libraries. None outlives its owner.
"""

import contextlib
import functools
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

from samestep import probe
from samestep.common.files import digest
from samestep.common.processes import disowning, identity
from samestep.run import caches, preamble
from samestep.run.environment import BOOT_FOLDER, SHIMS, has_gpu_driver, python_arguments, read_on_import
from samestep.run.guarded import Guarded
from samestep.run.job import DEFAULT_TIMEOUT, Job
from samestep.run.shared_imports import Libraries

# Names the process for as long as which an import is kept.
OWNER_VARIABLE = "SAMESTEP_IMPORT_OWNER"
FOR_LIBRARIES = b"+"
_OF_ONE_START = ("PATH", "PYTHONPATH", probe.FOLDER_VARIABLE)
_needing_own_import: set[tuple[str, ...]] = set()


def owner() -> str:
    """The identity of the process that stands for this call of samestep or Snakemake."""
    return os.environ.get(OWNER_VARIABLE) or identity(os.getpid()) or ""


def can_share(job: Job) -> bool:
    """Whether the job can be a fork. CUDA, and variables that the importer lacks, need a fresh start."""
    is_on_cpu = job.device == "cpu" or (job.device == "any" and not has_gpu_driver())
    if not (job.share_import and is_on_cpu) or job.python or job.nodes > 1 or job.argv[0] not in SHIMS:
        return False
    first = next(iter(python_arguments(*job.argv)), "-")
    plain = (first == "-m" or not first.startswith("-")) and (job.cwd, *job.argv) not in _needing_own_import
    return plain and all(map(read_on_import, job.env.keys() - {"PYTHONPATH"}))


def stop_sharing(job: Job) -> None:
    """For a command that does not run as a fork as it would by itself."""
    _needing_own_import.add((job.cwd, *job.argv))


def fork_guard(job: Job, root: Path, env: dict[str, str], log: int, lock: int) -> Guarded | None:
    """None if the job must start afresh."""
    if not can_share(job):
        return None
    statements = preamble.of_job(job, root) if job.preamble is None else job.preamble
    (their_orders, orders), (replies, their_replies) = os.pipe(), os.pipe()
    connection, answer = socket.socket(socket.AF_UNIX), b""
    try:
        folder = os.path.realpath(root / job.cwd)
        path = [os.path.join(folder, each) for each in env["PYTHONPATH"].split(os.pathsep)[1:]]
        libraries = Libraries(statements, folder, path, job.preamble is not None)
        _connect(
            connection, env, libraries if preamble.packages(statements) - {*preamble.ALWAYS_SHARED} else None
        )
        socket.send_fds(connection, [b"."], [their_orders, their_replies, log, lock])
        if select.select([connection], [], [], max(job.timeout, DEFAULT_TIMEOUT))[0]:
            answer = connection.recv(4, socket.MSG_WAITALL)
    except OSError:
        pass  # The importer died. A fresh start will show why.
    finally:
        os.close(their_orders)
        os.close(their_replies)
    if answer:
        wait = functools.partial(_wait_for_guard, connection)
        return Guarded(struct.unpack("i", answer)[0], os.fdopen(orders, "wb"), os.fdopen(replies, "rb"), wait)
    for descriptor in (orders, replies, connection.detach()):
        os.close(descriptor)
    return None


def _wait_for_guard(connection: socket.socket) -> int:
    """It is the importer's child, and holds the other end. Its exit code counts only if it was killed."""
    with connection, contextlib.suppress(OSError):
        connection.recv(1)
    return -signal.SIGKILL


def same_user(connection: socket.socket) -> bool:
    """Whether the peer runs as this user. An abstract socket has no file permissions to ensure that."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.getuid())


def _connect(connection: socket.socket, env: dict[str, str], libraries: Libraries | None) -> None:
    settings = {name: value for name, value in env.items() if read_on_import(name)}
    address = f"\0samestep-{digest(owner(), sys.executable, settings, libraries)}"
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as parent:
        try:
            listener.bind(address)
        except OSError:
            pass  # It runs already.
        else:
            listener.listen(socket.SOMAXCONN)
            if libraries:
                _connect(parent, env, None)
                socket.send_fds(parent, [FOR_LIBRARIES], [listener.fileno()])
                lasting = {name: own for name, own in env.items() if name not in _OF_ONE_START}
                parent.sendall(json.dumps([libraries, lasting]).encode())
            else:
                _start_importer(listener.fileno(), settings)
    connection.connect(address)
    if not same_user(connection):
        raise PermissionError


def _start_importer(listener: int, settings: dict[str, str]) -> None:
    env = {name: value for name, value in os.environ.items() if not read_on_import(name)}
    env["TORCHINDUCTOR_CACHE_DIR"] = str(caches.kernels())  # The import makes that folder.
    with disowning():
        subprocess.run(
            [sys.executable, "-m", "samestep.run.importer", str(listener), owner()],
            env=env | settings | {"PYTHONPATH": str(BOOT_FOLDER)},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener],
            start_new_session=True,
        )
