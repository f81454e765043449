"""The guard's thread that answers a job's held calls, until one must be refused."""

import errno
import threading
from collections.abc import Callable

from samestep.protection.plan import RefusalError
from samestep.protection.request import Named, Request
from samestep.protection.scratch import FULL_DISK_REMEDY, Scratch
from samestep.protection.seccomp import Answer, Listener

Handler = Callable[[Request, list[Named]], Answer]


class PostponedError(Exception):
    """Another thread answers the call."""


class Supervisor:
    def __init__(
        self, listener: Listener, handler: Handler, scratch: Scratch, on_refusal: Callable[[], object]
    ) -> None:
        self._scratch = scratch
        self._listener, self._handler, self._on_refusal = listener, handler, on_refusal
        self._busy, self._is_over = threading.Lock(), False
        self.ports: set[int] = set()
        """Those at which the job itself serves."""
        self.refusal: RefusalError | None = None
        """The call that was refused gets no answer, so the job cannot swallow an error and go on."""
        threading.Thread(target=self._serve, daemon=True).start()

    def stop(self) -> None:
        """Returns when no call is being carried out, and none will be."""
        self._is_over = True
        with self._busy:
            pass

    def _serve(self) -> None:
        try:
            while not self._is_over:
                if request := self._listener.receive():
                    with self._busy:
                        if not self._is_over:
                            self._answer(request)
        except Exception as error:
            failure = RefusalError(f"protection failed: {error!r}")
            self.refusal = error if isinstance(error, RefusalError) else failure
            self._on_refusal()

    def _answer(self, request: Request) -> None:
        try:
            if request.call.kind == "remove":  # A write that has failed for lack of room is cleaned up.
                self._scratch.require_room()
            elif request.call.kind == "bind" and request.arguments[2] > 3 and (port := request.bound_port()):
                self.ports.add(port)
            answer = self._handler(request, self._files(request))
        except PostponedError:
            return
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RefusalError(f"the scratch disk is full. {FULL_DISK_REMEDY}") from None
            answer = -(error.errno or errno.EIO)
        self._listener.answer(request, answer)

    def _files(self, request: Request) -> list[Named]:
        try:
            return request.files()
        except PermissionError:
            raise RefusalError(
                f"its program {request.status('Name')} hides its memory, so protection cannot follow it. "
                "Run that program before samestep"
            ) from None
