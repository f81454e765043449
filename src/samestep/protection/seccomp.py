"""Has the kernel hold a process's file calls until the guard has answered them. See seccomp_unotify(2)."""

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from samestep.protection import calls, kernel
from samestep.protection.calls import CALLS, PROCESSOR
from samestep.protection.request import Request

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_ALLOW, _HOLD, _ABSENT = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_SET_FILTER = 1
# Without the first, kernels before 5.16 slow the process down to guard it against speculation.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _SYNC_WAKE_UP = _AT_NUMBER = 1
_AS_RESULT = 2
_NOTICE, _RESPONSE, _DESCRIPTOR = struct.Struct("=QI4xi12x6Q"), struct.Struct("=QqiI"), struct.Struct("=Q4I")
_OLDEST_KERNEL = (5, 14)


class Opened(NamedTuple):
    """A descriptor of the guard's that becomes the result of the call."""

    descriptor: int
    flags: int


Answer = int | Opened | None
"""The result of a call. None lets the kernel carry it out."""


def hold_calls(reads_too: bool) -> int:
    """Binds this process and all that it starts. Returns the descriptor on which their calls arrive."""
    release = tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])
    if not PROCESSOR or release < _OLDEST_KERNEL:
        raise OSError(errno.ENOSYS, "it needs Linux 5.14 on x86-64 or ARM64", "seccomp")
    code = b"".join(struct.pack("=HBBI", *each) for each in _program(PROCESSOR.audit_code, reads_too))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    kernel.forgo_privileges()
    # A signal must not interrupt a call that the guard has begun, or it would be carried out twice.
    flags = _SPEC_ALLOW | _NEW_LISTENER | (_WAIT_KILLABLE if release >= (5, 19) else 0)
    return kernel.syscall(PROCESSOR.seccomp, _SET_FILTER, flags, program, name="seccomp")


def _program(architecture: int, reads_too: bool) -> Iterator[tuple[int, int, int, int]]:
    """Each instruction is an operation, how many to skip if it holds and if it does not, and a value."""
    allow, hold, absent = ((_RETURN, 0, 0, action) for action in (_ALLOW, _HOLD, _ABSENT))
    yield from [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), absent if reads_too else allow]
    yield _LOAD, 0, 0, _NUMBER
    for number, call in CALLS.items():
        if not reads_too and call.kind not in calls.WRITING:
            continue
        body = [absent if call.kind == "absent" else hold]
        if not reads_too and "how" in call.arguments:
            load = _LOAD, 0, 0, _ARGUMENTS + 8 * call.arguments.index("how")
            body = [load, (_IF_ANY_BIT, 0, 1, calls.WRITE_FLAGS), hold, allow]
        elif call.kind == "look" and "flags" in call.arguments:  # With this flag it is fstat.
            load = _LOAD, 0, 0, _ARGUMENTS + 8 * call.arguments.index("flags")
            body = [load, (_IF_ANY_BIT, 0, 1, calls.AT_EMPTY_PATH), allow, hold]
        yield from [(_IF_EQUAL, 0, len(body), number), *body]
    yield allow


class Listener:
    """The guard's end."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        with contextlib.suppress(OSError):  # From Linux 6.6 on, this spares each call two trips to sleep.
            fcntl.ioctl(descriptor, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Request | None:
        """Waits for a call. None if its caller was interrupted meanwhile."""
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, notice)
        except (FileNotFoundError, InterruptedError):
            return None
        ticket, thread, number, *arguments = _NOTICE.unpack(notice)
        return Request(ticket, thread, number, arguments)

    def answer(self, request: Request, answer: Answer) -> None:
        """A negative result is an error number."""
        try:
            if isinstance(answer, Opened):
                self._give(request, answer, _AS_RESULT, 0)
            elif answer is None:
                fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(request.ticket, 0, 0, _CONTINUE))
            else:
                response = _RESPONSE.pack(request.ticket, max(answer, 0), min(answer, 0), 0)
                fcntl.ioctl(self._descriptor, _SEND, response)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESRCH):  # Otherwise the caller is gone.
                if not isinstance(answer, Opened):
                    raise
                self.answer(request, -(error.errno or errno.EIO))  # It has too many open files.

    def replace(self, request: Request, number: int, opened: Opened) -> None:
        """Puts the file in the place of one of the caller's descriptors."""
        self._give(request, opened, _AT_NUMBER, number)

    def _give(self, request: Request, opened: Opened, how: int, number: int) -> None:
        order = _DESCRIPTOR.pack(request.ticket, how, opened.descriptor, number, opened.flags & os.O_CLOEXEC)
        try:
            fcntl.ioctl(self._descriptor, _ADD_FD, order)
        finally:
            os.close(opened.descriptor)
