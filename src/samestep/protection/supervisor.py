"""The guard's thread that answers a job's held calls, until one must be refused."""

import errno
import os
import threading
from collections.abc import Callable

from samestep.protection.plan import RefusalError
from samestep.protection.request import Named, Request
from samestep.protection.scratch import Scratch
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
        self.completed: set[str] = set()
        """The names that the job gave to files that it had marked as incomplete, as downloads are."""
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
        named = []
        try:
            named = self._files(request)
            self._note(request, named)
            answer = self._handler(request, named)
        except PostponedError:
            return
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self._scratch.lack_of_room(named[0].path if named else None) from None
            answer = -(error.errno or errno.EIO)
        self._listener.answer(request, answer)

    def _note(self, request: Request, named: list[Named]) -> None:
        kind = request.call.kind
        if kind == "remove":  # The job may be cleaning up after a write that found no room.
            self._scratch.require_room()
        elif kind == "bind" and request.arguments[2] > 3 and (port := request.bound_port()):
            self.ports.add(port)
        elif kind == "rename" and named[0].path.endswith(".incomplete"):
            self.completed.add(os.path.basename(named[1].path))

    def _files(self, request: Request) -> list[Named]:
        try:
            return request.files()
        except PermissionError:
            raise RefusalError(
                f"its program {request.status('Name')} hides its memory, so protection cannot follow it. "
                "Run that program before samestep"
            ) from None
