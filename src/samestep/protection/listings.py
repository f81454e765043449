"""Lists a real folder for a redirected job that has changed some of its entries. See getdents64(2)."""

import collections
import errno
import os
import stat
import struct

from samestep.protection import kernel
from samestep.protection.descriptors import position_and_flags
from samestep.protection.layer import Layer
from samestep.protection.request import Request

_HEAD = struct.Struct("=QqHB")


class Listings:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._unread: dict[str, collections.deque[bytes]] = {}
        """The rest of each listing that has begun, by the descriptor's link in /proc."""

    def drop_closed(self) -> None:
        """Comes before each `open`, which could give the number of a closed descriptor to another folder."""
        if self._unread:
            self._unread = {link: rest for link, rest in self._unread.items() if os.path.lexists(link)}

    def read(self, request: Request, folder: str) -> int | None:
        """Fills the caller's buffer. None if the kernel has begun to list the folder, and should go on."""
        descriptor, address, room = request.argument("fd"), request.arguments[1], request.argument("n")
        link = f"/proc/{request.status('Tgid')}/fd/{descriptor}"
        if link not in self._unread:
            if position_and_flags(link)[0]:
                return None
            self._unread[link] = self._records(folder)
        rest, filled = self._unread[link], bytearray()
        while rest and len(filled) + len(rest[0]) <= room:
            filled += rest.popleft()
        if filled:
            request.write(address, bytes(filled))
        elif rest:
            raise kernel.error(errno.EINVAL)
        else:
            del self._unread[link]
        return len(filled)

    def _records(self, folder: str) -> collections.deque[bytes]:
        found = [(1, name, stat.S_IFDIR) for name in (".", "..")]
        found += [(entry.inode(), entry.name, _kind(entry)) for entry in self._layer.entries(folder)]
        records = collections.deque[bytes]()
        for number, (inode, name, kind) in enumerate(found, 1):
            text = os.fsencode(name)
            size = (_HEAD.size + len(text) + 8) // 8 * 8
            records.append((_HEAD.pack(inode, number, size, kind >> 12) + text).ljust(size, b"\0"))
        return records


def _kind(entry: os.DirEntry[str]) -> int:
    """0 has the caller find out for itself."""
    if entry.is_symlink():
        return stat.S_IFLNK
    return stat.S_IFDIR if entry.is_dir() else stat.S_IFREG if entry.is_file() else 0
