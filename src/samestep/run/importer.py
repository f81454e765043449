"""A script that imports torch once, and forks a guard and a job for each connection. See sharing.py."""

import builtins
import contextlib
import gc
import importlib
import os
import random
import runpy
import select
import signal
import socket
import struct
import sys
import tempfile
import time
import types

from samestep import probe
from samestep.common.processes import is_alive
from samestep.run import guard
from samestep.run.environment import BOOT_FOLDER, SHIMS
from samestep.run.guard import Request
from samestep.run.sharing import same_user

_padding: list[bytes] = []


def _import() -> dict[str, str]:
    """Returns the variables that the import set."""
    before, began = dict(os.environ), time.monotonic()
    gc.disable()
    # Each optimizer imports dynamo.
    for name in ("torch", "torch._dynamo", "torchvision"):
        importlib.import_module(name)
    # A collection in a fork would copy every page of the heap, in the middle of some step.
    gc.freeze()
    gc.enable()
    os.environ[probe.IMPORT_SECONDS_VARIABLE] = str(time.monotonic() - began)
    return {name: value for name, value in os.environ.items() if name not in before}


def _serve(listener: socket.socket, owner: str) -> Request:
    """Returns only in a job's process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while is_alive(owner):
        if select.select([listener], [], [], 0.2)[0]:
            connection = listener.accept()[0]
            if same_user(connection) and not os.fork():
                listener.close()
                return _become_guard(connection)
            connection.close()
    os._exit(0)


def _become_guard(connection: socket.socket) -> Request:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    *streams, lock = socket.recv_fds(connection, 1, 4)[1]
    for target, descriptor in enumerate(streams):
        os.dup2(descriptor, target)
        os.close(descriptor)
    connection.sendall(struct.pack("i", os.getpid()))
    guard.fork_job(request := guard.read_request(), guard.report_to_launcher)
    connection.close()
    os.close(lock)
    return request


def _run(request: Request, imported_variables: dict[str, str]) -> None:
    """Runs the job's script or module in this process, as the launcher's `python` would."""
    program, *arguments = request["args"]
    words, env = [*SHIMS[program], *arguments], request["env"]
    is_module = words[:1] == ["-m"] and len(words) > 1
    first = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0] if words else ""))
    folders = [first, *map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep))]
    has_this_probe = str(BOOT_FOLDER) in folders  # PYTHONPATH may have given the launcher another samestep.
    folders = [each for each in folders if each != str(BOOT_FOLDER)]
    is_code = is_module or (words and os.path.isfile(words[0]))
    if not has_this_probe or not is_code or any(map(_shadows_an_import, folders)):
        guard.execute(request)
    os.environ.clear()
    os.environ.update(imported_variables | env | {probe.SHIM_VARIABLE: "1"})
    sys.path[:1], sys.argv = folders, words[is_module:]
    _forget_the_fork()
    sys.modules["_samestep_probe.attach"].attach()
    if is_module:
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    path = os.path.abspath(words[0])
    vars(script).update(__file__=path, __builtins__=builtins)
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec")
    exec(code, vars(script))


def _shadows_an_import(folder: str) -> bool:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            module = name.removesuffix(".py")
            is_code = module != name or os.path.isfile(os.path.join(folder, name, "__init__.py"))
            if is_code and module in sys.modules and module != "__main__":
                return True
    return False


def _forget_the_fork() -> None:
    """Reseeds the generators and varies the heap's layout, which all forks would otherwise share."""
    sys.modules["torch"].default_generator.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    _padding.extend(bytes(random.randrange(1 << 16)) for _ in range(64))
    del _padding[::2]
    tempfile.tempdir = None


if __name__ == "__main__":
    if os.fork():
        os._exit(0)
    this = sys.modules[__name__]  # The job's script takes its place.
    variables = _import()
    _run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]), variables)
