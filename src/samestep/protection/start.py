"""Forks a job's first process, and protects it by the first method that works on this machine."""

import array  # noqa: F401  socket.send_fds would import it while the child's file calls are held.
import contextlib
import ctypes
import json
import os
import socket
from collections.abc import Callable

from samestep.probe import written
from samestep.protection import landlock, seccomp
from samestep.protection.calls import CALLS
from samestep.protection.overlay import Overlays
from samestep.protection.plan import SHARED_MEMORY, UNPROTECTED_VARIABLE, Method, Plan, RefusalError
from samestep.protection.request import Request
from samestep.protection.scratch import Scratch
from samestep.protection.supervisor import Handler, Supervisor

_ALLOWING = (
    f"To run it all the same, set {UNPROTECTED_VARIABLE}=1. Its runs then really change your files, "
    "some with made-up numbers, so do that only on a copy"
)
_mark = ctypes.c_int()


class Protection:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._scratch = plan, Scratch(plan)
        self._method: Method | None = None
        self._obstacles: dict[Method, str] = {}
        """Why each method that was tried did not work."""
        self.variables: dict[str, str] = {}
        """What the job's environment needs."""
        self._supervisor: Supervisor | None = None

    def fork(self, on_refusal: Callable[[], object]) -> int:
        """As os.fork, but the child is protected. `on_refusal` is called from another thread."""
        self._scratch.make()
        self._scratch.require_room()
        methods = self._plan["methods"]
        if "overlay" in methods:
            self._overlays = Overlays(self._plan, self._scratch.disk, self._scratch.memory)
            if not self._overlays.serves(self._plan["cwd"]):
                self._obstacles["overlay"] = f"it cannot cover {self._plan['cwd']}"
                methods = sorted(methods, key=["redirect", "overlay", "none"].index)
        for method in methods:
            if (pid := self._fork_under(method, on_refusal)) is not None:
                self._method = method
                return pid
        raise RefusalError(self._why_not())

    def account(self) -> dict[str, object]:
        """How the job was protected. If it was watched, the guard saw each of its writes."""
        account: dict[str, object] = {"method": self._method}
        if watch := self._supervisor:
            account |= {
                "is_watched": True,
                "ports": sorted(watch.ports),
                "completed": sorted(watch.completed),
            }
        return account

    def check(self) -> None:
        """Raises the reason why the job cannot go on, if there is one."""
        if self._supervisor and self._supervisor.refusal:
            raise self._supervisor.refusal
        self._scratch.require_room()

    def stop(self) -> None:
        if self._supervisor:
            self._supervisor.stop()

    def _fork_under(self, method: Method, on_refusal: Callable[[], object]) -> int | None:
        """None if the method does not work. A child that has tried it is of no more use."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not (pid := os.fork()):
            ours.close()
            with theirs:
                self._enter(method, theirs)
            return 0
        theirs.close()
        with ours:
            message, listeners, _, _ = socket.recv_fds(ours, 1 << 16, 1)
            obstacle = json.loads(message) if message else "its process died"
            if not obstacle and listeners and not _can_read_memory(pid):
                obstacle = "this machine lets no process read another's memory"
                os.close(listeners[0])
            if not obstacle:
                self._supervise(method, listeners, on_refusal)
                ours.send(json.dumps(self.variables).encode())
                return pid
        os.waitpid(pid, 0)
        self._obstacles[method] = obstacle
        return None

    def _enter(self, method: Method, guard: socket.socket) -> None:
        """Runs in the child, which ends unless the method works."""
        try:
            try:
                listeners = self._restrict(method)
            except OSError as error:
                reason = ": ".join(filter(None, [error.filename, error.strerror]))
                guard.send(json.dumps(reason).encode())
                raise
            socket.send_fds(guard, [b'""'], listeners)
            for listener in listeners:
                os.close(listener)
            self.variables = json.loads(guard.recv(1 << 16))
        except BaseException:
            os._exit(1)

    def _restrict(self, method: Method) -> list[int]:
        """Returns the descriptor on which the process's calls arrive, if they are held."""
        plan, listeners = self._plan, []
        if method == "redirect":
            # Should the guard let a write through, the kernel still refuses it.
            devices = [each.path for each in os.scandir("/dev") if not each.is_symlink()]
            writable = [*plan["writable"], *{*devices} - {SHARED_MEMORY}, "/proc", "/sys", "/dev/stderr"]
            writable.append(self._scratch.sockets)
            landlock.restrict(writable, landlock.everything_but(plan["forbidden"]))
            return [seccomp.hold_calls(reads_too=True)]
        if method == "overlay":
            self._overlays.enter()
            with contextlib.suppress(OSError):  # The files are safe without it.
                listeners = [seccomp.hold_calls(reads_too=False)] if _can_read_memory(os.getpid()) else []
            self._overlays.finish(is_watched=bool(listeners))
        if plan["forbidden"] and landlock.is_usable():
            landlock.restrict(["/"], landlock.everything_but(plan["forbidden"]))
        return listeners

    def _supervise(self, method: Method, listeners: list[int], on_refusal: Callable[[], object]) -> None:
        layers = self._overlays.layers if method == "overlay" else {}
        if listeners:
            listener = seccomp.Listener(listeners[0])
            handler: Handler
            if method == "overlay":
                from samestep.protection.gaps import Gaps

                handler = Gaps(self._plan, self._overlays, self._scratch)
            else:
                handler, layers = self._redirect(listener)
            self._supervisor = Supervisor(listener, handler, self._scratch, on_refusal)
        written.register(self._plan["probe"], {k: v for k, v in layers.items() if k != SHARED_MEMORY})

    def _redirect(self, listener: seccomp.Listener) -> tuple[Handler, dict[str, str]]:
        from samestep.protection.layer import Layer
        from samestep.protection.redirect import Redirect

        plan, scratch = self._plan, self._scratch
        temporary, roots = plan["temporary"], {"/": f"{scratch.shared}/files"}
        local = {SHARED_MEMORY: f"{scratch.memory}/memory"} if os.path.isdir(SHARED_MEMORY) else {}
        if plan["is_spread"] and os.stat(temporary).st_dev != os.stat(scratch.shared).st_dev:
            local.setdefault(temporary, f"{scratch.disk}/temporary")
        os.makedirs(spare := f"{scratch.shared}/linked", exist_ok=True)
        layer = Layer(roots | local, [*plan["writable"], scratch.sockets], spare, plan["is_spread"])
        for folder in (plan["scratch"], plan["probe"], scratch.memory):
            layer.leave_unlisted(folder)
        # Under this name the kernel finds the job's own temporary files, so they can be sockets and programs.
        os.symlink(layer.to_change(temporary), link := f"{scratch.memory}/tmp")
        self.variables["TMPDIR"] = link
        return Redirect(plan, layer, listener, scratch.sockets), roots

    def _why_not(self) -> str:
        names = {"overlay": "An overlay does not work", "redirect": "Redirection does not work"}
        reasons = [f"{names.get(method, method)} ({why})" for method, why in self._obstacles.items()]
        return ". ".join(["your files cannot be protected on this machine", *reasons, _ALLOWING])


def _can_read_memory(pid: int) -> bool:
    """Of this process or a fork of it. Yama's two strictest settings forbid it for a fork alone."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as scope:
        if int(scope.read()) > (2 if os.geteuid() == 0 else 1):
            return False
    try:
        Request(0, pid, next(iter(CALLS)), []).read(ctypes.addressof(_mark), 1)
    except (OSError, StopIteration):
        return False
    return True
