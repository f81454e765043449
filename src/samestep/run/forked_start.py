"""Runs a job's script in a fork of the importer, as a fresh `python` or `torchrun` would."""

import builtins
import contextlib
import functools
import json
import os
import random
import runpy
import socket
import subprocess
import sys
import tempfile
import types
from typing import Any

from samestep import probe
from samestep.common.processes import adopt_orphans
from samestep.run import guard
from samestep.run.environment import BOOT_FOLDER, SHIMS, python_arguments
from samestep.run.guard import Request
from samestep.run.shared_imports import Imports

_LONGEST_REQUEST = 1 << 17
_padding: list[bytes] = []


def run(request: Request, imports: Imports) -> None:
    words, env = python_arguments(*request["args"]), request["env"]
    is_module = words[:1] == ["-m"] and len(words) > 1
    first = os.getcwd() if is_module else os.path.dirname(os.path.realpath(words[0] if words else ""))
    folders = [first, *map(os.path.abspath, env["PYTHONPATH"].split(os.pathsep))]
    has_this_probe = str(BOOT_FOLDER) in folders  # PYTHONPATH may have given the launcher another samestep.
    folders = [each for each in folders if each != str(BOOT_FOLDER)]
    is_code = is_module or (words and os.path.isfile(words[0]))
    if not (has_this_probe and is_code and imports.suit(env)) or any(map(_shadows_an_import, folders)):
        guard.execute(request)
    if words[:2] == SHIMS["torchrun"] and (rank := _fork_ranks()):
        return run(rank, imports)
    os.environ.clear()
    os.environ.update(imports.variables | env)
    os.environ.update({probe.SHIM_VARIABLE: "1", probe.IMPORT_SECONDS_VARIABLE: str(imports.seconds)})
    sys.path[:1], sys.argv = folders, words[is_module:]
    _forget_the_fork()
    sys.modules["_samestep_probe.attach"].attach()
    imports.pass_on_patches()
    if words[:2] != SHIMS["torchrun"]:
        imports.watch_variables(functools.partial(_start_afresh, env[probe.FOLDER_VARIABLE]))
    if is_module:
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return None
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    path = os.path.abspath(words[0])
    vars(script).update(__file__=path, __builtins__=builtins)
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec")
    exec(code, vars(script))
    return None


def _start_afresh(folder: str, variable: str) -> None:
    probe.append_line(folder, probe.AFRESH, variable)
    os._exit(1)


def _shadows_an_import(folder: str) -> bool:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            module = name.removesuffix(".py")
            is_code = module != name or os.path.isfile(os.path.join(folder, name, "__init__.py"))
            file = str(getattr(sys.modules.get(module), "__file__", ""))
            is_another = module in sys.modules and not file.startswith(os.path.join(folder, name))
            if is_code and is_another and module != "__main__":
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


def _fork_ranks() -> Request | None:
    """Has torchrun get its ranks from a fork that is made before it runs. Returns a rank's request in it."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if not os.fork():
        ours.close()
        with theirs:
            return _serve_ranks(theirs)
    theirs.close()
    adopt_orphans()  # So the ranks become its children.

    class Rank(subprocess.Popen[bytes]):
        def __init__(self, args: Any, env: dict[str, str], stdout: Any, stderr: Any, **more: Any) -> None:
            self._request = json.dumps({"args": args, "env": env}).encode()
            self._streams = [stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2]
            super().__init__(args, env=env, stdout=stdout, stderr=stderr, **more)

        def _execute_child(self, args: Any, *more: Any) -> None:
            if args[0] != sys.executable or len(self._request) > _LONGEST_REQUEST:
                return super()._execute_child(args, *more)  # type: ignore[misc, no-any-return]
            socket.send_fds(ours, [self._request], self._streams)
            self.pid, self._child_created = int(ours.recv(20)), True
            return None

    name = "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler"
    sys.modules["_samestep_probe.patching"].after_import(name, lambda module: setattr(module, "Popen", Rank))
    return None


def _serve_ranks(torchrun: socket.socket) -> Request:
    while True:
        message, streams, _, _ = socket.recv_fds(torchrun, _LONGEST_REQUEST, 2)
        if not message:
            os._exit(0)
        answer, answering = os.pipe()
        if not (parent := os.fork()):
            if pid := os.fork():
                os.write(answering, b"%d" % pid)
                os._exit(0)
            os.setsid()
            for target, descriptor in enumerate(streams, 1):
                os.dup2(descriptor, target)
        else:
            os.waitpid(parent, 0)
            torchrun.send(os.read(answer, 20))
        for descriptor in (answer, answering, *streams):
            os.close(descriptor)
        if not parent:
            request: Request = json.loads(message)
            return request
