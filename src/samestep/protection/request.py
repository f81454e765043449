"""A call that the kernel holds, and the memory of the thread that made it."""

import ctypes
import errno
import os
import socket
import struct
from typing import NamedTuple

from samestep.protection import calls, kernel

_PAGE, _USUAL_PATH = 4096, 256
_ONE, _NO_FLAGS = ctypes.c_ulong(1), ctypes.c_ulong(0)
_RANGE = struct.Struct("PN")
_page = ctypes.create_string_buffer(_PAGE)
_BYTES = memoryview(_page)
_WHOLE_PAGE = _RANGE.pack(ctypes.addressof(_page), _PAGE)


class Named(NamedTuple):
    """A file as a call names it."""

    folder: int
    """The descriptor of the folder in which a relative path starts, or of the file if there is no path."""
    path: str
    follows: bool
    """Whether a link at the end is followed."""


class Request:
    __slots__ = ("arguments", "call", "number", "thread", "ticket")

    def __init__(self, ticket: int, thread: int, number: int, arguments: list[int]) -> None:
        self.ticket, self.thread, self.number, self.arguments = ticket, thread, number, arguments
        self.call = calls.CALLS[number]

    def argument(self, word: str, default: int = 0) -> int:
        words = self.call.arguments
        return self.arguments[words.index(word)] & 0xFFFFFFFF if word in words else default

    @property
    def open_flags(self) -> int:
        return self.argument("how", os.O_CREAT | os.O_WRONLY | os.O_TRUNC)

    def files(self) -> list[Named]:
        """Those that the call is about: two for a move or a link, and none for a socket without a file."""
        found, folder, flags = [], calls.AT_FDCWD, self.argument("flags")
        for word, value in zip(self.call.arguments, self.arguments, strict=False):
            if word == "at":
                folder = ctypes.c_int(value).value
            elif word == "fd":
                found.append(Named(ctypes.c_int(value).value, "", True))
            elif word == "path" or word == "name":
                path = os.fsdecode(self.text(value)) if value else ""
                if value and not path and not flags & calls.AT_EMPTY_PATH:
                    raise kernel.error(errno.ENOENT)
                follows = self._follows(flags) if word == "path" else not found and self._links_target(flags)
                found.append(Named(folder, path, follows))
            elif word == "address":
                address = self.read(value, min(self.arguments[2] & 0xFFFFFFFF, _PAGE))
                path = os.fsdecode(address[2:].partition(b"\0")[0])
                if path and address[:2] == struct.pack("H", socket.AF_UNIX):
                    found.append(Named(folder, path, self.call.kind == "connect"))
        return found

    def bound_port(self) -> int | None:
        """The TCP or UDP port, if the call binds one."""
        family, port = struct.unpack("H2s", self.read(self.arguments[1], 4))
        return int.from_bytes(port) if family in (socket.AF_INET, socket.AF_INET6) else None

    def _follows(self, flags: int) -> bool:
        if self.call.kind != "open":
            return not flags & calls.AT_SYMLINK_NOFOLLOW
        how = self.open_flags
        return not (how & os.O_NOFOLLOW or (how & os.O_CREAT and how & os.O_EXCL))

    def _links_target(self, flags: int) -> bool:
        return self.call.kind == "link" and bool(flags & calls.AT_SYMLINK_FOLLOW)

    def text(self, address: int) -> bytes:
        """A C string."""
        text = b""
        while len(text) < _PAGE:
            # Never across the end of a page, since the next one may not be mapped.
            size = min(_PAGE - address % _PAGE, _USUAL_PATH)
            part = self.read(address, size)
            if (end := part.find(0)) >= 0:
                return text + part[:end]
            text, address = text + part, address + size
        raise kernel.error(errno.ENAMETOOLONG)

    def read(self, address: int, size: int) -> bytes:
        if size > _PAGE:
            return self.read(address, _PAGE) + self.read(address + _PAGE, size - _PAGE)
        theirs = _RANGE.pack(address, size)
        kernel.checked(kernel.libc.process_vm_readv(self.thread, _WHOLE_PAGE, _ONE, theirs, _ONE, _NO_FLAGS))
        return bytes(_BYTES[:size])

    def write(self, address: int, content: bytes) -> None:
        buffer = ctypes.create_string_buffer(content)
        ours, theirs = (_RANGE.pack(start, len(content)) for start in (ctypes.addressof(buffer), address))
        kernel.checked(kernel.libc.process_vm_writev(self.thread, ours, _ONE, theirs, _ONE, _NO_FLAGS))

    def status(self, field: str) -> str:
        """A field of /proc/PID/status, such as Tgid."""
        with open(f"/proc/{self.thread}/status", "rb") as file:
            return file.read().partition(f"\n{field}:".encode())[2].split()[0].decode()

    def link(self, descriptor: int) -> str:
        """The link in /proc to one of the caller's descriptors, or to its working directory."""
        return f"/proc/{self.thread}/{'cwd' if descriptor == calls.AT_FDCWD else f'fd/{descriptor}'}"
