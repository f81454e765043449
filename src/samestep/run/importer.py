"""A script that imports torch once, and forks a guard and a job for each connection. See sharing.py.

On request it also forks another importer, which has a script's other libraries too.
"""

import functools
import json
import math
import os
import select
import signal
import socket
import struct
import sys
import time

from samestep.common.processes import is_alive
from samestep.run import forked_start, guard
from samestep.run.guard import Request
from samestep.run.shared_imports import Imports, Libraries
from samestep.run.sharing import FOR_LIBRARIES, same_user

# There may be many importers of libraries, each with its memory.
_IDLE_SECONDS = 120


def _serve(listener: socket.socket, owner: str, imports: Imports, patience: float = math.inf) -> Request:
    """Returns only in a job's process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    used = time.monotonic()
    while is_alive(owner) and time.monotonic() < used + patience:
        if not select.select([listener], [], [], 0.2)[0]:
            continue
        connection, used = listener.accept()[0], time.monotonic()
        if same_user(connection) and not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            kind, descriptors, _, _ = socket.recv_fds(connection, 1, 4)
            if kind != FOR_LIBRARIES:
                return _become_guard(connection, descriptors)
            _import_libraries(connection, imports)
            return _serve(socket.socket(fileno=descriptors[0]), owner, imports, _IDLE_SECONDS)
        connection.close()
    os._exit(0)


def _import_libraries(connection: socket.socket, imports: Imports) -> None:
    """Returns in a fork that has run the statements, up to the first that cannot be shared."""
    with connection, connection.makefile("rb") as stream:
        fields, env = json.load(stream)
    asked = Libraries(*fields)
    os.environ.update(env)
    os.chdir("/proc")  # Nothing can be written there.
    while True:
        begun, begins = os.pipe()
        if not (pid := os.fork()):
            os.close(begun)
            try:
                imports.import_libraries(asked, functools.partial(os.write, begins, b"."))
            except BaseException:
                os._exit(1)
            os.write(begins, b"!")
            os.close(begins)
            return
        os.close(begins)
        count = 0
        while (mark := os.read(begun, 1)) == b".":
            count += 1
        os.close(begun)
        if mark or not asked.statements:
            os._exit(0)
        os.waitpid(pid, 0)
        del asked.statements[count - 1 :]


def _become_guard(connection: socket.socket, descriptors: list[int]) -> Request:
    os.setsid()
    *streams, lock = descriptors
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
        os.close(descriptor)
    connection.sendall(struct.pack("i", os.getpid()))
    guard.fork_job(request := guard.read_request(), guard.report_to_launcher)
    connection.close()
    os.close(lock)
    return request


if __name__ == "__main__":
    if os.fork():
        os._exit(0)
    this = sys.modules[__name__]  # The job's script takes its place.
    (shared := Imports()).import_torch()
    forked_start.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], shared), shared)
